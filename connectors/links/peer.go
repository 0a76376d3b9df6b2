package links

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/protocols"
)

const (
	maxGreetingBytes = 64 << 10
	// maxUnsentBytes may wait for a peer that does not read.
	maxUnsentBytes = 64 << 20
	// keptBufferBytes is the most that a peer keeps in an empty buffer.
	keptBufferBytes = 1 << 20
	// tidyPeriod is how long after its last work a forwarder has its receipts released.
	tidyPeriod = time.Second
)

// ErrLost is what a call fails with when its connection ends.
var ErrLost = errors.New("the link was lost")

// Handler hears what a peer does. Its functions may be nil. They run in order, on
// the peer's goroutine, and must not wait.
type Handler struct {
	// Received owns body. reply is nil for a note; otherwise call it once, from any goroutine.
	Received func(body []byte, reply func([]byte, error))
	// Opened says that the other broker has started a forwarder.
	Opened func(*Inlet) (Route, error)
	Closed func(error)
}

// greeting is the first item each way.
type greeting struct {
	Service string `json:"service,omitempty"`
	NodeID  string `json:"node"`
	Name    string `json:"name"`
	Hello   []byte `json:"hello,omitempty"`
}

// Peer is one connection with another Trivium, whichever of the two dialed. Its
// exported methods are safe for concurrent use, and all else belongs to its goroutine.
type Peer struct {
	links    *Links
	pipe     *protocols.Pipe
	client   *core.Client
	greeting greeting
	greet    func(*Peer) (Handler, error)
	done     chan struct{}
	// dialed says that our greeting has gone first.
	dialed bool

	handler Handler
	greeted bool
	loader  envelope.Loader
	// split is the start of an item whose end has not arrived.
	split, output []byte

	forwarders    map[uint32]*Forwarder
	lastForwarder uint32
	// ready holds the forwarders that may have something to write, and untidy those with receipts.
	ready, untidy []*Forwarder
	downloads     int
	tidy          *time.Timer

	inlets map[uint32]*Inlet
	// reporting holds the inlets that have news for their forwarders.
	reporting []*Inlet
	// openInlets counts also those that have ended and still await confirmations.
	openInlets int
	heldBytes  int

	mutex sync.Mutex
	// early is what was sent before our greeting.
	early    []byte
	calls    map[uint32]chan<- reply
	lastCall uint32
	answered bool
}

func (links *Links) newPeer(pipe *protocols.Pipe, greet func(*Peer) (Handler, error)) *Peer {
	peer := &Peer{
		links: links, pipe: pipe, greet: greet, done: make(chan struct{}), loader: envelope.Loader{Codecs: links.codecs},
		forwarders: map[uint32]*Forwarder{}, inlets: map[uint32]*Inlet{}, calls: map[uint32]chan<- reply{},
	}
	peer.client = links.broker.Connect(core.ClientOptions{Protocol: "link", RemoteAddress: pipe.RemoteAddress, Wake: pipe.Signal})
	return peer
}

// NodeID is the other broker's, by its own word.
func (peer *Peer) NodeID() string { return peer.greeting.NodeID }

// Name is the other broker's, by its own word.
func (peer *Peer) Name() string { return peer.greeting.Name }

// Hello is what the dialer put in its Dial.
func (peer *Peer) Hello() []byte { return peer.greeting.Hello }

// RemoteAddress is HOST:PORT.
func (peer *Peer) RemoteAddress() string { return peer.pipe.RemoteAddress }

// Identity is the dialer's login. On the dialer's own side it is the broker's.
func (peer *Peer) Identity() *access.Identity { return peer.pipe.Identity() }

// Manages reports whether the peer may manage this broker.
func (peer *Peer) Manages() bool { return peer.links.broker.Manages(peer.Identity()) }

// Done is closed when the connection has ended, before Handler.Closed is called.
func (peer *Peer) Done() <-chan struct{} { return peer.done }

// Close ends the connection, and tells the other broker why.
func (peer *Peer) Close(reason error) { peer.pipe.Close(cmp.Or(reason, ErrLost)) }

func (peer *Peer) sendGreeting(ours greeting) {
	ours.NodeID, ours.Name = peer.links.broker.NodeID(), peer.links.broker.Name()
	// Nothing in a greeting can fail to encode.
	content, _ := json.Marshal(ours)
	peer.mutex.Lock()
	defer peer.mutex.Unlock()
	peer.pipe.Write(append(appendItem(nil, greetingItem, 0, content), peer.early...))
	peer.answered, peer.early = true, nil
}

func (peer *Peer) run() {
	defer context.AfterFunc(peer.links.stopping, func() { peer.Close(errStopping) })()
	err := peer.serve()
	peer.Close(err)
	close(peer.done)
	if peer.tidy != nil {
		peer.tidy.Stop()
	}
	for _, forwarder := range peer.forwarders {
		forwarder.stop(ErrLost)
	}
	for _, inlet := range peer.inlets {
		inlet.end()
	}
	// The next connection must learn the fate of every message that this one brought.
	for peer.client.Run(); peer.openInlets > 0; peer.client.Run() {
		<-peer.pipe.News()
	}
	peer.client.Close(false)
	if peer.handler.Closed != nil {
		peer.handler.Closed(err)
	}
}

func (peer *Peer) serve() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			peer.links.log.Error("A link was closed after an internal error", "panic", cause, "stack", string(debug.Stack()))
			err = errors.New("an internal error")
		}
	}()
	for {
		if identity := peer.Identity(); identity != peer.client.Identity() {
			if err := peer.client.Assume(identity); err != nil {
				return err
			}
		}
		err := peer.pipe.Read(peer.receive)
		if peer.client.Run(); err != nil {
			return err
		}
		peer.report()
		peer.forward()
		peer.flush()
		<-peer.pipe.News()
	}
}

func kept(buffer []byte) []byte {
	if cap(buffer) > keptBufferBytes {
		return nil
	}
	return buffer[:0]
}

// put adds an item to what the next flush writes.
func (peer *Peer) put(kind itemKind, number uint32, parts ...[]byte) {
	peer.output = appendItem(peer.output, kind, number, parts...)
}

func (peer *Peer) flush() {
	if len(peer.output) > 0 {
		_ = peer.write(peer.output)
		peer.output = kept(peer.output)
	}
}

func (peer *Peer) receive(data []byte) error {
	for len(peer.split) > 0 {
		first, size, err := cutItem(peer.split)
		switch missing := size - len(peer.split); {
		case err != nil:
			return err
		case missing == 0:
			if err := peer.dispatch(first); err != nil {
				return err
			}
			peer.split = kept(peer.split)
		case len(data) == 0:
			return nil
		default:
			taken := min(missing, len(data))
			peer.split, data = append(peer.split, data[:taken]...), data[taken:]
		}
	}
	for {
		first, size, err := cutItem(data)
		if err != nil || size > len(data) {
			peer.split = append(peer.split, data...)
			return err
		}
		if err := peer.dispatch(first); err != nil {
			return err
		}
		data = data[size:]
	}
}

func (peer *Peer) dispatch(received item) error {
	switch kind := received.kind; {
	case !peer.greeted:
		return peer.receiveGreeting(received)
	case kind >= noteItem && kind <= failureItem:
		peer.receiveControl(received)
	case kind == openItem:
		return peer.openInlet(received)
	case kind > openItem && kind <= closeItem:
		// An inlet or a forwarder that is not known has ended while this was on its way.
		if inlet := peer.inlets[received.number]; inlet != nil {
			return inlet.receive(received)
		}
	case kind >= receiptsItem && kind <= haltItem:
		if forwarder := peer.forwarders[received.number]; forwarder != nil {
			return forwarder.receive(received)
		}
	default:
		return fmt.Errorf("%w: an item of kind %d", errMalformed, kind)
	}
	return nil
}

func (peer *Peer) receiveGreeting(received item) error {
	if received.kind != greetingItem || len(received.content) > maxGreetingBytes || json.Unmarshal(received.content, &peer.greeting) != nil {
		return errMalformed
	}
	peer.client.Identify(fmt.Sprintf("link:%.200s", peer.Name()))
	handler, err := peer.greet(peer)
	if err != nil {
		return err
	}
	if peer.handler, peer.greeted = handler, true; !peer.dialed {
		peer.sendGreeting(greeting{})
	}
	return nil
}
