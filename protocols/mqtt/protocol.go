// Package mqtt serves MQTT 3.1, 3.1.1 and 5. It is a part of the broker and not
// for import.
//
// A connection belongs to its event loop. A session belongs to the connection
// that sits in its client id's seat, and to the protocol's mutex while none does.
// Locks are taken in this order: a lingering connection's, retainOrder, the
// protocol's, the retained tree's, the replicas'.
package mqtt

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

const protocolName = "mqtt"

type protocol struct {
	broker   *core.Broker
	retained *retainedTree
	// retainOrder is explained in retaining.go.
	retainOrder sync.Mutex
	// lingeringBytes is what the lingering connections have blocked.
	lingeringBytes atomic.Int64
	// background counts the work off the event loops, which lifetime's end cuts short.
	background sync.WaitGroup
	lifetime   context.Context
	stop       context.CancelFunc
	entering   sync.Mutex

	// cluster and replicas are nil on a broker that stands alone.
	cluster  core.Cluster
	replicas *replicas
	locks    homeLocks
	// willsReleased is closed once the wills found at the start are no longer held.
	willsReleased chan struct{}
	// movingAway counts the sessions whose queues are following them.
	movingAway atomic.Int64
	// merging counts the connections that read several queues.
	merging atomic.Int64

	mutex  sync.Mutex
	closed bool
	// client deletes queues, and does the work of sessions that have no connection.
	client         *core.Client
	seats          map[string]*seat
	storedSessions int
	// members counts the sessions, connected or not, that read each shared queue.
	members   map[string]int
	lingering map[*connection]struct{}
	// reconciling has the nodes with which sessions are being compared: true if once more.
	reconciling map[string]bool
}

// New loads the stored sessions and retained messages, and returns the protocol.
func New(broker *core.Broker) (protocols.Protocol, error) {
	config := broker.Config()
	p := &protocol{
		broker:      broker,
		retained:    newRetainedTree(max(minRetainedTotalBytes, int64(config.GlobalMaxSize)/2)),
		client:      systemClient(broker, func() {}),
		cluster:     broker.Cluster(),
		reconciling: map[string]bool{},
		seats:       map[string]*seat{},
		members:     map[string]int{},
		lingering:   map[*connection]struct{}{},
	}
	p.lifetime, p.stop = context.WithCancel(context.Background())
	if p.cluster != nil {
		p.retained.replicate()
	}
	if err := p.load(); err != nil {
		p.Close()
		return nil, fmt.Errorf("loading MQTT's stored state: %w", err)
	}
	if p.cluster != nil {
		p.joinCluster()
	}
	p.retained.startSweeping(broker, config.MessageExpiryScanPeriod)
	return p, nil
}

func (p *protocol) Name() string { return protocolName }

func (p *protocol) Open(transport protocols.Transport) protocols.Session {
	c := &connection{protocol: p, transport: transport}
	c.client = p.broker.Connect(core.ClientOptions{
		Protocol: protocolName, RemoteAddress: transport.RemoteAddress(), Wake: c.wake, Kill: c.kill,
	})
	return c
}

func (p *protocol) Close() {
	p.mutex.Lock()
	wasClosed := p.closed
	p.closed = true
	for _, seat := range p.seats {
		seat.stopTimer()
	}
	p.mutex.Unlock()
	if wasClosed {
		return
	}
	p.entering.Lock()
	p.stop()
	p.entering.Unlock()
	p.background.Wait()
	p.retained.stopSweeping()
	for c := p.anyLingering(); c != nil; c = p.anyLingering() {
		c.stopLingering()
	}
	p.client.Close(false)
}

func (p *protocol) anyLingering() *connection {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for c := range p.lingering {
		return c
	}
	return nil
}

func refusal(reason packet.Reason, format string, arguments ...any) error {
	return &packet.Error{Reason: reason, Text: fmt.Sprintf(format, arguments...)}
}

// reasonOf chooses the code for an error. badName is the one that fits where the
// core finds fault with a name.
func reasonOf(err error, badName packet.Reason) packet.Reason {
	if refused, ours := errors.AsType[*packet.Error](err); ours {
		return refused.Reason
	}
	switch {
	case errors.Is(err, core.ErrInvalid), errors.Is(err, core.ErrNotFound), errors.Is(err, core.ErrWrongType):
		return badName
	case errors.Is(err, core.ErrFull), errors.Is(err, core.ErrLimit), errors.Is(err, core.ErrTooLarge), errors.Is(err, core.ErrInUse):
		return packet.QuotaExceeded
	case errors.Is(err, core.ErrForbidden):
		return packet.NotAuthorized
	}
	return packet.UnspecifiedError
}
