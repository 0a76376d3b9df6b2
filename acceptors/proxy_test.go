package acceptors

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	textHeader = "PROXY TCP4 192.0.2.7 192.0.2.1 4321 1883\r\n"
	// It ends in an extension of 4 bytes.
	binaryHeader = proxyBinary + "\x21\x11\x00\x10" + "\xc0\x00\x02\x07\xc0\x00\x02\x01\x10\xe1\x07\x5b" + "\x04\x00\x01\x00"
)

var proxyHeaders = map[string]string{
	textHeader:   "192.0.2.7:4321",
	binaryHeader: "192.0.2.7:4321",
	"PROXY TCP6 2001:db8::7 2001:db8::1 4321 1883\r\n":                                                     "[2001:db8::7]:4321",
	proxyBinary + "\x21\x21\x00\x24\x20\x01\x0d\xb8" + strings.Repeat("\x00", 27) + "\x01\x10\xe1\x07\x5b": "[2001:db8::]:4321",

	"PROXY UNKNOWN\r\n":              "none",
	"PROXY UNKNOWN a b c d\r\n":      "none",
	proxyBinary + "\x20\x00\x00\x00": "none",
	proxyBinary + "\x21\x00\x00\x00": "none",

	"PROXY \r\n": "refused",
	"PROXY TCP4 2001:db8::7 192.0.2.1 4321 1883\r\n":    "refused",
	"PROXY TCP6 fe80::1%zone 2001:db8::1 4321 1883\r\n": "refused",
	"PROXY TCP4 192.0.2.7 192.0.2.1 65536 1883\r\n":     "refused",
	"PROXY " + strings.Repeat("x", 101):                 "refused",
	proxyBinary + "\x11\x11\x00\x00":                    "refused",
	proxyBinary + "\x21\x11\xff\xff":                    "refused",
	proxyBinary + "\x21\x11\x00\x02\x00\x00":            "refused",
	"C":                                                 "refused",
}

func TestProxyHeadersWhereverTheyAreSplit(t *testing.T) {
	for header, want := range proxyHeaders {
		for cut := range len(header) {
			if length, _, err := parseProxyHeader([]byte(header[:cut])); length != 0 || err != nil {
				t.Errorf("the start %q gave %d, %v", header[:cut], length, err)
			}
		}
		length, source, err := parseProxyHeader([]byte(header + "more"))
		got := source.String()
		if err != nil {
			got = "refused"
		} else if !source.IsValid() {
			got = "none"
		}
		if got != want || (err == nil && length != len(header)) {
			t.Errorf("%q gave %s and length %d, want %s", header, got, length, want)
		}
	}
}

func FuzzProxyHeader(f *testing.F) {
	for header := range proxyHeaders {
		f.Add([]byte(header))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		length, _, err := parseProxyHeader(data)
		if length > len(data) || (length == 0 && err == nil && len(data) >= maxProxyBinaryBytes) {
			t.Errorf("%d bytes gave length %d", len(data), length)
		}
	})
}

// prefixed sends a header in one write with the first bytes, as balancers do.
type prefixed struct {
	net.Conn
	header string
}

func (p *prefixed) Write(data []byte) (int, error) {
	_, err := io.WriteString(p.Conn, p.header+string(data))
	p.header = ""
	return len(data), err
}

func TestProxyHeaderNamesTheClient(t *testing.T) {
	eachWith(t, everyWay, func(config *settings.Config) { config.Acceptors[0].ProxyProtocolEnabled = true }, func(t *testing.T, r *rig) {
		for _, r.proxyHeader = range []string{textHeader, binaryHeader} {
			c := r.connect()
			c.session.do(func() { c.session.say(c.session.transport.RemoteAddress()) })
			c.expect("192.0.2.7:4321")
		}
		r.proxyHeader = ""
		direct := r.dialPlain()
		direct.send("HELLO\n")
		direct.expectEnd()
		r.awaitLog("without a good PROXY header")
	})
}

func TestProxyHeaderOnlyFromTrustedSources(t *testing.T) {
	eachWith(t, bothDrivers, func(config *settings.Config) {
		config.Acceptors[0].ProxyProtocolEnabled, config.Acceptors[0].ProxyTrustedSources = true, []string{"192.0.2.0/24"}
	}, func(t *testing.T, r *rig) {
		r.dialPlain().expectEnd()
		r.awaitLog("outside proxy-trusted-sources")
		port := &acceptor{}
		for address, want := range map[string]bool{"127.0.0.1": true, "10.1.2.3": true, "192.0.2.7": false} {
			peer := &net.TCPAddr{IP: net.ParseIP(address)}
			if port.trustsProxy(peer) != want || r.server.acceptors[0].trustsProxy(peer) == want {
				t.Errorf("%s is judged wrongly", address)
			}
		}
	})
}
