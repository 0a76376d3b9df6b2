package matrix

import (
	"fmt"
	"net/url"
)

// transports maps the schemes that people write to those that the drivers take.
var transports = map[string]string{
	"tcp": "tcp", "amqp": "tcp", "mqtt": "tcp", "stomp": "tcp",
	"tls": "tls", "ssl": "tls", "amqps": "tls", "mqtts": "tls",
	"ws": "ws", "wss": "wss",
}

// ParseURL checks a broker's URL and returns it as the drivers take it.
func ParseURL(text string) (string, error) {
	parsed, err := url.Parse(text)
	if err != nil || transports[parsed.Scheme] == "" || parsed.Hostname() == "" || parsed.Port() == "" {
		return "", fmt.Errorf("%q is not tcp://, tls://, ws:// or wss:// with a host and a port", text)
	}
	parsed.Scheme = transports[parsed.Scheme]
	return parsed.String(), nil
}
