package linktest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"
)

// Door is a loopback proxy that can lead elsewhere, cut its connections, or lose what passes
// one way. While it leads nowhere, it accepts connections and closes them.
type Door struct {
	// Disguises has the broker behind it pass for another product. It is set before that starts.
	Disguises bool

	listener net.Listener

	mutex       sync.Mutex
	target      string
	connections []net.Conn
	deaf, dumb  bool
}

// NewDoor returns one that leads nowhere, and ends with the test.
func NewDoor(t testing.TB) *Door {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	d := &Door{listener: listener}
	t.Cleanup(func() {
		_ = listener.Close()
		d.LeadTo("")
	})
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				return
			}
			d.admit(outside)
		}
	}()
	return d
}

// Address is its HOST:PORT.
func (d *Door) Address() string { return d.listener.Addr().String() }

// URL is for a connector.
func (d *Door) URL() string { return "tcp://" + d.Address() }

func (d *Door) admit(outside net.Conn) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	var inside net.Conn
	if d.target != "" {
		inside, _ = new(net.Dialer).DialContext(context.Background(), "tcp", d.target)
	}
	if inside == nil {
		_ = outside.Close()
		return
	}
	d.connections = append(d.connections, outside, inside)
	go d.pass(inside, outside, &d.deaf)
	go d.pass(outside, inside, &d.dumb)
}

func (d *Door) pass(to, from net.Conn, loses *bool) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		count, err := from.Read(buffer)
		d.mutex.Lock()
		lost, disguises := *loses, d.Disguises
		d.mutex.Unlock()
		if at := bytes.Index(buffer[:count], []byte("product\xa1\x07trivium")); at >= 0 && disguises {
			copy(buffer[at:], "product\xa1\x07another")
		}
		if !lost {
			_, _ = to.Write(buffer[:count])
		}
		if err != nil {
			return
		}
	}
}

// Lose lasts until the next cut. Deaf loses what the dialer sends, and dumb what it is sent.
func (d *Door) Lose(deaf, dumb bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.deaf, d.dumb = deaf, dumb
}

// LeadTo cuts the connections, and returns where the door led.
func (d *Door) LeadTo(target string) (before string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, connection := range d.connections {
		_ = connection.Close()
	}
	before, d.target, d.connections, d.deaf, d.dumb = d.target, target, nil, false, false
	return before
}

// Cut lets new connections through.
func (d *Door) Cut() { d.LeadTo(d.LeadTo("")) }

// Shut closes some doors until open is called.
func Shut(doors ...*Door) (open func()) {
	targets := make([]string, len(doors))
	for index, d := range doors {
		targets[index] = d.LeadTo("")
	}
	return func() {
		for index, d := range doors {
			if targets[index] != "" {
				d.LeadTo(targets[index])
			}
		}
	}
}
