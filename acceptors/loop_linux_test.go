//go:build !poll_opt

package acceptors

import (
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// These tests look at the whole process, so none is parallel.

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc)
}

func TestAnIdleConnectionKeepsNoGoroutineAndNoBuffer(t *testing.T) {
	r := newRig(t, onLoop, nil)
	const count = 300
	clients := make([]net.Conn, count)
	goroutines, heap := runtime.NumGoroutine(), liveHeap()
	for index := range clients {
		conn, err := net.Dial("tcp", r.address)
		must(t, err)
		defer conn.Close()
		clients[index] = conn
		_, err = io.WriteString(conn, "HELLO\nidle 1h\nflood 20\n")
		must(t, err)
		_, err = io.CopyN(io.Discard, conn, 20_000)
		must(t, err)
	}
	eventually(t, "no goroutine is left", func() bool { return runtime.NumGoroutine() <= goroutines })
	// This includes the test's own end of the socket and its session.
	eventually(t, "an idle connection takes at most 2,500 bytes", func() bool { return (liveHeap()-heap)/count <= 2500 })
}

func TestParkingLeaksNoDescriptor(t *testing.T) {
	newRig(t, onLoop, nil).server.Stop()
	before := openDescriptors(t)
	r := newRig(t, onLoop, nil)
	r.adjust(func(server *Server) { server.finishTimeout = time.Millisecond })
	for round := range 60 {
		r.protocol.finishes.Store(round%4 < 2)
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		c.send("echo held\n")
		time.Sleep(time.Duration(round%3) * time.Millisecond)
		// The end races with the return to the loop.
		c.session.do(func() { c.session.pause(false) })
		must(t, c.raw.SetLinger(round%2))
		c.raw.Close()
	}
	eventually(t, "the connections are gone", func() bool { return r.connections() == 0 })
	r.server.Stop()
	if after := openDescriptors(t); after > before {
		t.Errorf("%d descriptors before, %d after", before, after)
	}
}

func TestOutOfDescriptors(t *testing.T) {
	r := newRig(t, onLoop, nil)
	served, parked := r.connect(), r.connect()
	parked.send("pause\necho paused\n")
	parked.expect("paused")
	parked.send("echo held\n")
	served.send("echo here\n")
	served.expect("here")
	newcomer, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	must(t, err)
	defer unix.Close(newcomer)

	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}))
	restore := func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
	defer restore()

	must(t, unix.Connect(newcomer, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: r.server.Endpoints()[0].Port}))
	r.awaitLog("too many open files")
	parked.session.do(func() { parked.session.pause(false) })
	parked.expect("held")
	served.send("pause\necho paused\n")
	served.expect("paused")
	served.send("echo not parked\n")
	awaitStall(t, &served.session.flushes)
	served.session.do(func() { served.session.pause(false) })
	served.expect("not parked")

	restore()
	parked.send("echo resumed\n")
	parked.expect("resumed")
	r.connect()
	if count := strings.Count(r.logged(), "refusing new connections"); count != 1 {
		t.Errorf("the shortage was logged %d times", count)
	}
}

func TestAProbeWaitsForItsLoop(t *testing.T) {
	r := newRig(t, onLoop, nil)
	c := r.connect()
	hung, release := make(chan struct{}), make(chan struct{})
	c.session.do(func() {
		close(hung)
		<-release
	})
	<-hung
	probes := r.server.Probes()
	var waiting atomic.Int32
	waiting.Store(int32(len(probes)))
	for _, probe := range probes {
		go func() {
			probe()
			waiting.Add(-1)
		}()
	}
	eventually(t, "the other loops answer", func() bool { return waiting.Load() <= 1 })
	time.Sleep(50 * time.Millisecond)
	if waiting.Load() != 1 || len(probes) != runtime.GOMAXPROCS(0) {
		t.Errorf("%d of %d probes wait, want 1", waiting.Load(), len(probes))
	}
	close(release)
	eventually(t, "the loop answers", func() bool { return waiting.Load() == 0 })
	r.server.Stop()
	for _, probe := range probes {
		probe()
	}
}

func TestRoomInASocketIsUsedEvenIfInputCameFirst(t *testing.T) {
	c := newRig(t, onLoop, nil).connect()
	c.session.do(func() {
		socket := c.session.transport.(*connection).socket.(*loopSocket)
		socket.full = true
		c.session.say("held up")
		// The watcher's news comes only once, and a pass for input answers its Wake.
		socket.stir()
		socket.events.And(^eventWake)
	})
	c.expect("held up")
}
