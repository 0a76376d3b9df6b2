package stomp

import (
	"errors"
	"strings"

	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	// Past either of these, the connection is not read until its answers have gone out.
	maxOwedAnswers = 1 << 17
	maxOwedBytes   = 8 << 20
)

// answers are the RECEIPT frames that a client is owed, and the ERROR that may
// end them. They go out in the order of the requests, each once what it vouches
// for is safe. The requests themselves never wait for an earlier answer.
type answers struct {
	owed queue[answer]
	// receipts holds the ids of the owed answers, back to back.
	receipts queue[byte]
	// answered counts those written. An answer's number is its place after them.
	answered uint64

	// One sync serves all the requests of a pass.
	wantsSync                 bool
	syncsAsked, syncsComplete uint64
	onSync                    func(error)

	failure *failure
}

type answer struct {
	// It is due once this many sends are confirmed and this many syncs are complete.
	afterSends, afterSync uint64
	receiptBytes          int
	hasReceipt            bool
	// committing is set until the core has answered a COMMIT.
	committing bool
	// last closes the connection.
	last bool
}

// failure is a request that could not be carried out.
type failure struct {
	reason  error
	receipt []byte
	// before is the number of the first answer that the ERROR takes the place of.
	before    uint64
	afterSync uint64
	// fromCore says that the frame was taken, and turned down later.
	fromCore bool
}

func (answers *answers) nextAnswer() uint64 {
	return answers.answered + uint64(len(answers.owed.items()))
}

// owe adds an answer, which writes nothing if receipt is nil.
func (answers *answers) owe(next answer, receipt []byte) {
	next.hasReceipt, next.receiptBytes = receipt != nil, len(receipt)
	answers.owed.push(next)
	answers.receipts.push(receipt...)
}

func (answers *answers) owesTooMuch() bool {
	return len(answers.owed.items()) > maxOwedAnswers || len(answers.receipts.items()) > maxOwedBytes
}

// nextSync returns the number of the sync that will cover all done so far.
func (answers *answers) nextSync() uint64 {
	answers.wantsSync = true
	return answers.syncsAsked + 1
}

func (session *session) requestSync() {
	if session.wantsSync {
		session.wantsSync = false
		session.syncsAsked++
		session.client.Sync(session.onSync)
	}
}

func (session *session) synced(err error) {
	if err != nil {
		session.abandon(err)
		return
	}
	session.syncsComplete++
}

// refuse ends the connection over the frame that is being handled.
func (session *session) refuse(reason error, receipt []byte) {
	session.fail(&failure{reason: reason, receipt: receipt, before: session.nextAnswer()})
}

// refuseEarlier ends it over a frame that the core turned down later. number is
// what nextAnswer gave then, and owned says that the frame added that answer.
func (session *session) refuseEarlier(reason error, number uint64, owned bool) {
	// The earliest failure stands.
	if known := session.failure; known != nil && (known.before < number || known.before == number && known.fromCore) {
		return
	}
	failed := &failure{reason: reason, before: number, fromCore: true}
	if owned {
		owed, receipts := session.owed.items(), session.receipts.items()
		index := number - session.answered
		for _, earlier := range owed[:index] {
			receipts = receipts[earlier.receiptBytes:]
		}
		if owed[index].hasReceipt {
			failed.receipt = receipts[:owed[index].receiptBytes]
		}
	}
	session.fail(failed)
}

// fail lets the ERROR wait for one sync, so that the receipts of the frames before
// it go first, but not for sends that BLOCK holds.
func (session *session) fail(failed *failure) {
	if session.state == closed {
		return
	}
	if failed.receipt != nil {
		failed.receipt = append([]byte{}, failed.receipt...)
	}
	session.logEnd(failed.reason)
	session.stop()
	failed.afterSync = session.nextSync()
	session.failure = failed
}

func (session *session) writeAnswers() {
	if session.state == closed || session.midFrame() {
		return
	}
	output := session.transport.Output()
	for _, next := range session.owed.items() {
		due := next.afterSends <= session.confirmed && next.afterSync <= session.syncsComplete && !next.committing
		if !due || session.failure != nil && session.answered >= session.failure.before {
			break
		}
		if next.hasReceipt {
			*output = append(*output, "RECEIPT\nreceipt-id:"...)
			*output = frame.AppendValue(*output, session.version(), session.receipts.items()[:next.receiptBytes])
			*output = append(*output, "\n\n\x00"...)
		}
		session.owed.drop(1)
		session.receipts.drop(next.receiptBytes)
		session.answered++
		if next.last {
			session.close()
			return
		}
	}
	if session.failure != nil && session.failure.afterSync <= session.syncsComplete {
		session.writeError(session.failure.reason, session.failure.receipt)
	}
}

// writeError closes the connection too, as 1.2 requires. Inside another frame
// there is no way to say why.
func (session *session) writeError(reason error, receipt []byte) {
	if session.state == closed {
		return
	}
	if !session.midFrame() {
		text := clean(reason.Error())
		output := session.transport.Output()
		reply := frame.AppendHeader(append(*output, "ERROR\n"...), session.version(), "message", text)
		if receipt != nil {
			reply = frame.AppendHeader(reply, session.version(), "receipt-id", receipt)
		}
		if errors.Is(reason, errNoCommonVersion) {
			reply = append(reply, "version:"+supportedVersions+"\n"...)
		}
		reply = appendNumber(reply, "content-type:text/plain\ncontent-length:", int64(len(text)))
		*output = append(append(append(reply, '\n'), text...), 0)
	}
	session.close()
}

// clean makes any text fit for a header, where a NUL would end the frame.
func clean(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
