package protocols

import (
	"bytes"
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
)

// Linker is a Protocol that carries links between brokers.
type Linker interface {
	// AcceptPipes names who takes the pipes that other brokers start. It comes
	// before any Open, and accept must not wait.
	AcceptPipes(accept func(*Pipe))
	// Dial starts a session in the client's role.
	Dial(transport Transport, dial Dial) Session
}

// Dial says what a session in the client's role does. Its functions must not wait.
type Dial struct {
	// Name tells the connection from this broker's others.
	Name                 string
	Host, User, Password string
	// HasCertificate says that TLS has shown one, which may serve as the login.
	HasCertificate bool
	// IdleTimeout is the silence after which either end gives up the other.
	IdleTimeout time.Duration
	// Piped takes the pipe if the other broker is a Trivium.
	Piped func(*Pipe)
	// Plain, unless nil, is what to do with any other broker.
	Plain *PlainLink
	// Ended says why the session has closed.
	Ended func(error)
}

// PlainLink moves messages to or from a broker that knows only the protocol.
type PlainLink struct {
	Inbound bool
	// From is on the other broker if the link is inbound, and otherwise To is.
	From, To message.Destination
	Filter   string
	// Started says that the other broker has agreed.
	Started func()
	// Count counts the messages that the receiving broker has made safe.
	Count *atomic.Int64
}

// Pipe carries bytes both ways between the session of a link with another Trivium
// and the goroutine that owns the link. It is safe for concurrent use.
type Pipe struct {
	RemoteAddress string

	identity atomic.Pointer[access.Identity]
	wake     func()
	news     chan struct{}

	mutex    sync.Mutex
	inbound  *bytes.Buffer
	outbound []byte
	// unread counts the deliveries in inbound.
	unread int
	// starved and crowded say that the session and the owner wait for room.
	starved, crowded bool
	err              error
}

// inboundPool spares a busy pipe from growing its buffer again, and an idle one from keeping it.
var inboundPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// crowdedBytes is as much as a control message should have to wait behind.
const crowdedBytes = 512 << 10

// NewPipe returns a pipe that calls wake when its session has work.
func NewPipe(transport Transport, client *core.Client) *Pipe {
	pipe := &Pipe{RemoteAddress: transport.RemoteAddress(), wake: transport.Wake, news: make(chan struct{}, 1)}
	pipe.identity.Store(client.Identity())
	return pipe
}

// News tells the owner that there is input, room, another identity or an end.
func (pipe *Pipe) News() <-chan struct{} { return pipe.news }

// Signal wakes the owner.
func (pipe *Pipe) Signal() {
	select {
	case pipe.news <- struct{}{}:
	default:
	}
}

// Identity is the other broker's login as it is now.
func (pipe *Pipe) Identity() *access.Identity { return pipe.identity.Load() }

// SetIdentity passes on a change of roles.
func (pipe *Pipe) SetIdentity(identity *access.Identity) {
	if identity != nil && pipe.identity.Load() != identity {
		pipe.identity.Store(identity)
		pipe.Signal()
	}
}

// Write copies bytes for the other broker, and returns how many now wait.
func (pipe *Pipe) Write(data []byte) (waitingBytes int) {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	if pipe.err == nil {
		if len(pipe.outbound) == 0 {
			pipe.wake()
		}
		pipe.outbound = append(pipe.outbound, data...)
	}
	return len(pipe.outbound)
}

// Crowded reports that bulk should wait. News follows.
func (pipe *Pipe) Crowded() bool {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	pipe.crowded = len(pipe.outbound) >= crowdedBytes
	return pipe.crowded
}

// Read lends what has arrived to a function, and returns its error, or else the
// reason why nothing more will arrive.
func (pipe *Pipe) Read(receive func(data []byte) error) error {
	pipe.mutex.Lock()
	arrived, ended := pipe.inbound, pipe.err
	if pipe.inbound, pipe.unread = nil, 0; pipe.starved {
		pipe.starved = false
		pipe.wake()
	}
	pipe.mutex.Unlock()
	if arrived == nil {
		return ended
	}
	defer inboundPool.Put(arrived)
	defer arrived.Reset()
	return cmp.Or(receive(arrived.Bytes()), ended)
}

// Close ends the pipe, from either side. The first reason counts.
func (pipe *Pipe) Close(reason error) {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	if pipe.err == nil {
		pipe.err = reason
		pipe.wake()
		pipe.Signal()
	}
}

// Arrived is the session's Write, of one delivery.
func (pipe *Pipe) Arrived(data []byte) {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	if pipe.inbound == nil {
		pipe.inbound, _ = inboundPool.Get().(*bytes.Buffer)
	}
	pipe.inbound.Write(data)
	pipe.unread++
}

// Unread tells the owner of the deliveries that it has yet to read, and counts them.
// If there are any and the session is short of credit, it is woken after the Read.
func (pipe *Pipe) Unread(short bool) int {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	if pipe.unread > 0 {
		pipe.starved = short
		pipe.Signal()
	}
	return pipe.unread
}

// Departing is the session's Read.
func (pipe *Pipe) Departing(spare []byte) []byte {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	data := pipe.outbound
	pipe.outbound = spare[:0]
	if pipe.crowded {
		pipe.crowded = false
		pipe.Signal()
	}
	return data
}

// Err is the reason that Close was given.
func (pipe *Pipe) Err() error {
	pipe.mutex.Lock()
	defer pipe.mutex.Unlock()
	return pipe.err
}
