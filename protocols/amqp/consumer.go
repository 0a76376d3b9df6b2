package amqp

import (
	"errors"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// detachAtEndProperty asks that a browser be detached after the last message. It
// serves clients that cannot drain, such as go-amqp.
const detachAtEndProperty = "trivium:detach-at-end"

// endIfRefusedProperty asks that a refused unsubscribe end the link's session. It
// serves clients that ignore the error in the answer to their detach, such as go-amqp.
const endIfRefusedProperty = "trivium:end-if-refused"

// consumer is a link on which the client receives messages.
type consumer struct {
	*link
	core *core.Consumer

	presettled, browses, detachAtEnd, endIfRefused bool
	// typed marks a source that states its kind, as every one from JMS does.
	typed           bool
	maxMessageBytes uint64
	defaultOutcome  wire.State
	// subscription is the durable one that a closing detach deletes.
	subscription string
	// recovered marks a link that found its subscription by name.
	recovered bool

	answered, inTurn, draining bool
	current                    current
	// provisional holds the outcomes that wait, unsettled, for their transaction.
	provisional map[engine.Sent]provisional
}

func (link *link) startConsumer(request *wire.Attach) error {
	consumer := &consumer{
		link: link, presettled: request.SendMode == wire.SendSettled, maxMessageBytes: request.MaxMessageBytes,
		recovered: request.Source == nil, endIfRefused: request.Properties.Get(endIfRefusedProperty) == true,
	}
	find := link.source
	if consumer.recovered {
		find = link.recoverSource
	}
	source, err := find(request)
	if err != nil {
		return err
	}
	source.ManualCredit, source.Presettled = true, consumer.presettled
	if source, err = consumer.open(source); err != nil {
		return err
	}
	link.transport.Handler = consumer

	terminus := request.Source
	subscribes := consumer.core.Kind() == message.Topic && !namesQueue(source.From)
	consumer.typed = statedKind(terminus) != message.Any
	consumer.browses = source.Browse && !subscribes
	consumer.detachAtEnd = consumer.browses && request.Properties.Get(detachAtEndProperty) == true
	consumer.presettled = consumer.presettled || (consumer.browses && request.SendMode == wire.SendMixed)
	if terminus.DefaultOutcome.Outcome == 0 || terminus.DefaultOutcome.Transaction != nil {
		terminus.DefaultOutcome = wire.State{Outcome: wire.Modified, Failed: true}
	}
	consumer.defaultOutcome = terminus.DefaultOutcome
	if !subscribes {
		terminus.Filters = slices.DeleteFunc(terminus.Filters, isNoLocal)
	}
	if subscribes && source.Lifetime == core.Durable {
		consumer.subscription = source.Subscription
	}
	// In a cluster, a sync also waits until the other nodes know of the consumer.
	if consumer.subscription == "" && link.connection.protocol.broker.Cluster() == nil {
		consumer.answer(request, nil)
		return nil
	}
	link.connection.client.Sync(func(err error) { consumer.answer(request, err) })
	return nil
}

// open starts the core's consumer, and returns the source that it has. On a bare
// name, durability means a subscription only for a topic, and a copy a browser only
// for a queue, so the core is first left to say which the name is.
func (consumer *consumer) open(source core.Source) (_ core.Source, err error) {
	client := consumer.connection.client
	if source.From.Kind == message.Any && !namesQueue(source.From) && (source.Subscription != "" || source.Browse) {
		plain := source
		plain.Subscription, plain.Lifetime = "", core.Volatile
		if consumer.core, err = client.NewConsumer(plain, consumer); err != nil || consumer.core.Kind() == message.Queue {
			return plain, err
		}
		consumer.core.Close(false)
		source.From.Kind, source.Browse = message.Topic, false
	}
	consumer.core, err = client.NewConsumer(source, consumer)
	return source, err
}

func (consumer *consumer) answer(request *wire.Attach, err error) {
	if err != nil {
		consumer.transport.Detach(true, refusal(err))
		return
	}
	consumer.transport.Attach(answer(request))
	consumer.answered = true
	consumer.Flowed()
}

func (consumer *consumer) Flowed() {
	if !consumer.answered || consumer.transport.Ended() {
		return
	}
	credit := consumer.transport.Credit()
	switch waits := consumer.current.taken && !consumer.transport.MidDelivery(); {
	case waits && credit > 0:
		credit--
	case waits && !consumer.browses:
		// Its credit was withdrawn, and another consumer may have some.
		consumer.core.Settle(consumer.current.delivery.Ticket, core.Release)
		consumer.dropCurrent()
	}
	consumer.core.SetCredit(credit)
	if consumer.transport.Draining() || (consumer.detachAtEnd && credit > 0) {
		consumer.draining = true
		consumer.core.Drain()
	}
	consumer.Ready()
}

// drained follows the core's end of a drain, which leaves it without credit.
func (consumer *consumer) drained() {
	consumer.draining = false
	switch transport := consumer.transport; {
	case transport.Draining():
		transport.FinishDrain()
	case !consumer.detachAtEnd:
		consumer.Flowed() // The client has called the drain off.
	case transport.Credit() > 0:
		transport.Detach(true, nil)
	}
}

func (consumer *consumer) Ended(err error) {
	failure := refusal(err)
	if errors.Is(err, core.ErrNotFound) {
		failure.Condition = wire.ResourceDeleted
	}
	consumer.transport.Detach(true, failure)
}

func (consumer *consumer) Detached(ending engine.Ending) {
	client := consumer.connection.client
	consumer.dropCurrent()
	consumer.provisional = nil // Their transactions keep them.
	consumer.core.Close(consumer.connection.lost(ending))
	if consumer.subscription == "" || !ending.ByPeer || !ending.Closed {
		consumer.link.Detached(ending)
		return
	}
	// One of several consumers merely leaves, but an unsubscribe must hear why not.
	var failure *wire.Error
	if err := client.DeleteQueue(consumer.subscription); consumer.recovered || errors.Is(err, core.ErrForbidden) {
		failure = refusal(err)
	}
	client.Sync(func(err error) {
		if err != nil {
			failure = refusal(err)
		}
		if failure != nil && consumer.endIfRefused {
			consumer.transport.Session().End(failure)
		} else {
			consumer.transport.Detach(true, failure)
		}
	})
	consumer.release()
}
