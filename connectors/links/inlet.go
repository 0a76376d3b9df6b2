package links

import (
	"encoding/json"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	maxInlets       = 100_000
	maxOpeningBytes = 512 << 10
	// maxHeldBytes bounds the unconfirmed messages of all a connection's inlets. The
	// one that would pass it is halted, and its forwarder tries again.
	maxHeldBytes = 256 << 20
)

// Route says where a message goes, by setting the send's destination.
type Route func(*core.Send) error

// Inlet is the receiving end of a forwarder. It belongs to its peer's goroutine.
type Inlet struct {
	Name       string
	Parameters []byte
	Client     *core.Client
	// Producer is anonymous.
	Producer *core.Producer

	peer   *Peer
	number uint32
	route  Route
	ledger *ledger
	// count, unless nil, counts the messages that are safe.
	count *atomic.Int64
	// atLeastOnce keeps no receipts.
	atLeastOnce, started, ended bool

	// next is the sequence of the next message to arrive.
	next     uint64
	arrivals fifo.List[arrival]
	// landed counts the arrivals that have left the list. A send's tag counts from the same start.
	landed uint64
	// receipt is recordReceipt, bound once.
	receipt func(tag uint64) []store.Record
	// outgoing is here so that passing it to route costs no allocation.
	outgoing  core.Send
	large     largeArrival
	heldBytes int
	// chunkBytes counts the parts of large bodies that have arrived.
	chunkBytes uint64

	// told is what the forwarder knows.
	told      progress
	reporting bool
}

// opening is the content of an openItem.
type opening struct {
	Name        string `json:"name"`
	Parameters  []byte `json:"parameters,omitempty"`
	AtLeastOnce bool   `json:"atLeastOnce,omitempty"`
}

// progress is the content of a confirmItem.
type progress struct {
	// confirmed is the sequence below which every message is safe or refused.
	confirmed, chunkBytes uint64
	blocked               bool
}

// arrival is a message that awaits its confirmation.
type arrival struct {
	receipt
	bytes int
}

// largeArrival is the message whose body is arriving.
type largeArrival struct {
	arrival
	left     uint64
	envelope *envelope.Envelope
	upload   *core.Upload
	check    func(chunk []byte, last bool) error
	err      error
}

var arrivalPool fifo.Pool[arrival]

func (peer *Peer) openInlet(received item) error {
	var opened opening
	if len(received.content) > maxOpeningBytes || json.Unmarshal(received.content, &opened) != nil || peer.inlets[received.number] != nil {
		return errMalformed
	}
	inlet := &Inlet{
		Name: opened.Name, Parameters: opened.Parameters, Client: peer.client,
		peer: peer, number: received.number, atLeastOnce: opened.AtLeastOnce,
	}
	peer.inlets[inlet.number] = inlet
	peer.openInlets++
	if err := inlet.open(); err != nil {
		inlet.halt(err)
	}
	return nil
}

func (inlet *Inlet) open() (err error) {
	peer := inlet.peer
	switch {
	case peer.handler.Opened == nil:
		return fmt.Errorf("%w: this link takes no messages", core.ErrForbidden)
	case peer.openInlets > maxInlets:
		return fmt.Errorf("%w: a link may have %d forwarders", core.ErrLimit, maxInlets)
	}
	if inlet.Producer, err = peer.client.NewProducer(message.Destination{}, (*confirmations)(inlet)); err != nil {
		return err
	}
	inlet.Producer.Ordered, inlet.receipt = true, inlet.recordReceipt
	if inlet.route, err = peer.handler.Opened(inlet); err != nil {
		return err
	}
	identity := peer.Identity()
	user := identity.User
	if identity.Trusted {
		// A cluster's nodes may dial each other either way round.
		user = "\x00"
	}
	return peer.links.receipts.take(ledgerKey(user, peer.NodeID(), inlet.Name), inlet, identity.Trusted || peer.Manages())
}

// start tells the forwarder what has arrived before.
func (inlet *Inlet) start() {
	if inlet.ended {
		return
	}
	var marks []byte
	for one := range inlet.ledger.all {
		inlet.next = max(inlet.next, one.sequence+1)
		marks = appendMark(marks, one.mark)
	}
	inlet.started, inlet.told.confirmed = true, inlet.next
	inlet.peer.put(receiptsItem, inlet.number, appendNumbers(nil, inlet.next), marks)
}

func (inlet *Inlet) receive(received item) error {
	in := fields{rest: received.content}
	switch kind := received.kind; {
	case kind == closeItem:
		inlet.end()
	case !inlet.started:
		return errMalformed
	case kind == releaseItem:
		if deletions := inlet.ledger.release(in.number()); len(deletions) > 0 {
			inlet.Client.Write(deletions...)
		}
	case (kind == chunkItem) != (inlet.large.left > 0):
		return errMalformed
	case kind == chunkItem:
		return inlet.receiveChunk(received.content)
	default:
		return inlet.receiveMessage(&in, kind == largeItem)
	}
	return in.err()
}

func (inlet *Inlet) receiveMessage(in *fields, large bool) error {
	arrived := arrival{receipt: receipt{sequence: inlet.next, mark: core.Mark{Key: in.key()}}}
	bodyBytes := uint64(0)
	if large {
		bodyBytes = in.number()
	}
	if in.failed || inlet.heldBytes >= windowBytes || inlet.arrivals.Len() >= ringReceipts || bodyBytes > math.MaxInt64 {
		return errMalformed
	}
	if arrived.bytes = windowCost(len(in.rest), large); inlet.peer.heldBytes+arrived.bytes > maxHeldBytes {
		inlet.halt(fmt.Errorf("%w: %d bytes from this link wait for room already", core.ErrFull, maxHeldBytes))
		return nil
	}
	loaded, err := load(&inlet.peer.loader, in.rest, !large)
	if err == nil {
		arrived.mark.ID = loaded.ID
		// It was due at the source, whatever our clock says.
		loaded.DeliverAt = 0
	}
	if !large {
		inlet.send(arrived, loaded, nil, err)
		return nil
	}
	if limit := uint64(inlet.peer.links.broker.Config().MaxMessageSize); bodyBytes > limit {
		err = fmt.Errorf("%w: a message of %d bytes, and max-message-size is %d", core.ErrTooLarge, bodyBytes, limit)
	}
	if inlet.large = (largeArrival{arrival: arrived, left: bodyBytes, envelope: loaded, err: err}); err == nil {
		inlet.large.upload, inlet.large.check = inlet.Client.NewUpload(), bodyCheck(loaded)
	}
	return inlet.receiveChunk(nil)
}

func (inlet *Inlet) receiveChunk(chunk []byte) error {
	large := &inlet.large
	if uint64(len(chunk)) > large.left || inlet.chunkBytes-inlet.told.chunkBytes >= chunkWindowBytes && len(chunk) > 0 {
		return errMalformed
	}
	large.left -= uint64(len(chunk))
	inlet.chunkBytes += uint64(len(chunk))
	inlet.listReporting()
	if large.err == nil {
		large.upload.Write(chunk)
		large.err = large.check(chunk, large.left == 0)
	}
	if large.left == 0 {
		whole := *large
		*large = largeArrival{}
		inlet.send(whole.arrival, whole.envelope, whole.upload, whole.err)
	}
	return nil
}

// send passes a message to the core, unless it has been refused already.
func (inlet *Inlet) send(arrived arrival, loaded *envelope.Envelope, upload *core.Upload, err error) {
	send := &inlet.outgoing
	defer func() { *send = core.Send{} }()
	if err == nil {
		send.Envelope, send.Upload, send.Relayed, send.Tag = loaded, upload, true, inlet.landed+uint64(inlet.arrivals.Len())
		if loaded.Durable && !inlet.atLeastOnce {
			send.Receipt = inlet.receipt
		}
		err = inlet.route(send)
	}
	inlet.next++
	inlet.listReporting()
	if err != nil {
		if upload != nil {
			upload.Abort()
		}
		inlet.refuse(arrived.sequence, err)
		return
	}
	inlet.arrivals.Push(&arrivalPool, arrived)
	inlet.heldBytes += arrived.bytes
	inlet.peer.heldBytes += arrived.bytes
	inlet.Producer.Send(*send)
}

func (inlet *Inlet) recordReceipt(tag uint64) []store.Record {
	arrived := &inlet.arrivals.Items()[tag-inlet.landed]
	arrived.stored = true
	return inlet.ledger.records(arrived.receipt)
}

func (inlet *Inlet) refuse(sequence uint64, err error) {
	if core.Hopeless(err) {
		inlet.peer.put(refuseItem, inlet.number, appendError(appendNumbers(nil, sequence), err))
		return
	}
	inlet.tell(progress{confirmed: min(sequence, inlet.unconfirmed()), chunkBytes: inlet.told.chunkBytes})
	inlet.halt(err)
}

// confirmations is an inlet as its producer sees it.
type confirmations Inlet

func (events *confirmations) Confirmed(_ uint64, err error) {
	inlet := (*Inlet)(events)
	arrived := inlet.arrivals.Pop()
	inlet.landed++
	inlet.heldBytes -= arrived.bytes
	inlet.peer.heldBytes -= arrived.bytes
	if err == nil && !inlet.atLeastOnce {
		inlet.ledger.add(arrived.receipt)
	}
	if err == nil && inlet.count != nil {
		inlet.count.Add(1)
	}
	if inlet.ended {
		inlet.finishIfDrained()
	} else if inlet.listReporting(); err != nil {
		inlet.refuse(arrived.sequence, err)
	}
}

func (events *confirmations) Unblocked() { (*Inlet)(events).listReporting() }

func (inlet *Inlet) listReporting() {
	if !inlet.reporting {
		inlet.reporting = true
		inlet.peer.reporting = append(inlet.peer.reporting, inlet)
	}
}

// report tells the forwarders how far their inlets have come.
func (peer *Peer) report() {
	listed := peer.reporting
	peer.reporting = listed[:0]
	for _, inlet := range listed {
		if inlet.reporting = false; inlet.ended {
			continue
		}
		now := progress{confirmed: inlet.unconfirmed(), chunkBytes: inlet.chunkBytes, blocked: inlet.Producer.AwaitsRoom()}
		if now.chunkBytes != inlet.told.chunkBytes && peer.client.DiskBehind() {
			now.chunkBytes = inlet.told.chunkBytes
			inlet.listReporting()
		}
		inlet.tell(now)
	}
}

// unconfirmed is the first sequence whose fate is open.
func (inlet *Inlet) unconfirmed() uint64 {
	if inlet.arrivals.Len() > 0 {
		return inlet.arrivals.Items()[0].sequence
	}
	return inlet.next
}

func (inlet *Inlet) tell(now progress) {
	if now != inlet.told {
		inlet.told = now
		inlet.peer.put(confirmItem, inlet.number, appendNumbers(nil, now.confirmed, now.chunkBytes, flag(now.blocked)))
	}
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// halt ends the inlet, and tells the forwarder why. What it was not told of the
// messages before, it learns from their receipts when it starts again.
func (inlet *Inlet) halt(reason error) {
	if !inlet.ended {
		inlet.peer.put(haltItem, inlet.number, appendError(nil, reason))
		inlet.end()
	}
}

func (inlet *Inlet) end() {
	inlet.ended = true
	delete(inlet.peer.inlets, inlet.number)
	if inlet.large.upload != nil {
		inlet.large.upload.Abort()
	}
	if inlet.large = (largeArrival{}); inlet.Producer != nil {
		inlet.Producer.Withdraw()
	}
	inlet.finishIfDrained()
}

func (inlet *Inlet) finishIfDrained() {
	if inlet.arrivals.Len() > 0 {
		return
	}
	inlet.peer.openInlets--
	if inlet.Producer != nil {
		inlet.Producer.Close()
	}
	if inlet.ledger != nil {
		inlet.peer.links.receipts.leave(inlet)
	}
}
