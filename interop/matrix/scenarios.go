package matrix

import "github.com/trivium-mq/trivium/interop/drivers"

// Scenario is an exchange that every sender tries with every receiver.
type Scenario struct {
	Name    string
	Summary string

	senderNeeds, receiverNeeds []feature
	run                        func(*cell)
	// afterRestart, if set, goes on once the broker has been restarted.
	afterRestart func(*cell)
}

// Scenarios is every scenario, in the order of the report.
var Scenarios = []Scenario{
	{Name: "text", Summary: "A text body arrives unchanged.", run: textBody},
	{Name: "binary", Summary: "All 256 byte values arrive unchanged.", run: binaryBody},
	{Name: "empty", Summary: "Empty text and empty bytes arrive.", run: emptyBody},
	{Name: "non-ascii", Summary: "A body and an address beyond ASCII arrive unchanged.", run: nonASCII},
	{Name: "body-type", Summary: "Text arrives as text and bytes as bytes, empty or not.", run: bodyType, receiverNeeds: []feature{textMark}},
	{Name: "large", Summary: "A body of over 1 MiB arrives whole, before the small one behind it.", run: largeBody},
	{Name: "order", Summary: "100 messages arrive in order.", run: order},
	{Name: "wildcard", Summary: "A wildcard subscription gets the topics that match, and no others.", run: wildcard},

	{Name: "durable", Summary: "A durable message arrives as durable, and a non-durable one does not.", run: durableField},
	field("content-type", "The content type arrives.", contentTypeField),
	field("reply-address", "The reply address arrives in the receiver's own spelling.", replyAddressField),
	field("correlation", "A text correlation reads the same.", correlationField),
	field("group", "The group and its sequence number arrive.", groupField),
	field("expiry", "The expiry arrives, and a message without one has none.", expiryField),
	field("priority", "Priorities 0 and 9 arrive, and the default is 4.", priorityField),
	field("subject", "The subject, which is JMSType, arrives.", subjectField),
	field("message-id", "The sender's message id arrives.", identifierField),
	field("created", "The sender's timestamp arrives.", createdField),
	field("scheduled", "A scheduled message waits for its time, and still states it.", scheduledField),
	field("properties", "Text, numbers and booleans arrive, with their types where both sides have them.", propertiesField),

	field("request-reply", "A reply to the address and correlation as received reaches the requester.", requestReply),
	field("binary-correlation", "The same with a correlation that is not text.", binaryCorrelation),
	field("numeric-correlation", "The same with an AMQP ulong, or its text form.", numericCorrelation),
	field("reply-topic", "The same with the request on a queue and the reply on a topic.", replyTopic),
	{
		Name: "temporary-queue", Summary: "The same with a temporary reply queue.", run: temporaryQueue,
		senderNeeds: []feature{temporaryQueues}, receiverNeeds: []feature{fields},
	},

	{
		Name: "groups", Summary: "Each group stays with one of two consumers, in order, and moves when that one leaves.", run: groups,
		senderNeeds: []feature{fields},
	},
	{
		Name: "selector", Summary: "A consumer gets only what its selector matches, and the rest stays in the queue.", run: selector,
		senderNeeds: []feature{fields}, receiverNeeds: []feature{selectors},
	},
	{Name: "redelivery", Summary: "A message comes again if its consumer leaves without acking it, and not after an ack.", run: redelivery},
	{
		Name: "refusal", Summary: "A refused message comes again, marked as redelivered.", run: refused,
		receiverNeeds: []feature{refusal},
	},
	{
		Name: "restart", Summary: "A durable subscription and its messages survive a restart of the broker.",
		run: beforeRestart, afterRestart: afterRestart,
	},
}

// field makes a scenario in which both sides need more of a message than its body.
func field(name, summary string, run func(*cell)) Scenario {
	return Scenario{Name: name, Summary: summary, run: run, senderNeeds: []feature{fields}, receiverNeeds: []feature{fields}}
}

// inexpressible returns the reason why the pair cannot try the scenario, if there is one.
func (scenario Scenario) inexpressible(sender, receiver Client) string {
	for _, needed := range scenario.senderNeeds {
		if reason := sender.protocol.lacks[needed]; reason != "" {
			return reason
		}
	}
	for _, needed := range scenario.receiverNeeds {
		if reason := receiver.protocol.lacks[needed]; reason != "" {
			return reason
		}
	}
	return ""
}

// text returns a text message. It is durable so that every protocol confirms it.
func text(body string) drivers.Message {
	return drivers.Message{Body: []byte(body), Text: new(true), Durable: true}
}

func texts(bodies ...string) (messages []drivers.Message) {
	for _, body := range bodies {
		messages = append(messages, text(body))
	}
	return messages
}

func binary(body []byte) drivers.Message { return drivers.Message{Body: body, Durable: true} }

// channel returns a function that passes a message from the sender to the
// receiver over the topic, checks its body and returns it as it arrived.
func (cell *cell) channel(topic place) func(drivers.Message) drivers.Message {
	receiver := cell.connect(cell.receiver).subscribe(topic)
	sender := cell.connect(cell.sender)
	return func(message drivers.Message) drivers.Message {
		sender.send(topic, message)
		return receiver.expect(string(message.Body)).Message
	}
}

// pass sends one message over a topic of its own.
func (cell *cell) pass(message drivers.Message) drivers.Message {
	return cell.channel(cell.topic("news"))(message)
}
