package convert

import "github.com/trivium-mq/trivium/core/message"

// The AMQP message annotations of JMS that the broker and the TCP connector both use.
const (
	ReplyTypeAnnotation    = "x-opt-jms-reply-to"
	DeliveryTimeAnnotation = "x-opt-delivery-time"
)

// JMSKinds is indexed by the value of a destination's or a reply address's annotation.
var JMSKinds = []message.Kind{message.Queue, message.Topic, message.TemporaryQueue, message.TemporaryTopic}
