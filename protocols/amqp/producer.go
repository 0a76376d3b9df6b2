package amqp

import (
	"cmp"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// producer is a link on which the client sends messages.
type producer struct {
	*link
	core *core.Producer
	// anonymous links route each message by its own address, or else as kind.
	anonymous    bool
	kind         message.Kind
	settleSecond bool
	// dynamic is the node that the link has made, if any.
	dynamic message.Destination

	partial partial

	unconfirmed, heldBytes int
	// transactions has one entry for each unconfirmed send that is in one.
	transactions []*transaction

	// window is how many sends may be allowed or unconfirmed at once.
	window                  int
	recentSends, recentSize int
	answered, inReview      bool
}

// A send's tag is its delivery id, these flags, and above them the bytes that it holds.
const (
	tagSettled       = 1 << 32
	tagTransactional = 1 << 33
	tagBytesShift    = 34
	tagMaxBytes      = 1<<(64-tagBytesShift) - 1
)

func (link *link) startProducer(request *wire.Attach) error {
	to, err := link.destination(request.Target, request.Target.Address)
	if err != nil {
		return err
	}
	producer := &producer{link: link, anonymous: to.Name == "", kind: to.Kind, settleSecond: request.SettleSecond, window: firstCredit}
	if request.Target.Dynamic {
		// JMS makes a temporary destination with such a link and never sends on it,
		// so the permission to send is asked of each message instead.
		producer.dynamic, to = to, message.Destination{}
	}
	if producer.core, err = link.connection.client.NewProducer(to, producer); err != nil {
		return err
	}
	link.transport.Handler = producer
	reply := answer(request)
	reply.MaxMessageBytes = uint64(max(link.connection.options.MaxMessageBytes, 0))
	attach := func(error) {
		if producer.answered = !link.transport.Ended(); producer.answered {
			link.transport.Attach(reply)
			producer.topUp()
		}
	}
	if producer.dynamic.Name != "" && link.connection.protocol.broker.Cluster() != nil {
		// The other nodes must know of it before a request names it.
		link.connection.client.Sync(attach)
	} else {
		attach(nil)
	}
	return nil
}

// send hands over a whole message, whose body is either in memory or in upload.
func (producer *producer) send(part *engine.Part, head, body []byte, arrival *arrival, upload *core.Upload) *wire.Error {
	connection := producer.connection
	size := min(len(head)+len(body), tagMaxBytes)
	send := core.Send{To: producer.dynamic, Tag: uint64(part.DeliveryID) | uint64(size)<<tagBytesShift, Upload: upload, DuplicateID: arrival.duplicateID()}
	if part.Settled {
		send.Tag |= tagSettled
	}
	if producer.anonymous {
		if len(arrival.fields.to) == 0 {
			return wire.Errorf(wire.InvalidField, `a message on a link without an address needs the property "to"`)
		}
		send.To = connection.withoutPrefix(connection.names.text(arrival.fields.to), cmp.Or(arrival.kind, producer.kind))
	}
	if transaction := producer.partial.transaction; transaction != nil {
		if transaction.discharged {
			return errUnknownTransaction
		}
		send.Tag |= tagTransactional
		send.Transaction = transaction.core
		producer.transactions = append(producer.transactions, transaction)
	}
	send.Envelope = arrival.envelope(head, body, &connection.names, connection.now)
	producer.unconfirmed++
	producer.heldBytes += size
	connection.heldBytes += size
	producer.recentSends++
	if producer.recentSize += size; upload != nil {
		producer.recentSize += uploadBytes
	}
	producer.core.Send(send)
	return nil
}

func (producer *producer) Confirmed(tag uint64, err error) {
	size := int(tag >> tagBytesShift)
	producer.unconfirmed--
	producer.heldBytes -= size
	producer.connection.heldBytes -= size
	var transaction *transaction
	if tag&tagTransactional != 0 {
		transaction, producer.transactions[0] = producer.transactions[0], nil
		producer.transactions = producer.transactions[1:]
	}
	producer.conclude(uint32(tag), tag&tagSettled != 0, transaction, refusal(err))
	producer.review()
}

// conclude tells the client how a delivery ended. If the client settled it, only a
// detach can tell of a failure.
func (producer *producer) conclude(deliveryID uint32, settled bool, transaction *transaction, failure *wire.Error) {
	state := wire.State{Outcome: wire.Accepted}
	if failure != nil {
		state = wire.State{Outcome: wire.Rejected, Error: failure}
	}
	if transaction != nil {
		state.Transaction = transaction.id
		transaction.fail(failure)
	}
	switch {
	case !settled:
		producer.transport.Dispose(deliveryID, !producer.settleSecond, &state)
	case failure != nil:
		producer.transport.Detach(true, failure)
	}
}

func (producer *producer) Unblocked() { producer.review() }

func (producer *producer) Flowed() { producer.review() }

// review has the credit looked at when the pass ends, by which time the core knows
// whether the address is full.
func (producer *producer) review() {
	if !producer.inReview {
		producer.inReview = true
		producer.connection.reviews = append(producer.connection.reviews, producer)
	}
}

func (connection *connection) reviewCredit() {
	for _, producer := range connection.reviews {
		producer.inReview = false
		producer.topUp()
	}
	clear(connection.reviews)
	connection.reviews = connection.reviews[:0]
}

func (producer *producer) topUp() {
	if producer.recentSends >= minCredit {
		average := max(producer.recentSize/producer.recentSends, 1)
		producer.window = min(max(creditBytes/average, minCredit), maxCredit)
		producer.recentSends, producer.recentSize = 0, 0
	}
	allowed := producer.window - producer.unconfirmed
	if producer.answered && allowed > 0 && int(producer.transport.Credit()) <= allowed/2 && !producer.transport.Ended() && !producer.core.Blocked() {
		producer.transport.Grant(uint32(allowed), false)
	}
}

func (producer *producer) Detached(ending engine.Ending) {
	connection := producer.connection
	if !ending.ByPeer && ending.Closed {
		connection.log().Warn("Detached an AMQP producer", "error", ending.Error, "link", producer.claim.key.name)
	}
	if transaction := producer.partial.transaction; transaction != nil {
		transaction.fail(cmp.Or(ending.Error, wire.Errorf(wire.IllegalState, "a link ended in the middle of a message")))
	}
	producer.resetPartial()
	producer.core.Close()
	connection.heldBytes -= producer.heldBytes
	connection.abandonedBytes += producer.heldBytes
	producer.link.Detached(ending)
}
