# shellcheck shell=bash
# For the scripts that start brokers of their own. The brokers and their data end with the script.

work=$(mktemp -d)
brokers=()
trap 'kill "${brokers[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

if [[ -z ${TRIVIUM:-} ]]; then
	TRIVIUM=$work/trivium
	go build -o "$TRIVIUM" github.com/trivium-mq/trivium/cmd/trivium
fi

# start_broker FLAG... returns once the broker serves or stands by. Without --data, all brokers share one directory.
start_broker() {
	local log=$work/${#brokers[@]}.log
	"$TRIVIUM" run --data "$work/data" --admin off "$@" >"$log" 2>&1 &
	brokers+=($!)
	until grep -Eqs "Trivium (is ready|stands by)" "$log"; do
		if ! kill -0 $! 2>/dev/null; then
			cat "$log" >&2
			exit 1
		fi
		sleep 0.1
	done
}

# broker_port prints the port that the first broker has bound.
broker_port() {
	sed -n 's|.*tcp://127\.0\.0\.1:\([1-9][0-9]*\).*|\1|p' "$work/0.log" | sed -n 1p
}
