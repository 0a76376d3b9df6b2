package amqp

import (
	"net/url"
	"strconv"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// qpidSchemes are Qpid JMS's names for the schemes of an acceptor's URL.
var qpidSchemes = map[string]string{"tcp": "amqp", "tls": "amqps", "ws": "amqpws", "wss": "amqpwss"}

// failoverServers returns the other brokers as Qpid JMS reads them, as many as fit
// into the open of a client with that frame limit.
func failoverServers(urls []string, peerFrameBytes uint32) (servers []any) {
	const otherFieldsBytes = 400
	room := maxFrameBytes - otherFieldsBytes
	if peerFrameBytes != 0 {
		room = int(min(peerFrameBytes, maxFrameBytes)) - otherFieldsBytes
	}
	for _, text := range urls {
		parsed, err := url.Parse(text)
		if err != nil {
			continue
		}
		port, err := strconv.ParseUint(parsed.Port(), 10, 16)
		if err != nil {
			continue
		}
		scheme, known := qpidSchemes[parsed.Scheme]
		if !known {
			scheme = parsed.Scheme
		}
		server := wire.Map{
			{Key: wire.Symbol("network-host"), Value: parsed.Hostname()}, {Key: wire.Symbol("port"), Value: int32(port)},
			{Key: wire.Symbol("scheme"), Value: scheme}, {Key: wire.Symbol("hostname"), Value: parsed.Hostname()},
		}
		if parsed.Path != "" {
			server = append(server, wire.Pair{Key: wire.Symbol("path"), Value: parsed.Path})
		}
		if room -= len(wire.Append(nil, server)); room < 0 {
			break
		}
		servers = append(servers, server)
	}
	return servers
}
