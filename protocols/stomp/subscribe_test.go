package stomp

import (
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

const threeWaiting = `
	sender+ 1.2
	sender> SEND destination:q persistent:true | one
	sender> SEND destination:q persistent:true | two
	sender! SEND destination:q persistent:true | three
`

// Fair dispatch would decide how many messages come before the first ack.
var eager = everywhere(settings.AddressSetting{FairDispatch: new(false)})

func TestAckModes(t *testing.T) {
	for name, test := range map[string]struct{ version, mode, taken, ack, left string }{
		"auto":                 {"1.2", "auto", "message-id:$id !ack", "id:$id", ""},
		"cumulative 1.2":       {"1.2", "client", "ack:$id", "id:$id", "three"},
		"cumulative 1.1":       {"1.1", "client", "message-id:$id !ack", "message-id:$id subscription:s", "three"},
		"cumulative 1.0":       {"1.0", "client", "message-id:$id", "message-id:$id", "three"},
		"individual":           {"1.2", "client-individual", "ack:$id", "id:$id subscription:s", "one three"},
		"stomp.py's ack by id": {"1.2", "client-individual", "message-id:$id", "id:$id", "one three"},
	} {
		t.Run(name, func(t *testing.T) {
			stage := newStage(t, eager)
			stage.play(threeWaiting + `
				a+ ` + test.version + `
				a> SUBSCRIBE id:s destination:q ack:` + test.mode + `
				a< MESSAGE | one
				a< MESSAGE ` + test.taken + ` | two
				a< MESSAGE | three
				a! ACK ` + test.ack + `
				a! ACK ` + test.ack)
			stage.restart()
			stage.play(`
				b+ 1.2
				b! SEND destination:q | end
				b> SUBSCRIBE id:s destination:q
			`)
			for body := range strings.FieldsSeq(test.left + " end") {
				stage.play("b< MESSAGE | " + body)
			}
		})
	}
}

// STOMP 1.2, "NACK": a refused message may be offered again.
func TestNackRedeliversUntilTheAttemptsAreUsedUp(t *testing.T) {
	newStage(t, everywhere(settings.AddressSetting{MaxDeliveryAttempts: new(2)})).play(`
		a+ 1.2
		a> SUBSCRIBE id:1 destination:jobs ack:client-individual
		a> SEND destination:jobs expires:99999999999999 size:large | resize
		a< MESSAGE ack:$first message-id:$id | resize
		a> NACK id:$first
		a< MESSAGE ack:$second message-id:$id redelivered:true JMSXDeliveryCount:2 | resize
		a! ACK id:$first
		a! NACK id:$second
		a> SUBSCRIBE id:2 destination:/queue/DLQ
		a< MESSAGE destination:/queue/DLQ _AMQ_ORIG_QUEUE:jobs _TRIVIUM_REASON:* size:large expires:0 | resize
	`)
}

func TestCumulativeNackAndUnsubscribeReturnMessages(t *testing.T) {
	newStage(t, eager).play(threeWaiting + `
		a+ 1.2
		a> SUBSCRIBE id:1 destination:q ack:client
		a< MESSAGE | one
		a< MESSAGE ack:$two | two
		a< MESSAGE ack:$three | three
		a> NACK id:$two
		a< MESSAGE redelivered:true | one
		a< MESSAGE redelivered:true | two
		a! UNSUBSCRIBE destination:q
		a! ACK id:$three
		a> SUBSCRIBE id:1 destination:q ack:client
		a< MESSAGE | one
		a< MESSAGE | two
		a< MESSAGE redelivered:true !JMSXDeliveryCount | three
		a-
		b+ 1.2
		b> SUBSCRIBE id:1 destination:q
		b< MESSAGE | one
		b< MESSAGE | two
		b< MESSAGE JMSXDeliveryCount:2 | three
	`)
}

func TestOneMessageOnTwoSubscriptionsIsAckedOnEach(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		a+ 1.1 client-id:a
		a! SUBSCRIBE id:1 destination:/topic/t ack:client durable-subscription-name:first
		a! SUBSCRIBE id:2 destination:/topic/t ack:client durable-subscription-name:second
		a> SEND destination:/topic/t
		a< MESSAGE message-id:$id
		a< MESSAGE message-id:$id
		a! ACK message-id:$id subscription:2
	`)
	stage.awaitQueue("a.first", 1, 1)
	stage.awaitQueue("a.second", 1, 0)
}

func TestAnAckAfterTheAckTimeoutIsHarmless(t *testing.T) {
	t.Parallel()
	stage := newStage(t, everywhere(settings.AddressSetting{AckTimeout: new(100 * time.Millisecond), MaxDeliveryAttempts: new(-1)}))
	stage.play(`
		slow+ 1.2
		slow> SUBSCRIBE id:1 destination:q ack:client
		slow> SEND destination:q | job
		slow< MESSAGE ack:$late | job
		other+ 1.2
		other> SUBSCRIBE id:1 destination:q consumer-priority:1
		other< MESSAGE redelivered:true | job
		slow> NACK id:$late
		slow> SEND destination:q | next
		other< MESSAGE | next
	`)
}

func TestWindows(t *testing.T) {
	for _, window := range []string{"consumer-window-size:0", "consumer-window-size:1", "activemq.prefetchSize:1", "prefetch-count:1"} {
		newStage(t, eager).play(threeWaiting + `
			a+ 1.2
			a> SUBSCRIBE id:1 destination:q ack:client ` + window + `
			a< MESSAGE ack:$one | one
			a! BEGIN transaction:nothing-else-has-come
			a> ACK id:$one
			a< MESSAGE | two
			b+ 1.2
			b> SUBSCRIBE id:1 destination:q
			b< MESSAGE | three
		`)
	}
}

func TestConsumerPriority(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a! SUBSCRIBE id:low destination:q
		a! SUBSCRIBE id:high destination:q consumer-priority:5
		a> SEND destination:q
		a< MESSAGE subscription:high
		a> SEND destination:q
		a< MESSAGE subscription:high
	`)
}

func TestSelectors(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a> SEND destination:q n:3 type:car | small
		a> SEND destination:q n:12 type:car | large
		a> SUBSCRIBE id:1 destination:q selector:n~>~5~AND~type~=~'car'
		a< MESSAGE | large
		a> SUBSCRIBE id:2 destination:q selector:
		a< MESSAGE subscription:2 | small
	`)
}

func TestNoLocal(t *testing.T) {
	runScript(t, `
		a+ 1.2
		b+ 1.2
		a! SUBSCRIBE id:1 destination:/topic/t no-local:true
		a! SEND destination:/topic/t | own
		b> SEND destination:/topic/t | other
		a< MESSAGE | other
	`)
}

func TestDurableSubscription(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		a+ 1.2 client-id:app
		a! SUBSCRIBE id:1 destination:news durable-subscription-name:all
		b+ 1.2 client-id:app
		b> SUBSCRIBE id:1 destination:news durable-subscription-name:all
		b< ERROR
		a! UNSUBSCRIBE id:1
		a! SEND destination:news persistent:true | while away
	`)
	stage.restart()
	stage.play(`
		a+ 1.2 client-id:app
		a! SUBSCRIBE id:1 destination:/topic/news activemq.subscriptionName:all
		a< MESSAGE | while away
		a! UNSUBSCRIBE id:1 durable-subscriber-name:all
		a! SEND destination:/topic/news persistent:true | missed
		a! SUBSCRIBE id:1 destination:/topic/news durable-subscription-name:all
		a> SEND destination:/topic/news | fresh
		a< MESSAGE | fresh
		a! DISCONNECT
		c+ 1.2 client-id:app
		c! UNSUBSCRIBE durable-subscription-name:all
		c> UNSUBSCRIBE durable-subscription-name:all
		c< ERROR
	`)
}

func TestBrowsing(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		a+ 1.2
		a> SEND destination:q browser:end | one
		a> SEND destination:q | two
		a> SUBSCRIBE id:1 destination:q browser:true ack:client
		a< MESSAGE ack:$one browser:more | one
		a< MESSAGE !browser | two
		a< MESSAGE subscription:1 destination:q browser:end ack:$end |
		a! ACK id:$one
		a! ACK id:$end
		a! UNSUBSCRIBE id:1
		a> SUBSCRIBE id:1 destination:q
		a< MESSAGE redelivered:false | one
	`)
}

func TestTemporaryReplyQueues(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		server+ 1.2
		server! SUBSCRIBE id:1 destination:/queue/ask
		a+ 1.2
		a! SUBSCRIBE id:mine destination:/temp-queue/x
		a> SEND destination:/queue/ask reply-to:/temp-queue/x
		server< MESSAGE reply-to:$a reply-to:*/remote-temp-queue/*
		b+ 1.2
		b> SEND destination:/queue/ask reply-to:/temp-queue/x
		server< MESSAGE reply-to:$b
		server> SEND destination:$b | for b
		server> SEND destination:$a | for a
		a< MESSAGE subscription:mine destination:/temp-queue/x | for a
		b< MESSAGE subscription:/temp-queue/x | for b

		b! SUBSCRIBE id:explicit destination:/temp-queue/x
		server> SEND destination:$b | again
		b< MESSAGE subscription:explicit | again
		b! UNSUBSCRIBE id:/temp-queue/never-used

		stranger+ 1.2
		stranger> SUBSCRIBE id:1 destination:$a
		stranger< ERROR

		a! SUBSCRIBE id:topic destination:/temp-topic/x
		a> SEND destination:/queue/ask reply-to:/temp-topic/x
		server< MESSAGE reply-to:$topic reply-to:*/remote-temp-topic/*
		server> SEND destination:$topic | published
		a< MESSAGE subscription:topic | published

		a! UNSUBSCRIBE id:mine
		server> SEND destination:$a | too late
		server! SEND destination:$b | still connected
		server> SEND destination:$a receipt:asked | too late
		server< ERROR receipt-id:asked

		bare+ 1.2
		bare> SEND destination:temporary-8b1f6f0e-5d1c-4c57-9a4e-0d8f3c2b7a61 | too late
		bare! SEND destination:$b | still connected
		bare> BEGIN transaction:t
		bare> SEND destination:$a transaction:t | too late
		bare> COMMIT transaction:t
		bare< ERROR message:*rolled~back*
	`)
	if !strings.Contains(stage.broker.Log(), "temporary destination that has ended") {
		t.Error("the dropped reply was not logged")
	}
}

func TestTransactions(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		a+ 1.2
		a! SUBSCRIBE id:in destination:in ack:client-individual
		b+ 1.2
		b! SUBSCRIBE id:out destination:out
		a> SEND destination:in persistent:true | job
		a< MESSAGE ack:$first | job

		a> BEGIN transaction:undone
		a> BEGIN transaction:done
		a> SEND destination:out transaction:undone | aborted
		a> SEND destination:out transaction:done | committed
		a> ACK id:$first transaction:undone
		a> SEND destination:out | outside
		b< MESSAGE | outside
		a> ABORT transaction:undone
		a< MESSAGE ack:$second redelivered:true | job
		a> NACK id:$second transaction:done
		a> COMMIT transaction:done
		b< MESSAGE !transaction | committed
		a< MESSAGE ack:$third | job

		a> BEGIN transaction:done
		a> ACK id:$third transaction:done
		a! UNSUBSCRIBE id:in
		a! COMMIT transaction:done
		a> BEGIN transaction:left
		a> SEND destination:out transaction:left | left open
		a! DISCONNECT
		b> SEND destination:out | end
		b< MESSAGE | end
		b> BEGIN transaction:t
		b> BEGIN transaction:t
		b< ERROR message:*open~already*
	`)
	stage.awaitQueue("in", 0, 0)
}

func TestACommitThatFails(t *testing.T) {
	newStage(t, everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Fail})).play(`
		a+ 1.2
		a> BEGIN transaction:t
		a! SEND destination:q transaction:t
		b+ 1.2
		b! SEND destination:q
		a> COMMIT transaction:t receipt:r
		a< ERROR receipt-id:r message:*rolled~back*
		a.
	`)
}

// The transaction's own send is behind one that BLOCK holds.
func TestACommitWaitsForItsHeldSends(t *testing.T) {
	newStage(t, everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block})).play(`
		a+ 1.2
		a! SEND destination:full | one
		a> SEND destination:full | two
		a> BEGIN transaction:t
		a> SEND destination:free transaction:t | three
		a> COMMIT transaction:t receipt:committed
		b+ 1.2
		b> SUBSCRIBE id:1 destination:full
		b< MESSAGE | one
		b< MESSAGE | two
		a< RECEIPT receipt-id:committed
		b> SUBSCRIBE id:2 destination:free
		b< MESSAGE | three
	`)
}
