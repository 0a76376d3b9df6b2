package acceptors

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/protocols"
)

// lineProtocol obeys one command a line, and panics where the acceptor breaks
// the contract. Its unguarded fields let the race detector find calls that overlap.
type lineProtocol struct {
	name   string
	opened chan *lineSession
	// finishes makes its sessions protocols.Finishers.
	finishes atomic.Bool
}

func (p *lineProtocol) Name() string { return p.name }
func (p *lineProtocol) Close()       {}

func (p *lineProtocol) Open(transport protocols.Transport) protocols.Session {
	session := &lineSession{transport: transport, name: p.name, finishes: p.finishes.Load()}
	if p.opened != nil {
		p.opened <- session
	}
	if session.finishes {
		return finishingSession{session}
	}
	return session
}

type finishingSession struct{ *lineSession }

func (s finishingSession) EndOfInput() {
	s.enter("EndOfInput")
	s.say("input ended")
}

type lineSession struct {
	transport protocols.Transport
	name      string
	partial   []byte
	finishes  bool
	closing   bool
	paused    bool
	spinning  bool
	deaf      bool
	panicIn   string
	toFlood   int

	received  atomic.Int64
	counted   atomic.Int64
	flooded   atomic.Int64
	flushes   atomic.Int64
	closed    atomic.Bool
	maxOutput atomic.Int64

	mutex sync.Mutex
	tasks []func()
}

func numbered(index int64) string { return fmt.Sprintf("n %d %s", index, strings.Repeat("x", 1000)) }

// do runs task in the next Flush.
func (s *lineSession) do(task func()) {
	s.mutex.Lock()
	s.tasks = append(s.tasks, task)
	s.mutex.Unlock()
	s.transport.Wake()
}

func (s *lineSession) say(line string) {
	output := s.transport.Output()
	*output = append(append(*output, line...), '\n')
	s.maxOutput.Store(max(s.maxOutput.Load(), int64(len(*output))))
}

func (s *lineSession) pause(paused bool) {
	s.paused = paused
	s.transport.PauseReading(paused)
}

func (s *lineSession) end(line string) {
	s.say(line)
	s.closing = true
	s.transport.Close()
}

func (s *lineSession) enter(method string) {
	if s.closed.Load() || (s.closing && method != "Closed") {
		panic(method + " after the close")
	}
	if method == "Closed" {
		s.closed.Store(true)
	}
	if s.panicIn == method {
		panic("asked")
	}
}

func (s *lineSession) Receive(data []byte) {
	s.enter("Receive")
	if s.paused && !s.finishes {
		panic("Receive while paused")
	}
	s.received.Add(int64(len(data)))
	s.partial = append(s.partial, data...)
	for !s.closing {
		line, rest, whole := bytes.Cut(s.partial, []byte("\n"))
		if !whole {
			break
		}
		s.partial = rest
		s.obey(string(line))
	}
}

func (s *lineSession) obey(line string) {
	command, argument, _ := strings.Cut(line, " ")
	duration, _ := time.ParseDuration(argument)
	switch command {
	case "HELLO":
		s.transport.Established()
		s.say("welcome to " + s.name)
	case "echo":
		s.say(argument)
	case "n":
		if line != numbered(s.counted.Add(1)) {
			panic("a line was lost, changed or reordered")
		}
	case "flood":
		s.toFlood, _ = strconv.Atoi(argument)
	case "pause":
		s.pause(true)
	case "idle":
		s.transport.SetIdleTimeout(duration)
	case "beat":
		s.transport.SetHeartbeat(duration)
	case "spin":
		s.spinning = true
	case "deaf":
		s.deaf = true
	case "panic":
		s.panicIn = argument
	case "close":
		s.end("bye")
	default:
		s.end(fmt.Sprintf("%s got %q", s.name, line))
	}
}

func (s *lineSession) Flush() {
	s.enter("Flush")
	s.flushes.Add(1)
	s.mutex.Lock()
	tasks := s.tasks
	s.tasks = nil
	s.mutex.Unlock()
	for _, task := range tasks {
		task()
	}
	for ; s.toFlood > 0 && s.transport.Writable(); s.toFlood-- {
		s.say(numbered(s.flooded.Add(1)))
	}
	if s.spinning {
		s.transport.Wake()
	}
}

func (s *lineSession) TimedOut() {
	s.enter("TimedOut")
	s.end("timed out")
}

func (s *lineSession) Heartbeat() {
	s.enter("Heartbeat")
	s.say("beat")
}

func (s *lineSession) Shutdown() {
	s.enter("Shutdown")
	if !s.deaf {
		s.end("shutting down")
	}
}

func (s *lineSession) Closed() { s.enter("Closed") }
