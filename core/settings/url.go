package settings

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
)

// Endpoint is an acceptor's URL, taken apart.
type Endpoint struct {
	// Scheme is tcp, tls, ws or wss.
	Scheme string
	Host   string
	Port   int
}

// ParseEndpoint reads an acceptor's URL.
func ParseEndpoint(text string) (Endpoint, error) {
	parsed, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"tcp", "tls", "ws", "wss"}, parsed.Scheme) || parsed.Opaque != "" {
		return Endpoint{}, fmt.Errorf("%q is not an acceptor's URL; write tcp://, tls://, ws:// or wss:// and HOST:PORT, as in tcp://127.0.0.1:61616", text)
	}
	if parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" || (parsed.Path != "" && parsed.Path != "/") {
		return Endpoint{}, errors.New("an acceptor's URL takes only a scheme, a host and a port; write its options, such as protocols, as settings beside url")
	}
	port, err := strconv.ParseUint(parsed.Port(), 10, 16)
	if err != nil || parsed.Hostname() == "" {
		return Endpoint{}, fmt.Errorf("%q needs a host (0.0.0.0 for every interface) and a port from 0 to 65535, as in tcp://127.0.0.1:61616", text)
	}
	return Endpoint{Scheme: parsed.Scheme, Host: parsed.Hostname(), Port: int(port)}, nil
}

// Secure reports whether the endpoint speaks TLS.
func (endpoint Endpoint) Secure() bool {
	return endpoint.Scheme == "tls" || endpoint.Scheme == "wss"
}

// Address returns HOST:PORT.
func (endpoint Endpoint) Address() string {
	return net.JoinHostPort(endpoint.Host, strconv.Itoa(endpoint.Port))
}

// String returns the URL.
func (endpoint Endpoint) String() string {
	return (&url.URL{Scheme: endpoint.Scheme, Host: endpoint.Address()}).String()
}
