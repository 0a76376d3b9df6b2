#!/usr/bin/env bash
# Runs the matrix against a new Artemis instance on a free loopback port.
# Usage: interop/artemis.sh ARTEMIS_HOME [flags of the matrix]
set -euo pipefail

start() {
	: >"$instance/output"
	"$instance/bin/artemis" run >"$instance/output" 2>&1 &
	echo $! >"$instance/pid"
	# AMQ221007 is "Server is now active".
	for _ in {1..1200}; do
		grep --quiet AMQ221007 "$instance/output" && return
		kill -0 $! 2>/dev/null || break
		sleep 0.1
	done
	cat "$instance/output" >&2
	return 1
}

stop() {
	local pid
	pid=$(cat "$instance/pid" 2>/dev/null) || return 0
	rm "$instance/pid"
	kill "$pid" 2>/dev/null || return 0
	tail --pid "$pid" --follow /dev/null
}

if [[ $1 == restart ]]; then
	instance=$2
	stop
	start
	exit
fi

home=$1
shift
instance=$(mktemp --directory)
trap 'stop; rm -rf "$instance"' EXIT
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
"$home/bin/artemis" create "$instance" --silent --force --host 127.0.0.1 --default-port "$port" \
	--allow-anonymous --user admin --password admin --nio --no-autotune --no-web --java-memory 1G \
	--no-amqp-acceptor --no-hornetq-acceptor --no-mqtt-acceptor --no-stomp-acceptor >/dev/null
# The matrix needs STOMP's usual prefixes and WebSocket frames of over 1 MiB. A disk that is 90% used must not block it.
sed --in-place \
	--expression "s|:$port?|&anycastPrefix=/queue/;multicastPrefix=/topic/;webSocketMaxFramePayloadLength=4194304;|" \
	--expression 's|<max-disk-usage>90<|<max-disk-usage>100<|' "$instance/etc/broker.xml"
start

go run ./interop -name "$(basename "$home")" -timeout 10s -mqtt-queue-prefix '' -restart "$(printf '%q restart %q' "$0" "$instance")" \
	-amqp "tcp://127.0.0.1:$port" -mqtt "tcp://127.0.0.1:$port" -stomp "tcp://127.0.0.1:$port" \
	-mqtt-ws "ws://127.0.0.1:$port" -stomp-ws "ws://127.0.0.1:$port" "$@"
