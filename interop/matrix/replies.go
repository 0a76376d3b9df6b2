package matrix

import "github.com/trivium-mq/trivium/interop/drivers"

// The sender is the requester. Requests and replies go to different kinds of destination,
// so a responder that guesses the kind of the reply address from the request's fails.

func requestReply(cell *cell) { cell.askWithNamedReplies("request 17") }

func binaryCorrelation(cell *cell) {
	cell.askWithNamedReplies(drivers.BinaryCorrelation([]byte{0x00, 0xFF, '\n', ':', 0x80, 'a'}))
}

func numericCorrelation(cell *cell) { cell.askWithNamedReplies("ID:AMQP_ULONG:7") }

func replyTopic(cell *cell) {
	replies := cell.topic("replies")
	cell.ask(cell.connect(cell.sender).subscribe(replies), cell.queue("requests"), cell.sender.spell(replies), "request 17")
}

func temporaryQueue(cell *cell) {
	requester := cell.connect(cell.sender)
	cell.ask(requester, cell.topic("requests"), requester.subscribeTemporary(), "request 17")
}

func (cell *cell) askWithNamedReplies(correlation string) {
	replies := cell.queue("replies")
	if cell.sender.protocol.isMQTT() {
		replies.kind = drivers.Topic
	}
	cell.ask(cell.connect(cell.sender).subscribe(replies), cell.topic("requests"), cell.sender.spell(replies), correlation)
}

func (cell *cell) ask(requester *connection, requests place, replyTo drivers.Destination, correlation string) {
	responder := cell.connect(cell.receiver).subscribe(requests)
	request := text("question")
	request.ReplyTo, request.Correlation = replyTo, correlation
	requester.send(requests, request)
	responder.answer(responder.expect("question"), text("answer"))
	same(cell, "the reply's correlation", requester.expect("answer").Correlation, correlation)
}
