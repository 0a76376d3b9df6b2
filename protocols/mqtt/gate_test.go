package mqtt

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/internal/freeport"
)

// manner is how a gate treats connections.
type manner int

const (
	refuses manner = iota
	passes
	// hangsUp accepts them and closes them. swallows keeps them open, and loses their bytes and their ends.
	hangsUp
	swallows
)

// gate is a loopback proxy in front of a node, which can look like a dead node or a silent one.
type gate struct {
	t       *testing.T
	address string

	mutex    sync.Mutex
	manner   manner
	target   string
	listener net.Listener
	sockets  []net.Conn
}

func newGate(t *testing.T) *gate {
	g := &gate{t: t, address: freeport.Address(t)}
	t.Cleanup(func() { g.set(refuses) })
	return g
}

func setGates(how manner, gates ...*gate) {
	for _, g := range gates {
		g.set(how)
	}
}

func (g *gate) leadTo(target string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.target = target
}

func (g *gate) set(how manner) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if how == g.manner {
		return
	}
	if how == refuses {
		g.listener.Close()
	} else if g.manner == refuses {
		listener, err := net.Listen("tcp", g.address)
		if err != nil {
			g.t.Fatal(err)
		}
		g.listener = listener
		go g.accept(listener)
	}
	if g.manner = how; how != swallows {
		for _, socket := range g.sockets {
			socket.Close()
		}
		g.sockets = nil
	}
}

func (g *gate) accept(listener net.Listener) {
	for {
		outside, err := listener.Accept()
		if err != nil {
			return
		}
		g.admit(outside)
	}
}

func (g *gate) admit(outside net.Conn) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.manner == swallows {
		g.sockets = append(g.sockets, outside)
		return
	}
	if g.manner == passes {
		if inside, err := new(net.Dialer).DialContext(context.Background(), "tcp", g.target); err == nil {
			g.sockets = append(g.sockets, outside, inside)
			go g.pass(inside, outside)
			go g.pass(outside, inside)
			return
		}
	}
	outside.Close()
}

func (g *gate) pass(to, from net.Conn) {
	for buffer := make([]byte, 64<<10); ; {
		count, err := from.Read(buffer)
		g.mutex.Lock()
		swallowed := g.manner == swallows
		g.mutex.Unlock()
		if swallowed {
			return
		}
		if _, _ = to.Write(buffer[:count]); err != nil {
			to.Close()
			return
		}
	}
}
