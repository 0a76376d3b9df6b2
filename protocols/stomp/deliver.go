package stomp

import (
	"bytes"
	"strconv"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	// messagesPerTurn keeps a busy subscription from starving the connection's others.
	messagesPerTurn = 64
	// noLength leaves content-length out.
	noLength = -1
)

// delivering is a connection's way out.
type delivering struct {
	ready queue[*subscription]
	// deliveries and highestMessage tell an ack that is late from one that is wrong.
	deliveries, highestMessage uint64
	// download is the large message that has the connection to itself, if any.
	download *download
}

// deliver writes messages while there is room. It reports whether it did anything
// that the core or a waiting answer should now follow up.
func (session *session) deliver() (progressed bool) {
	if session.state == closed {
		return false
	}
	if session.download != nil {
		return session.continueDownload()
	}
	for range len(session.ready.items()) {
		if session.download != nil || !session.transport.Writable() {
			break
		}
		next := session.ready.items()[0]
		session.ready.drop(1)
		if next.consumer == nil {
			continue
		}
		if next.afterSync > session.syncsComplete {
			session.ready.push(next)
			continue
		}
		wrote, exhausted := session.takeTurn(next)
		progressed = progressed || wrote
		if exhausted {
			next.scheduled = false
		} else if next.consumer != nil {
			session.ready.push(next)
		}
	}
	return progressed
}

func (session *session) takeTurn(to *subscription) (wrote, exhausted bool) {
	output := session.transport.Output()
	for range messagesPerTurn {
		delivery, found := to.consumer.Next()
		if !found {
			if to.browses && to.consumer.Drained() {
				session.writeEndOfBrowse(to)
			}
			return wrote, true
		}
		wrote = true
		if delivery.Envelope.Large != nil {
			session.download = &download{to: to, delivery: delivery, source: session.client.Download(delivery.Envelope, Codec)}
			break
		}
		head, body := delivery.Envelope.As(Codec)
		*output = session.appendMessageHead(*output, to, delivery, head, session.contentLength(head, body))
		*output = append(append(*output, body...), 0)
		to.written(delivery)
		if !session.transport.Writable() {
			break
		}
	}
	return wrote, false
}

// contentLength follows Artemis, whose 1.0 clients tell text by the lack of it.
func (session *session) contentLength(head, body []byte) int64 {
	tells := session.version() == frame.V10 || session.transport.Options().ContentLengthDecides
	if head[flagsOffset]&textFlag != 0 && (len(body) == 0 || tells && bytes.IndexByte(body, 0) < 0) {
		return noLength
	}
	return int64(len(body))
}

func (subscription *subscription) written(delivery core.Delivery) {
	if subscription.mode == autoAck && !subscription.browses {
		subscription.consumer.Settle(delivery.Ticket, core.Accept)
	}
}

// appendMessageHead starts a MESSAGE, which from then on may be acked. The broker's
// headers go first, because the first of a name is the one that counts.
func (session *session) appendMessageHead(output []byte, to *subscription, delivery core.Delivery, head []byte, bodyBytes int64) []byte {
	sent, version := delivery.Envelope, session.version()
	session.deliveries++
	session.highestMessage = max(session.highestMessage, sent.ID)

	output = append(output, to.opening...)
	if to.namesAddress {
		output = frame.AppendValue(output, version, sent.Address)
	}
	output = strconv.AppendUint(append(output, "\nmessage-id:"...), sent.ID, 10)
	if to.mode != autoAck {
		if !to.browses {
			to.unacked.add(delivery.Ticket, sent.ID, session.deliveries)
		}
		if version == frame.V12 {
			output = ackID{sent.ID, to.number, session.deliveries}.append(append(output, "\nack:"...))
		}
	}
	output = strconv.AppendBool(append(output, "\nredelivered:"...), delivery.Redelivered || delivery.Attempts > 0)
	output = strconv.AppendBool(append(output, "\npersistent:"...), sent.Durable)
	output = append(append(output, "\npriority:"...), '0'+sent.Priority)
	output = appendNumber(output, "\nexpires:", sent.ExpiresAt)
	if bodyBytes != noLength {
		output = appendNumber(output, "content-length:", bodyBytes)
	}
	if head[flagsOffset]&createdFlag == 0 {
		output = appendNumber(output, convert.CreatedName+":", sent.ArrivedAt)
	}
	if delivery.Attempts > 0 {
		output = appendNumber(output, "JMSXDeliveryCount:", int64(delivery.Attempts)+1)
	}
	if sent.DeliverAt != 0 {
		output = appendNumber(output, convert.DeliverAtName+":", sent.DeliverAt)
	}
	if sent.Group != "" {
		output = frame.AppendHeader(output, version, convert.GroupName, clean(sent.Group))
	}
	if to.browses && bytes.Contains(head, []byte("browser")) {
		// The sender's own header of that name must not end the browse.
		output = append(output, "browser:more\n"...)
	}
	lines := head[linesOffset:]
	if session.transport.Options().PlainNames {
		lines = session.respellReplyTo(lines)
	}
	return append(frame.AppendLines(output, version, lines), '\n')
}

// writeEndOfBrowse writes the empty message with which ActiveMQ Classic ends a
// browse. It can be acked like any other, to no effect.
func (session *session) writeEndOfBrowse(to *subscription) {
	session.deliveries++
	output := session.transport.Output()
	*output = append(*output, to.opening...)
	if to.namesAddress {
		*output = frame.AppendValue(*output, session.version(), to.consumer.Queue())
	}
	if to.mode != autoAck && session.version() == frame.V12 {
		*output = append(*output, "\nack:0"...)
	}
	*output = append(*output, "\nmessage-id:0\nbrowser:end\n\n\x00"...)
}
