package matrix

import "github.com/trivium-mq/trivium/interop/drivers"

// The sender is the requester. Requests go to a topic and replies to a queue, so
// a responder that guesses the kind of the reply address from the request's fails.

func requestReply(cell *cell) { cell.askWithNamedReplies("request 17") }

func binaryCorrelation(cell *cell) {
	cell.askWithNamedReplies(drivers.BinaryCorrelation([]byte{0x00, 0xFF, '\n', ':', 0x80, 'a'}))
}

func temporaryQueue(cell *cell) {
	requester := cell.connect(cell.sender)
	cell.ask(requester, requester.subscribeTemporary(), "request 17")
}

func (cell *cell) askWithNamedReplies(correlation string) {
	replies := cell.queue("replies")
	if cell.sender.protocol.isMQTT() {
		replies.kind = drivers.Topic
	}
	cell.ask(cell.connect(cell.sender).subscribe(replies), cell.sender.spell(replies), correlation)
}

func (cell *cell) ask(requester *connection, replyTo drivers.Destination, correlation string) {
	requests := cell.topic("requests")
	responder := cell.connect(cell.receiver).subscribe(requests)
	request := text("question")
	request.ReplyTo, request.Correlation = replyTo, correlation
	requester.send(requests, request)
	responder.answer(responder.expect("question"), text("answer"))
	same(cell, "the reply's correlation", requester.expect("answer").Correlation, correlation)
}
