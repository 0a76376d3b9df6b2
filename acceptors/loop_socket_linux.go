//go:build !poll_opt

package acceptors

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

const (
	// maxHeldBytes bounds what is read from a paused socket that cannot be
	// parked for lack of a descriptor.
	maxHeldBytes = 4 << 20
	// rejoinDelay is the wait for a descriptor to resume a parked socket with.
	rejoinDelay = 100 * time.Millisecond
)

// loopSocket is a connection on an event loop. gnet reads, and we write to the
// descriptor ourselves, since gnet's queue has no bound.
//
// gnet cannot stop reading a socket either. So we park it: we keep a copy of the
// descriptor, have gnet close its own, and enrol the copy again later.
type loopSocket struct {
	connection
	loop *loop
	// conn is nil while parked, when descriptor is ours to close.
	conn       gnet.Conn
	descriptor int
	// stirred is the watcher's news that the socket has room or an error.
	stirred atomic.Bool
	watched bool
	// full says that a write would block.
	full bool
	// rejoining says that another goroutine is using the parked descriptor.
	rejoining bool
}

// joined runs on the loop when gnet takes the socket, at first and after parking.
func (s *loopSocket) joined(conn gnet.Conn) {
	s.rejoining = false
	s.closeParked()
	s.conn, s.descriptor = conn, conn.Fd()
	if s.state == closed {
		s.leaveLoop()
		return
	}
	conn.SetContext(s)
	s.arm()
	if s.full {
		s.watch()
	}
}

func (s *loopSocket) schedule() { s.loop.post(s) }

func (s *loopSocket) wakeAfterOthers() {
	s.loop.deferred = append(s.loop.deferred, s)
	s.loop.ring()
}

func (s *loopSocket) transmit() {
	data := s.waiting()
	if len(data) == 0 || s.full {
		return
	}
	if s.loop.reading == s && s.loop.waiting() > 0 {
		// The deliveries that this input caused are more urgent than its confirmations.
		s.Wake()
		return
	}
	count, err := unix.Write(s.descriptor, data)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		s.writeFailed()
		return
	}
	if count > 0 {
		s.advance(count)
		s.wrote()
	}
	if count < len(data) {
		s.full = true
		s.watch()
	}
}

// checkSocket acts on the watcher's news, which may be about an earlier socket
// with the same number.
func (s *loopSocket) checkSocket() {
	if !s.stirred.Load() || s.state == closed {
		return
	}
	s.stirred.Store(false)
	s.full = false
	// A pass for input may have answered the watcher's Wake while the socket still counted as full.
	s.events.Or(eventWake)
	if s.conn == nil {
		// Asked for nothing, poll reports errors and hang-ups alone.
		if count, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.descriptor)}}, 0); count > 0 {
			s.salvage()
		}
	}
}

// hungUp runs just before gnet closes its descriptor. If the peer may yet read
// something, the socket is parked for good.
func (s *loopSocket) hungUp(orderly bool) {
	s.unwatch()
	conn := s.conn
	s.conn, s.descriptor = nil, -1
	if orderly && !s.broken && s.held == nil && (s.finishes() || s.unsent() > 0) {
		if parked, err := conn.Dup(); err == nil {
			s.descriptor = parked
			if s.watch(); s.state != closed {
				s.endInput()
			}
			return
		}
	}
	s.salvage()
}

// salvage ends a dead socket that gnet does not have, once a Finisher has had
// what arrived. The kernel's receive buffer bounds that.
func (s *loopSocket) salvage() {
	if s.finishes() {
		s.writeFailed()
		s.inputEnded = true
		if held := s.held; held != nil {
			s.held = nil
			s.receive(held)
		}
		buffer := make([]byte, maxReadBytes)
		for s.state == open && s.descriptor >= 0 {
			count, _ := unix.Read(s.descriptor, buffer)
			if count <= 0 {
				break
			}
			s.receive(buffer[:count])
		}
	}
	s.release()
}

func (s *loopSocket) watch() {
	if s.watched {
		return
	}
	if err := s.acceptor.server.loops.watcher.add(s.descriptor, s); err != nil {
		s.warn("closed a connection whose socket cannot be watched", "error", err)
		s.release()
		return
	}
	s.watched = true
}

// unwatch must come before the descriptor's close: epoll keeps a socket for as
// long as any copy is open.
func (s *loopSocket) unwatch() {
	if s.watched {
		s.watched = false
		s.acceptor.server.loops.watcher.remove(s.descriptor)
	}
}

func (s *loopSocket) leaveLoop() {
	s.unwatch()
	conn := s.conn
	s.conn, s.descriptor = nil, -1
	conn.SetContext(nil)
	_ = s.loop.events.Close(conn)
}

func (s *loopSocket) closeParked() {
	s.unwatch()
	if s.descriptor >= 0 && !s.rejoining {
		_ = unix.Close(s.descriptor)
		s.descriptor = -1
	}
}

func (s *loopSocket) stopReading() {
	parked, err := s.conn.Dup()
	if err != nil {
		if len(s.held) > maxHeldBytes {
			s.warn("closed a connection that could not be paused for lack of descriptors; raise their limit (ulimit -n)", "error", err)
			s.release()
		}
		return
	}
	s.leaveLoop()
	s.descriptor = parked
	s.watch()
}

func (s *loopSocket) resumeReading() {
	if s.conn != nil || s.rejoining || s.inputEnded {
		return
	}
	s.rejoining = true
	parked := s.descriptor
	s.acceptor.server.working.Go(func() { s.rejoin(parked) })
}

// rejoin runs off the loop. If it fails, a later pass tries again.
func (s *loopSocket) rejoin(parked int) {
	server := s.acceptor.server
	server.loops.rejoining.Lock()
	client, err := asConn(parked)
	if err == nil {
		err = s.loop.enrol(client, s.joined)
	}
	server.loops.rejoining.Unlock()
	if err == nil {
		return
	}
	time.Sleep(rejoinDelay)
	done := make(chan struct{})
	s.loop.execute(gnet.RunnableFunc(func(context.Context) error {
		defer close(done)
		s.rejoining = false
		if s.state == closed {
			s.closeParked()
		}
		s.stir()
		return nil
	}))
	<-done
}

func (s *loopSocket) stir() {
	s.stirred.Store(true)
	s.Wake()
}

// asConn returns a copy of a socket.
func asConn(descriptor int) (*net.TCPConn, error) {
	copied, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(copied), "socket")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	// After a reset there is no peer, and gnet would panic.
	if conn.RemoteAddr() == nil {
		_ = conn.Close()
		return nil, unix.ENOTCONN
	}
	client := conn.(*net.TCPConn)
	// FileConn has put Go's defaults in the place of ours.
	_ = client.SetKeepAliveConfig(keepAlive)
	return client, nil
}

func (s *loopSocket) upgrade(received []byte) bool {
	client, err := asConn(s.descriptor)
	if err == nil {
		stream := newStream(s.acceptor, client)
		stream.remote = s.remote
		s.acceptor.server.succeed(&s.connection, &stream.connection)
		stream.start(bytes.Clone(received), s.deadline)
	} else if !errors.Is(err, unix.ENOTCONN) {
		s.acceptor.server.noteRefusal(err.Error())
	}
	s.release()
	return true
}

func (s *loopSocket) closeWrite() {
	_ = unix.Shutdown(s.descriptor, unix.SHUT_WR)
	if s.inputEnded {
		s.release()
	}
}

func (s *loopSocket) destroy() {
	s.loop.load.Add(-1)
	if s.conn != nil {
		s.leaveLoop()
	} else {
		s.closeParked()
	}
}
