package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/chain"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	// maxRemembered is far above what the core lets a consumer hold. Only deliveries
	// that ack-timeout took back can add up to it, and those are the oldest.
	maxRemembered = 400_000
	maxSpare      = 4096
)

// unacked is a subscription's deliveries that await an ack, oldest first. They
// are found by message id, which is all that 1.0 and 1.1 name.
type unacked struct {
	inOrder   chain.List[openDelivery]
	count     int
	byMessage map[uint64]*openDelivery
	// spare entries are linked by twin.
	spare      *openDelivery
	spareCount int
}

type openDelivery struct {
	ticket    core.Ticket
	messageID uint64
	// number counts the connection's deliveries.
	number uint64
	link   chain.Link[openDelivery]
	// twin is a later delivery of the same message, as after an ack-timeout.
	twin *openDelivery
}

func (open *unacked) add(ticket core.Ticket, messageID, number uint64) {
	if open.count == maxRemembered {
		open.remove(open.inOrder.First())
	}
	entry := open.spare
	if entry == nil {
		entry = new(openDelivery)
	} else {
		open.spare = entry.twin
		open.spareCount--
	}
	*entry = openDelivery{ticket: ticket, messageID: messageID, number: number}
	open.inOrder.Append(&entry.link, entry)
	open.count++
	if open.byMessage == nil {
		open.byMessage = map[uint64]*openDelivery{}
	}
	earlier := open.byMessage[messageID]
	if earlier == nil {
		open.byMessage[messageID] = entry
		return
	}
	for earlier.twin != nil {
		earlier = earlier.twin
	}
	earlier.twin = entry
}

// find takes zero as the number of the message's oldest delivery.
func (open *unacked) find(messageID, number uint64) *openDelivery {
	entry := open.byMessage[messageID]
	for entry != nil && number != 0 && entry.number != number {
		entry = entry.twin
	}
	return entry
}

func (open *unacked) remove(entry *openDelivery) core.Ticket {
	switch earlier := open.byMessage[entry.messageID]; {
	case earlier != entry:
		for earlier.twin != entry {
			earlier = earlier.twin
		}
		earlier.twin = entry.twin
	case entry.twin != nil:
		open.byMessage[entry.messageID] = entry.twin
	default:
		delete(open.byMessage, entry.messageID)
	}
	open.inOrder.Remove(&entry.link)
	open.count--
	if open.spareCount < maxSpare {
		entry.twin, open.spare = open.spare, entry
		open.spareCount++
	}
	return entry.ticket
}

// ackID is an ack header, "message-subscription-delivery", or a message id alone.
type ackID struct {
	message, subscription, delivery uint64
}

func (id ackID) append(output []byte) []byte {
	output = append(strconv.AppendUint(output, id.message, 10), '-')
	output = append(strconv.AppendUint(output, id.subscription, 10), '-')
	return strconv.AppendUint(output, id.delivery, 10)
}

func parseAckID(text []byte) (id ackID, valid bool) {
	for index, part := range [...]*uint64{&id.message, &id.subscription, &id.delivery} {
		digits, rest, more := bytes.Cut(text, []byte{'-'})
		var err error
		if *part, err = strconv.ParseUint(string(digits), 10, 64); err != nil {
			break
		}
		if text = rest; !more {
			return id, index != 1
		}
	}
	return id, false
}

// acknowledge takes the headers of any version from any client. An ack that
// comes late or twice is harmless, since a client cannot always know.
func (session *session) acknowledge(request *frame.Frame, outcome core.Outcome) error {
	text := request.Get("id", "message-id")
	if session.version() != frame.V12 {
		text = request.Get("message-id", "id")
	}
	if text == nil {
		return errors.New("ACK and NACK need an id header in STOMP 1.2, and a message-id header before it")
	}
	id, valid := parseAckID(text)
	if !valid || session.deliveries == 0 || id.message > session.highestMessage || id.delivery > session.deliveries {
		return fmt.Errorf("no message %.60q was delivered on this connection", text)
	}
	transaction, err := session.transaction(request.Get("transaction"))
	if err != nil {
		return err
	}
	owner, acked := session.findDelivery(id, request)
	for done := acked == nil; !done; {
		entry := acked
		if owner.mode == cumulativeAck {
			entry = owner.unacked.inOrder.First()
		}
		done = entry == acked
		if ticket := owner.unacked.remove(entry); transaction != nil {
			transaction.Settle(owner.consumer, ticket, outcome)
		} else {
			owner.consumer.Settle(ticket, outcome)
		}
	}
	return nil
}

// findDelivery takes a message id that several subscriptions await to mean the oldest delivery.
func (session *session) findDelivery(id ackID, request *frame.Frame) (owner *subscription, found *openDelivery) {
	if id.subscription != 0 {
		owner = session.numbered[id.subscription]
	} else if named := request.Get("subscription"); len(named) > 0 {
		owner = session.subscriptions[string(named)]
	} else {
		for _, candidate := range session.numbered {
			if entry := candidate.unacked.find(id.message, 0); entry != nil && (found == nil || entry.number < found.number) {
				owner, found = candidate, entry
			}
		}
		return owner, found
	}
	if owner == nil {
		return nil, nil
	}
	return owner, owner.unacked.find(id.message, id.delivery)
}
