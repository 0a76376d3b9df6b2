// Package links joins brokers: it dials them, forwards messages between them once
// and only once, and runs the bridges and mirrors. It is a part of the broker and
// not for import.
package links

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/protocols"
)

// Options are the parts of the broker that its links need.
type Options struct {
	Broker *core.Broker
	// Store is the one that the broker was opened on.
	Store     *TrackedStore
	Protocols []protocols.Protocol
	Codecs    []envelope.Codec
}

// Links is one broker's end of all its links. It is safe for concurrent use.
type Links struct {
	broker   *core.Broker
	store    *TrackedStore
	codecs   []envelope.Codec
	linker   protocols.Linker
	log      *slog.Logger
	receipts receipts
	// run tells this start of the broker from every other.
	run string

	stopping context.Context //nolint:containedctx // It is the lifetime of the links, not of a call.
	stop     context.CancelFunc
	work     sync.WaitGroup

	mutex    sync.Mutex
	services map[string]func(*Peer) (Handler, error)
	// claims holds the names of the jobs of which only one may run at a time.
	claims map[string]bool
}

var errStopping = errors.New("the broker is shutting down")

// Start takes links from other brokers, and starts the bridges and mirrors of the
// configuration. It comes before the acceptors.
func Start(options Options) (*Links, error) {
	links := &Links{
		broker: options.Broker, store: options.Store, codecs: options.Codecs, log: options.Broker.Log().With("component", "links"),
		services: map[string]func(*Peer) (Handler, error){}, claims: map[string]bool{}, run: uuid.NewString(),
	}
	if err := cmp.Or(links.store.loadErr, links.receipts.load(links.broker)); err != nil {
		return nil, err
	}
	links.stopping, links.stop = context.WithCancel(context.Background())
	for _, protocol := range options.Protocols {
		if linker, able := protocol.(protocols.Linker); able {
			links.linker = linker
			linker.AcceptPipes(links.accept)
		}
	}
	links.startBridges()
	if err := links.startMirrors(); err != nil {
		links.Close()
		return nil, err
	}
	return links, nil
}

// Close ends every link. It comes after the acceptors have stopped, and before the core does.
func (links *Links) Close() {
	links.mutex.Lock()
	links.stop()
	links.mutex.Unlock()
	links.work.Wait()
}

// Serve names who takes the peers that dial a service. An error refuses the peer.
func (links *Links) Serve(service string, accept func(*Peer) (Handler, error)) {
	links.mutex.Lock()
	defer links.mutex.Unlock()
	links.services[service] = accept
}

func (links *Links) accept(pipe *protocols.Pipe) {
	peer := links.newPeer(pipe, func(peer *Peer) (Handler, error) {
		links.mutex.Lock()
		accept := links.services[peer.greeting.Service]
		links.mutex.Unlock()
		if accept == nil {
			return Handler{}, fmt.Errorf("%w: this broker has no service %.100q", core.ErrNotFound, peer.greeting.Service)
		}
		return accept(peer)
	})
	if !links.spawn(peer.run) {
		pipe.Close(errStopping)
	}
}

// spawn runs a job that Close waits for, unless Close has begun.
func (links *Links) spawn(job func()) (started bool) {
	links.mutex.Lock()
	defer links.mutex.Unlock()
	if links.stopping.Err() != nil {
		return false
	}
	links.work.Go(job)
	return true
}

// claim returns nil while another has the name.
func (links *Links) claim(name string) (release func()) {
	links.mutex.Lock()
	defer links.mutex.Unlock()
	if links.claims[name] {
		return nil
	}
	links.claims[name] = true
	return func() {
		links.mutex.Lock()
		defer links.mutex.Unlock()
		delete(links.claims, name)
	}
}
