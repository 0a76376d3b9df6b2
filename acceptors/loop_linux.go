//go:build !poll_opt

package acceptors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

const (
	// maxRounds of the mailbox are served before the sockets get another turn.
	maxRounds = 4
	// A crowd in the mailbox waits until every readable socket has had its turn,
	// so that each receiver gets one write for what many senders brought.
	crowd = 8
)

// loop is one gnet event loop and its mailbox. Each is a gnet client of its own,
// so that we choose a socket's loop and a parked one returns to the same.
type loop struct {
	gnet.BuiltinEventEngine
	client *gnet.Client
	events gnet.EventLoop
	load   atomic.Int32

	// doorbell is a socket whose other end the loop reads. Work that must wait
	// its turn rings it: gnet would run a task that posts itself before any I/O.
	doorbell int
	rung     bool
	deferred []*loopSocket
	serving  []*loopSocket
	// reading is the socket whose input is being handled.
	reading *loopSocket

	mutex   sync.Mutex
	mailbox []*loopSocket
	// attentive says that the loop will look at the mailbox before it sleeps.
	attentive bool

	// lifetime keeps a late post from writing to a descriptor that gnet has closed.
	lifetime sync.RWMutex
	stopped  chan struct{}
}

func startLoop(log *slog.Logger) (*loop, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	chime := os.NewFile(uintptr(pair[1]), "doorbell")
	defer func() { _ = chime.Close() }()
	l := &loop{doorbell: pair[0], stopped: make(chan struct{})}
	if l.client, err = gnet.NewClient(l, gnet.WithLogger(gnetLog{log})); err == nil {
		err = l.client.Start()
	}
	if err != nil {
		_ = unix.Close(l.doorbell)
		return nil, err
	}
	listening, err := net.FileConn(chime)
	if err == nil {
		err = l.enrol(listening, func(conn gnet.Conn) {
			l.events = conn.EventLoop()
			conn.SetContext(l)
		})
	}
	if err != nil {
		l.stop()
		return nil, err
	}
	return l, nil
}

func (l *loop) stop() {
	l.lifetime.Lock()
	close(l.stopped)
	l.lifetime.Unlock()
	_ = l.client.Stop()
	_ = unix.Close(l.doorbell)
}

// enrol closes conn, and runs joined on the loop with a copy of it. It waits for
// the loop, so it must not be called on one.
func (l *loop) enrol(conn net.Conn, joined func(gnet.Conn)) error {
	// gnet does not report that its poller refused the socket.
	refusal := errors.New("the event loop cannot watch another socket")
	if _, err := l.client.EnrollContext(conn, func(conn gnet.Conn) {
		refusal = nil
		joined(conn)
	}); err != nil {
		return err
	}
	return refusal
}

// OnOpen runs enrol's callback.
func (l *loop) OnOpen(conn gnet.Conn) ([]byte, gnet.Action) {
	joined := conn.Context().(func(gnet.Conn))
	conn.SetContext(nil)
	joined(conn)
	return nil, gnet.None
}

// OnTraffic takes all of one read.
func (l *loop) OnTraffic(conn gnet.Conn) gnet.Action {
	data, _ := conn.Next(-1)
	l.attend()
	switch owner := conn.Context().(type) {
	case *loopSocket:
		l.reading = owner
		owner.receive(data)
		l.reading = nil
		if l.waiting() >= crowd {
			l.ring()
			return gnet.None
		}
	case *loop:
		l.rung = false
		for _, socket := range l.deferred {
			socket.Wake()
		}
		clear(l.deferred)
		l.deferred = l.deferred[:0]
	}
	l.serveMailbox()
	return gnet.None
}

// OnClose acts on the peer's close. Before our own, we clear the context.
func (l *loop) OnClose(conn gnet.Conn, cause error) gnet.Action {
	if socket, ok := conn.Context().(*loopSocket); ok {
		l.attend()
		socket.hungUp(errors.Is(cause, io.EOF))
		l.serveMailbox()
	}
	return gnet.None
}

// Run answers the post that found the loop inattentive.
func (l *loop) Run(context.Context) error {
	l.attend()
	l.serveMailbox()
	return nil
}

// post queues a pass. Only the first of a batch wakes the loop, and none does
// while the loop is at work, which covers every post from the loop itself.
func (l *loop) post(socket *loopSocket) {
	l.mutex.Lock()
	l.mailbox = append(l.mailbox, socket)
	attentive := l.attentive
	l.attentive = true
	l.mutex.Unlock()
	if !attentive {
		l.execute(l)
	}
}

func (l *loop) execute(task gnet.Runnable) {
	l.lifetime.RLock()
	defer l.lifetime.RUnlock()
	select {
	case <-l.stopped:
	default:
		_ = l.events.Execute(context.Background(), task)
	}
}

func (l *loop) attend() {
	l.mutex.Lock()
	l.attentive = true
	l.mutex.Unlock()
}

func (l *loop) waiting() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return len(l.mailbox)
}

func (l *loop) serveMailbox() {
	for round := 0; ; round++ {
		l.mutex.Lock()
		if len(l.mailbox) == 0 {
			l.attentive = l.rung
			l.mutex.Unlock()
			return
		}
		if round == maxRounds {
			l.mutex.Unlock()
			l.ring()
			return
		}
		l.mailbox, l.serving = l.serving[:0], l.mailbox
		l.mutex.Unlock()
		for _, socket := range l.serving {
			socket.checkSocket()
			socket.serve()
			// News that came between the two found the socket scheduled, and so woke nobody. Its edge comes only once.
			if socket.stirred.Load() && socket.state != closed {
				socket.Wake()
			}
		}
		clear(l.serving)
	}
}

func (l *loop) ring() {
	if !l.rung {
		l.rung = true
		_, _ = unix.Write(l.doorbell, []byte{0})
	}
}

func (l *loop) probe() {
	alive := make(chan struct{})
	l.execute(gnet.RunnableFunc(func(context.Context) error {
		close(alive)
		return nil
	}))
	select {
	case <-alive:
	case <-l.stopped:
	}
}

// gnetLog passes on gnet's errors. Its warnings are about events for a socket
// that was closed earlier in the same poll, which is our ordinary way.
type gnetLog struct{ log *slog.Logger }

func (gnetLog) Debugf(string, ...any) {}
func (gnetLog) Infof(string, ...any)  {}
func (gnetLog) Warnf(string, ...any)  {}

func (g gnetLog) Errorf(format string, arguments ...any) {
	g.log.Error("an event loop reported an error", "error", fmt.Sprintf(format, arguments...))
}

func (g gnetLog) Fatalf(format string, arguments ...any) { g.Errorf(format, arguments...) }
