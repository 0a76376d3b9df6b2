package stomp

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestHeadersPassThrough(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a! SEND destination:/queue/q persistent:true priority:7 expires:99999999999999 content-type:text/plain correlation-id:c reply-to:/topic/r type:t JMSXGroupID:g JMSXGroupSeq:2 timestamp:5 color:red color:blue priority:1 empty: | grün
		a! SEND destination:/queue/q _AMQ_GROUP_ID:h |
		a> SUBSCRIBE id:s destination:/queue/q
		a< MESSAGE subscription:s destination:/queue/q message-id:* persistent:true priority:7 expires:99999999999999 content-type:text/plain correlation-id:c reply-to:/topic/r type:t JMSXGroupID:g JMSXGroupSeq:2 timestamp:5 color:red empty: content-length:5 redelivered:false !receipt !ack | grün
		a< MESSAGE persistent:false priority:4 expires:0 timestamp:* JMSXGroupID:h !content-length |
	`)
}

func TestEachVersionGetsItsOwnEscapes(t *testing.T) {
	runScript(t, `
		old+ 1.0
		old! SUBSCRIBE destination:~/topic/t~
		middle+ 1.1
		middle! SUBSCRIBE id:a\cb destination:/topic/t
		new+ 1.2
		new! SUBSCRIBE id:1 destination:/topic/t
		new> SEND destination:/topic/t a\cb:c\nack\cd\\e | text
		old< MESSAGE a\cb:c\nack:d\e !ack !content-length subscription:subscription//topic/t | text
		middle< MESSAGE a\cb:c\nack\cd\\e subscription:a\cb content-length:4
		new< MESSAGE a\cb:c\nack\cd\\e
		old> SEND destination:/topic/t path:c:\temp content-length:3 | a`+"\x00"+`b
		old< MESSAGE path:c:\temp content-length:3
		new< MESSAGE path:c\c\\temp | a`+"\x00"+`b
	`)
}

func TestASenderCannotForgeTheBrokersHeaders(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a! SUBSCRIBE id:s destination:q
		a> SEND destination:q subscription:x ack:x redelivered:x destination:x ~ack:y Content-Length:1 |
		a< MESSAGE subscription:s !ack !~ack !Content-Length property-~ack:y property-Content-Length:1 redelivered:false destination:q
	`)
}

func TestDestinations(t *testing.T) {
	newStage(t, settings.Config{Acceptors: []settings.Acceptor{
		{URL: "tcp://127.0.0.1:0", AnycastPrefix: []string{"jms.queue."}, MulticastPrefix: []string{"jms.topic."}},
	}}).play(`
		a+ 1.2
		a! SEND destination:early | kept
		a! SUBSCRIBE id:1 destination:jms.queue.early
		a< MESSAGE destination:jms.queue.early | kept

		a! SEND destination:news destination-type:MULTICAST | nobody listens yet
		a! SUBSCRIBE id:2 destination:news
		a> SEND destination:jms.topic.news reply-to:jms.queue.early | heard
		a< MESSAGE subscription:2 destination:news reply-to:/queue/early | heard

		a! SUBSCRIBE id:3 destination:/topic/sensors.*
		a> SEND destination:topic://sensors.t1 | 21
		a< MESSAGE subscription:3 destination:/topic/sensors.t1 | 21

		a! SUBSCRIBE id:4 destination:fan subscription-type:MULTICAST
		a> SEND destination:fan | out
		a< MESSAGE subscription:4 destination:fan destination-type:MULTICAST | out

		a! SUBSCRIBE id:5 destination:/topic/orders::audit
		a> SEND destination:/topic/orders | one
		a< MESSAGE subscription:5 destination:/topic/orders | one
		a> SEND destination:orders::audit | two
		a< MESSAGE subscription:5 | two
	`)
}

func TestReceiptsKeepTheirOrder(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`a+ 1.2`)
	var requests, receipts strings.Builder
	for index := range 300 {
		request := []string{
			"SEND\ndestination:q\npersistent:true", "SEND\ndestination:/topic/t", "BEGIN\ntransaction:t",
			"SEND\ndestination:q\npersistent:true\ntransaction:t", "COMMIT\ntransaction:t", "SUBSCRIBE\ndestination:idle\nid:" + strconv.Itoa(index),
		}[index%6]
		fmt.Fprintf(&requests, "%s\nreceipt:%d\n\n\x00", request, index)
		fmt.Fprintf(&receipts, "a< RECEIPT receipt-id:%d\n", index)
	}
	stage.writeRaw("a", requests.String()+"DISCONNECT\nreceipt:\n\n\x00SEND\ndestination:q\n\nignored\x00")
	stage.play(receipts.String() + "a< RECEIPT receipt-id:\na.")
	stage.restart()
	stage.awaitQueue("q", 0, 100)
}

func TestFramesOfAClientThatIsGoneStillCount(t *testing.T) {
	runScript(t, `
		a+ 1.1
		a> SEND destination:q | one
		a> BEGIN transaction:t
		a> SEND destination:q transaction:t | two
		a> COMMIT transaction:t
		a-
		b+ 1.1
		b> SUBSCRIBE id:1 destination:q
		b< MESSAGE | one
		b< MESSAGE | two
	`)
}

func TestPriorityExpiryAndDuplicates(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a! SEND destination:q _AMQ_DUPL_ID:1 | plain
		a! SEND destination:q _AMQ_DUPL_ID:1 | duplicate
		a! SEND destination:q expires:1 | expired
		a! SEND destination:q priority:-3 | last
		a! SEND destination:q priority:99 | first
		a> SUBSCRIBE id:1 destination:q
		a< MESSAGE priority:9 | first
		a< MESSAGE _AMQ_DUPL_ID:1 | plain
		a< MESSAGE priority:0 | last
	`)
}

func TestScheduledSends(t *testing.T) {
	stage := newStage(t, settings.Config{})
	stage.play(`
		a+ 1.2
		a! SUBSCRIBE id:1 destination:q
		a> SEND destination:q AMQ_SCHEDULED_DELAY:9223372036854775807 | never
		a> SEND destination:q AMQ_SCHEDULED_DELAY:1 AMQ_SCHEDULED_TIME:99999999999999 | the time wins
	`)
	earliest := time.Now().UnixMilli() + 200
	stage.play(`
		a> SEND destination:q AMQ_SCHEDULED_DELAY:200 | later
		a< MESSAGE AMQ_SCHEDULED_TIME:$due !AMQ_SCHEDULED_DELAY | later
	`)
	if due, _ := strconv.ParseInt(stage.variables["$due"], 10, 64); due < earliest || due > time.Now().UnixMilli() {
		t.Errorf("it was due at %d, asked for from %d", due, earliest)
	}
}

// Only the ack can make room for the send, so it must overtake it. Its receipt does not.
func TestAcksOvertakeHeldSends(t *testing.T) {
	newStage(t, everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block})).play(`
		a+ 1.2
		a! SEND destination:q wanted:true | one
		a> SEND destination:q receipt:held | two
		a> SUBSCRIBE id:1 destination:q ack:client selector:wanted receipt:subscribed
		a< MESSAGE ack:$one | one
		a> ACK id:$one receipt:acked
		a< RECEIPT receipt-id:held
		a< RECEIPT receipt-id:subscribed
		a< RECEIPT receipt-id:acked
	`)
}

func TestHeldSendsAreConfirmedOnceThereIsRoom(t *testing.T) {
	newStage(t, everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block})).play(`
		a+ 1.2
		a! SEND destination:q | one
		a> SEND destination:q | two
		a! BEGIN transaction:a-receipt-need-not-wait-for-a-send-without-one
		a> DISCONNECT receipt:gone
		b+ 1.2
		b> SUBSCRIBE id:1 destination:q
		b< MESSAGE | one
		b< MESSAGE | two
		a< RECEIPT receipt-id:gone
		a.
	`)
}

func TestASendThatIsRefusedLater(t *testing.T) {
	for name, setting := range map[string]settings.AddressSetting{
		"FAIL":          {MaxSizeMessages: new(1), AddressFullPolicy: settings.Fail},
		"block-timeout": {MaxSizeMessages: new(1), AddressFullPolicy: settings.Block, BlockTimeout: new(10 * time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			stage := newStage(t, everywhere(setting))
			stage.play(`a+ 1.2`)
			stage.writeRaw("a", "SEND\ndestination:q\nreceipt:1\n\n\x00SEND\ndestination:q\nreceipt:2\n\n\x00SEND\ndestination:r\nreceipt:3\n\n\x00")
			stage.play(`
				a< RECEIPT receipt-id:1
				a< ERROR receipt-id:2
				a.
				b+ 1.2
			`)
			stage.writeRaw("b", "SEND\ndestination:q\n\n\x00DISCONNECT\nreceipt:would-hide-the-loss\n\n\x00")
			stage.play(`
				b< ERROR !receipt-id
				b.
			`)
		})
	}
}

// From 1.1 on the space is a part of the value, and would make a queue that nobody reads.
func TestSpaceBeforeADestinationIsCut(t *testing.T) {
	runScript(t, `
		a+ 1.2
		a! SUBSCRIBE id:1 destination:/queue/jobs
		a! SUBSCRIBE id:2 destination:~/topic/news
		a> SEND destination:~/queue/jobs reply-to:~/queue/done | one
		a< MESSAGE subscription:1 reply-to:/queue/done | one
		a> SEND destination:/topic/news | two
		a< MESSAGE subscription:2 destination:/topic/news | two
		a! UNSUBSCRIBE destination:~/topic/news
	`)
}
