package stomp

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	maxKeptHeadBytes = 8 << 10

	// A send's tag is the number of the next answer, above this bit.
	receiptTag = 1
	tagBits    = 1
)

// sending is a connection's way in. It has one producer for all destinations, so
// that its sends are confirmed in their order.
type sending struct {
	producer         *core.Producer
	sends, confirmed uint64
	head             []byte
	// upload is the large body that is arriving. uploadText spares reading it back
	// from the disk before it can go out as a JMS TextMessage.
	upload     *core.Upload
	uploadText convert.TextCheck
}

// sendHeaders holds the first header of each role, or nil.
type sendHeaders struct {
	values      [roleCount][]byte
	duplicateID []byte
}

func (session *session) send(request *frame.Frame) error {
	body := request.Body
	if request.Large {
		first := session.upload == nil
		if first {
			session.upload, session.uploadText = session.client.NewUpload(), convert.TextCheck{}
		}
		session.upload.Write(body)
		session.uploadText.Add(body)
		// The first piece goes on, so that bad headers are refused before the rest is stored.
		if request.More && !first {
			return nil
		}
		body = nil
	}
	var headers sendHeaders
	head, err := session.buildHead(request, &headers)
	if err != nil {
		return err
	}
	to, err := session.resolve(headers.values[destinationHeader], headers.values[destinationTypeHeader])
	if err != nil {
		return err
	}
	send := core.Send{
		Envelope: envelope.New(Codec, head, body), To: to.Destination, Tag: session.nextAnswer() << tagBits,
		DuplicateID: string(headers.duplicateID), Upload: session.upload,
	}
	if err := session.fillEnvelope(send.Envelope, &headers); err != nil {
		return err
	}
	if send.Transaction, err = session.transaction(headers.values[transactionHeader]); err != nil || request.More {
		return err
	}
	session.sends++
	if receipt := headers.values[receiptHeader]; receipt != nil {
		send.Tag |= receiptTag
		session.owe(answer{afterSends: session.sends}, receipt)
	}
	session.upload = nil
	session.producer.Send(send)
	return nil
}

// buildHead returns memory that the next send uses again.
func (session *session) buildHead(request *frame.Frame, headers *sendHeaders) ([]byte, error) {
	head := session.head[:0]
	head = append(head, headVersion, 0)
	for _, header := range request.Headers {
		role := roleOf(header.Name)
		if role == userHeader {
			if headers.duplicateID == nil && string(header.Name) == envelope.DuplicateIDProperty {
				headers.duplicateID = header.Value
			}
			if mimics(header.Name) {
				head = append(head, propertyPrefix...)
			}
			head = frame.AppendHeader(head, frame.V12, header.Name, header.Value)
		} else if headers.values[role] == nil {
			headers.values[role] = header.Value
			if role >= contentTypeHeader && role != replyToHeader {
				head = frame.AppendHeader(head, frame.V12, header.Name, header.Value)
			}
		}
	}
	if replyTo := unpadded(headers.values[replyToHeader]); len(replyTo) > 0 {
		var err error
		if head, err = session.appendReplyTo(head, replyTo); err != nil {
			return nil, err
		}
	}
	if session.meansText(headers) && (!request.Large || session.uploadText.Valid()) {
		head[flagsOffset] |= textFlag
	}
	if headers.values[lengthHeader] != nil && session.transport.Options().ContentLengthDecides {
		head[flagsOffset] |= bytesFlag
	}
	if headers.values[createdHeader] != nil {
		head[flagsOffset] |= createdFlag
	}
	if cap(head) <= maxKeptHeadBytes {
		session.head = head
	}
	return head, nil
}

func (session *session) meansText(headers *sendHeaders) bool {
	if contentType := headers.values[contentTypeHeader]; len(contentType) > 0 && !session.transport.Options().ContentLengthDecides {
		return convert.Textual(session.intern(contentType))
	}
	return headers.values[lengthHeader] == nil
}

// appendReplyTo rewrites a name that only this connection or this acceptor knows.
func (session *session) appendReplyTo(head, replyTo []byte) ([]byte, error) {
	if start := session.prefixOf(replyTo); !start.private && start == builtInPrefix(replyTo) {
		return frame.AppendHeader(head, frame.V12, "reply-to", replyTo), nil
	}
	to, err := session.resolve(replyTo, nil)
	if err == nil && to.own != nil && to.own.subscriptions == 0 {
		err = session.subscribeToReplies(to)
	}
	head = append(append(head, "reply-to:"...), prefixes[to.Kind].text...)
	return append(frame.AppendValue(head, frame.V12, to.Name), '\n'), err
}

func (session *session) fillEnvelope(into *envelope.Envelope, headers *sendHeaders) (err error) {
	number := func(wanted role, name string, absent int64) int64 {
		digits := headers.values[wanted]
		if len(digits) == 0 {
			return absent
		}
		value, valid := parseNumber(digits)
		if !valid || wanted == groupSequenceHeader && (value < math.MinInt32 || value > math.MaxInt32) {
			err = fmt.Errorf("%s %.40q is not a whole number, or is too large", name, digits)
		}
		return value
	}
	moment := func(milliseconds int64) int64 { return min(max(milliseconds, 0), convert.MaxUnixMilliseconds) }

	into.Durable = isTrue(headers.values[persistentHeader])
	into.Priority = uint8(min(max(number(priorityHeader, convert.PriorityName, message.DefaultPriority), 0), 9))
	into.ExpiresAt = moment(number(expiresHeader, "expires", 0))
	into.DeliverAt = moment(number(deliverAtHeader, convert.DeliverAtName, 0))
	if delay := moment(number(delayHeader, convert.DelayName, 0)); delay != 0 && into.DeliverAt == 0 {
		into.DeliverAt = moment(time.Now().UnixMilli() + delay)
	}
	into.ClosesGroup = number(groupSequenceHeader, convert.GroupSequenceName, 0) == -1
	if group := headers.values[groupHeader]; len(group) > 0 {
		into.Group = session.intern(group)
	} else if group := headers.values[groupAliasHeader]; len(group) > 0 {
		into.Group = session.intern(group)
	}
	return err
}

// Confirmed is a part of core.ProducerHandler.
func (session *session) Confirmed(tag uint64, err error) {
	session.confirmed++
	hasReceipt := tag&receiptTag != 0
	// An ERROR for a late reply would let any requester that gives up disconnect its responder.
	if err != nil && (hasReceipt || !errors.Is(err, core.ErrTemporaryGone)) {
		session.refuseEarlier(err, tag>>tagBits, hasReceipt)
	}
}

// Unblocked is a part of core.ProducerHandler. STOMP has no credit to give.
func (*session) Unblocked() {}
