package links

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// windowBytes bounds a forwarder's unconfirmed messages, and chunkWindowBytes the
	// part of a large body that the receiver has yet to write.
	windowBytes      = 4 << 20
	chunkWindowBytes = 4 << 20
	// largeCostBytes is what a large body, which is on disk, counts toward the window.
	largeCostBytes = 512 << 10
	// syncReceipts is how many acks may await the sync that frees their places in the ring.
	syncReceipts = ringReceipts / 4

	firstPause = 20 * time.Millisecond
	maxPause   = 2 * time.Second
)

func windowCost(storedBytes int, large bool) int {
	if large {
		return storedBytes + largeCostBytes
	}
	return storedBytes
}

// Forward says what a forwarder does.
type Forward struct {
	// Name is the forwarder's for good: the receiver keeps its receipts under it.
	Name string
	// Queue is a plain name. Messages arrive once and only once if nobody else takes them from it.
	Queue, Filter string
	// Parameters are for the receiver's Handler.Opened.
	Parameters []byte
	// AtLeastOnce saves the receiver its receipts.
	AtLeastOnce bool
	// Count, unless nil, counts the messages that the receiver has made safe.
	Count *atomic.Int64

	// create has a queue that is missing auto-created.
	create bool
	// describe, unless nil, makes the Parameters of each attempt.
	describe func(core.Source) []byte
	// changed, unless nil, hears of each new Problem.
	changed func(problem string)
}

// Forwarder moves a queue's messages to a peer, in order, until it is closed or the
// peer ends. After a refusal it pauses and starts again.
type Forwarder struct {
	peer    *Peer
	options Forward
	problem atomic.Pointer[string]

	closed, inTurn, untidy bool
	pause                  time.Duration
	attempt
}

// attempt is what lasts from an openItem to a failure.
type attempt struct {
	// number is zero between attempts.
	number   uint32
	unclaim  func()
	source   core.Source
	consumer *core.Consumer
	// Of the sequence numbers, released <= synced <= syncing <= confirmed <= next. Below
	// synced the acks are on disk here, so that no receipt is needed any more.
	released, synced, syncing, confirmed, next uint64
	recovering                                 bool

	flights   fifo.List[flight]
	heldBytes int
	body      outgoingBody
	// chunkBytes counts the parts of large bodies that were sent, and writtenBytes those that the receiver has dealt with.
	chunkBytes, writtenBytes uint64
}

// flight is a message that awaits its confirmation.
type flight struct {
	ticket  core.Ticket
	bytes   int
	refused bool
}

var flightPool fifo.Pool[flight]

// Forward starts a forwarder.
func (peer *Peer) Forward(options Forward) *Forwarder {
	forwarder := &Forwarder{peer: peer, options: options}
	peer.client.Post(forwarder.open)
	return forwarder
}

// Close ends the forwarder soon. What is not confirmed goes back to the queue.
func (forwarder *Forwarder) Close() {
	forwarder.peer.client.Post(func() {
		forwarder.closed = true
		forwarder.stop(nil)
	})
}

// Problem says why nothing passes, or is empty.
func (forwarder *Forwarder) Problem() string {
	if problem := forwarder.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

func (forwarder *Forwarder) setProblem(problem string) {
	if problem != forwarder.Problem() {
		forwarder.problem.Store(new(problem))
		if forwarder.options.changed != nil {
			forwarder.options.changed(problem)
		}
	}
}

var errPredecessor = errors.New("the forwarder of an earlier connection has yet to end")

func (forwarder *Forwarder) open() {
	peer, options := forwarder.peer, &forwarder.options
	if forwarder.closed || peer.pipe.Err() != nil {
		return
	}
	source, err := forwarder.findSource()
	if err != nil {
		forwarder.fail(err)
		return
	}
	if options.describe != nil {
		options.Parameters = options.describe(source)
	}
	if forwarder.unclaim = peer.links.claim(strconv.Quote(peer.NodeID()) + options.Name); forwarder.unclaim == nil {
		forwarder.fail(errPredecessor)
		return
	}
	for forwarder.number == 0 || peer.forwarders[forwarder.number] != nil {
		peer.lastForwarder++
		forwarder.number = peer.lastForwarder
	}
	peer.forwarders[forwarder.number], forwarder.source = forwarder, source
	// Nothing in an opening can fail to encode.
	content, _ := json.Marshal(opening{Name: options.Name, Parameters: options.Parameters, AtLeastOnce: options.AtLeastOnce})
	peer.put(openItem, forwarder.number, content)
}

// stop ends the attempt.
func (forwarder *Forwarder) stop(reason error) {
	peer := forwarder.peer
	if reason != nil {
		forwarder.setProblem(reason.Error())
	}
	if forwarder.number == 0 {
		return
	}
	forwarder.dropBody()
	if forwarder.consumer != nil {
		forwarder.consumer.Close(false)
	}
	forwarder.flights.Truncate(0)
	forwarder.unclaim()
	peer.put(closeItem, forwarder.number)
	delete(peer.forwarders, forwarder.number)
	forwarder.attempt = attempt{}
}

func (forwarder *Forwarder) fail(reason error) {
	peer := forwarder.peer
	if reason.Error() != forwarder.Problem() && !errors.Is(reason, errPredecessor) {
		peer.links.log.Warn("Messages cannot be forwarded to another broker for now, and stay in their queue",
			"queue", forwarder.options.Queue, "peer", peer.Name(), "error", reason)
	}
	forwarder.stop(reason)
	forwarder.pause = min(max(2*forwarder.pause, firstPause), maxPause)
	time.AfterFunc(forwarder.pause, func() { peer.client.Post(forwarder.open) })
}

func (forwarder *Forwarder) receive(received item) error {
	in := fields{rest: received.content}
	switch kind := received.kind; {
	case kind == haltItem:
		forwarder.fail(fmt.Errorf("the other broker says: %w", in.failure()))
	case kind == receiptsItem && forwarder.consumer == nil && !forwarder.recovering:
		return forwarder.recover(&in)
	case kind == receiptsItem || forwarder.consumer == nil:
		return errMalformed
	case kind == refuseItem:
		index := in.number() - forwarder.confirmed
		if index >= uint64(forwarder.flights.Len()) {
			return errMalformed
		}
		refused := &forwarder.flights.Items()[index]
		refused.refused = true
		forwarder.dispose(refused.ticket, in.failure())
	default:
		return forwarder.confirm(progress{in.number(), in.number(), in.number() != 0})
	}
	return nil
}

// recover takes out of the queue what the receiver has receipts for, and only then starts to consume.
func (forwarder *Forwarder) recover(in *fields) error {
	peer, number, next := forwarder.peer, forwarder.number, in.number()
	var marks []core.Mark
	for len(in.rest) > 0 && len(marks) <= ringReceipts {
		if mark := in.mark(); mark.Key.Rank < store.Priorities {
			marks = append(marks, mark)
		}
	}
	if in.failed || len(marks) > ringReceipts {
		return errMalformed
	}
	// Receipts take messages out before there is a consumer to be refused, and the queue may be another by now.
	if err := peer.client.MayTake(forwarder.options.Queue); err != nil || len(marks) == 0 {
		forwarder.consume(next, err)
		return nil
	}
	forwarder.recovering = true
	peer.links.spawn(func() {
		broker := peer.links.broker
		err := broker.RemoveMarked(forwarder.options.Queue, marks)
		if err == nil {
			err = broker.Barrier()
		}
		peer.client.Post(func() {
			if forwarder.number == number {
				forwarder.consume(next, err)
			}
		})
	})
	return nil
}

func (forwarder *Forwarder) findSource() (core.Source, error) {
	options := &forwarder.options
	facts, found := forwarder.peer.links.broker.FindQueue(options.Queue)
	if !found {
		if !options.create {
			return core.Source{}, fmt.Errorf("%w: there is no queue %.200q", core.ErrNotFound, options.Queue)
		}
		// A bare name could stand for another queue of that address, where no receipt would be looked for.
		facts.Source = message.Destination{Name: options.Queue + "::" + options.Queue, Kind: message.Queue}
	}
	source := core.Source{From: facts.Source, Selector: options.Filter, Window: ringReceipts, WindowBytes: 2 * windowBytes, Link: true}
	return source, forwarder.peer.client.MayTake(options.Queue)
}

func (forwarder *Forwarder) consume(next uint64, err error) {
	peer := forwarder.peer
	if err == nil {
		forwarder.consumer, err = peer.client.NewConsumer(forwarder.source, (*deliveries)(forwarder))
	}
	if err != nil {
		forwarder.fail(err)
		return
	}
	forwarder.released, forwarder.synced, forwarder.syncing, forwarder.confirmed, forwarder.next = next, next, next, next, next
	peer.put(releaseItem, forwarder.number, appendNumbers(nil, next))
	// If the cause of a failure lasts, the first message will meet it, and the problem stands.
	if facts, _ := peer.links.broker.FindQueue(forwarder.options.Queue); facts.Messages == 0 {
		forwarder.setProblem("")
	}
}

func (forwarder *Forwarder) confirm(now progress) error {
	if now.confirmed-forwarder.confirmed > uint64(forwarder.flights.Len()) || now.chunkBytes > forwarder.chunkBytes {
		return errMalformed
	}
	accepted := int64(0)
	for ; forwarder.confirmed != now.confirmed; forwarder.confirmed++ {
		landed := forwarder.flights.Pop()
		if forwarder.heldBytes -= landed.bytes; !landed.refused {
			forwarder.consumer.Settle(landed.ticket, core.Accept)
			accepted++
		}
	}
	if count := forwarder.options.Count; count != nil {
		count.Add(accepted)
	}
	if now.blocked {
		forwarder.setProblem("the other broker has no room for more")
	} else if accepted > 0 {
		forwarder.pause = 0
		forwarder.setProblem("")
	}
	if forwarder.writtenBytes = now.chunkBytes; forwarder.confirmed-forwarder.syncing >= syncReceipts {
		forwarder.sync(false)
	}
	forwarder.listUntidy()
	forwarder.listReady()
	return nil
}

// dispose deals with a message that the receiver can never take.
func (forwarder *Forwarder) dispose(ticket core.Ticket, reason error) {
	if text := "another broker cannot take it: " + reason.Error(); errors.Is(reason, core.ErrTemporaryGone) {
		forwarder.consumer.Discard(ticket, text)
	} else {
		forwarder.consumer.Reject(ticket, text)
	}
}

// sync makes the acks so far safe, and may then release their receipts.
func (forwarder *Forwarder) sync(release bool) {
	number, reached := forwarder.number, forwarder.confirmed
	forwarder.syncing = reached
	forwarder.peer.client.Sync(func(err error) {
		switch {
		case forwarder.number != number:
		case err != nil:
			forwarder.fail(err)
		default:
			if forwarder.synced = reached; release {
				forwarder.released = reached
				forwarder.peer.put(releaseItem, number, appendNumbers(nil, reached))
			}
			forwarder.listReady()
		}
	})
}

func (forwarder *Forwarder) listUntidy() {
	peer := forwarder.peer
	if forwarder.untidy {
		return
	}
	forwarder.untidy = true
	if peer.untidy = append(peer.untidy, forwarder); len(peer.untidy) == 1 {
		peer.tidy = time.AfterFunc(tidyPeriod, func() { peer.client.Post(peer.releaseReceipts) })
	}
}

func (peer *Peer) releaseReceipts() {
	for _, forwarder := range peer.untidy {
		if forwarder.untidy = false; forwarder.released != forwarder.confirmed {
			forwarder.sync(true)
		}
	}
	peer.untidy = nil
}
