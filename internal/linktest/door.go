package linktest

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/internal/freeport"
)

// Manner is how a door treats connections.
type Manner int

const (
	// Refuses has its port closed, as a dead broker has.
	Refuses Manner = iota
	// Passes leads them on.
	Passes
	// HangsUp accepts them and closes them.
	HangsUp
	// Swallows keeps them open, and loses their bytes and their ends.
	Swallows
)

// Door is a loopback proxy that can lead elsewhere, cut its connections, or lose what passes
// one way. While it leads nowhere, it hangs up.
type Door struct {
	// Disguises has the broker behind it pass for another product. It is set before that starts.
	Disguises bool

	t       testing.TB
	address string

	mutex       sync.Mutex
	manner      Manner
	listener    net.Listener
	target      string
	connections []net.Conn
	deaf, dumb  bool
}

// NewDoor returns one that leads nowhere, and ends with the test.
func NewDoor(t testing.TB) *Door {
	t.Helper()
	d := &Door{t: t, address: freeport.Address(t)}
	d.set(Passes)
	t.Cleanup(func() { d.set(Refuses) })
	return d
}

// Set gives some doors a manner. A change to any but Swallows cuts their connections.
func Set(manner Manner, doors ...*Door) {
	for _, d := range doors {
		d.set(manner)
	}
}

func (d *Door) set(manner Manner) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	switch {
	case manner == d.manner:
		return
	case manner == Refuses:
		_ = d.listener.Close()
	case d.manner == Refuses:
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", d.address)
		Must(d.t, err)
		d.listener = listener
		go d.accept(listener)
	}
	if d.manner = manner; manner != Swallows {
		d.cut()
	}
}

func (d *Door) accept(listener net.Listener) {
	for {
		outside, err := listener.Accept()
		if err != nil {
			return
		}
		d.admit(outside)
	}
}

// Address is its HOST:PORT.
func (d *Door) Address() string { return d.address }

// URL is for a connector.
func (d *Door) URL() string { return "tcp://" + d.Address() }

func (d *Door) admit(outside net.Conn) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.manner == Swallows {
		d.connections = append(d.connections, outside)
		return
	}
	var inside net.Conn
	if d.manner == Passes && d.target != "" {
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
	for buffer := make([]byte, 64<<10); ; {
		count, err := from.Read(buffer)
		d.mutex.Lock()
		lost, disguises, manner := *loses, d.Disguises, d.manner
		d.mutex.Unlock()
		if manner == Swallows {
			return
		}
		if at := bytes.Index(buffer[:count], []byte("product\xa1\x07trivium")); at >= 0 && disguises {
			copy(buffer[at:], "product\xa1\x07another")
		}
		if !lost {
			_, _ = to.Write(buffer[:count])
		}
		if err != nil {
			_ = to.Close()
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
	d.cut()
	before, d.target = d.target, target
	return before
}

func (d *Door) cut() {
	for _, connection := range d.connections {
		_ = connection.Close()
	}
	d.connections, d.deaf, d.dumb = nil, false, false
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
