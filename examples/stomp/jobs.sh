#!/usr/bin/env bash
# Queues a job over STOMP and takes it again, with nothing but Bash.
set -euo pipefail
exec 3<>"/dev/tcp/${1:-127.0.0.1}/${2:-61613}"

# A frame is a command, headers, an empty line, a body and a NUL.
send() { printf '%s\n\n%s\0' "$1" "${2:-}" >&3; }

# expect COMMAND reads the next frame into $frame.
expect() {
	read -r -d '' -t 60 frame <&3
	if [[ $frame != "$1"* ]]; then
		echo "$frame" >&2
		exit 1
	fi
}

send $'CONNECT\naccept-version:1.2\nhost:localhost'
expect CONNECTED

# The receipt comes once the job is on the broker's disk.
send $'SEND\ndestination:/queue/example.jobs\npersistent:true\nreceipt:queued' "rotate the logs"
expect RECEIPT

send $'SUBSCRIBE\nid:worker\ndestination:/queue/example.jobs\nack:client-individual'
expect MESSAGE
echo "${frame#*$'\n\n'}: done"

send $'ACK\nreceipt:acked\nid:'"$(sed -n '/^$/q; s/^ack://p' <<<"$frame")"
expect RECEIPT
