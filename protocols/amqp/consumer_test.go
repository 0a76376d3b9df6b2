package amqp

import (
	"errors"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

func durableTopic(address string, capabilities ...wire.Symbol) *wire.Terminus {
	return &wire.Terminus{
		Address: address, Durable: durableUnsettledState, ExpiryPolicy: "never", DistributionMode: distributionCopy,
		Capabilities: append(capabilities, capabilityTopic),
	}
}

func filtered(source *wire.Terminus, descriptor, value any) *wire.Terminus {
	source.Filters = append(source.Filters, wire.Pair{
		Key: wire.Symbol(strings.Repeat("k", len(source.Filters)+1)), Value: wire.Described{Descriptor: descriptor, Value: value},
	})
	return source
}

func TestEveryOutcome(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	peer.put(peer.sender(terminus("jobs")), "job")
	handle := peer.receiver(terminus("jobs"), 100)
	peer.settle(peer.receiveText("job", 0).DeliveryID, wire.State{Outcome: wire.Released})
	peer.settle(peer.receiveText("job", 0).DeliveryID, wire.State{Outcome: wire.Modified})
	peer.settle(peer.receiveText("job", 0).DeliveryID, wire.State{Outcome: wire.Modified, Failed: true})
	peer.settle(peer.receiveText("job", 1).DeliveryID, wire.State{})
	peer.settle(peer.receiveText("job", 2).DeliveryID, wire.State{Outcome: wire.Modified, Failed: true, UndeliverableHere: true})
	equal(t, "offered here again", peer.drain(handle, 5), 0)

	peer.receiver(terminus("jobs"), 1)
	peer.settle(peer.receiveText("job", 3).DeliveryID, wire.State{Outcome: wire.Rejected, Error: wire.Errorf("app:bad", "no such order")})
	awaitMessages(t, broker, "DLQ", 1)
	peer.receiver(terminus("DLQ"), 1)
	dead := peer.receive()
	equal[any](t, "origin", dead.message.Annotations["x-opt-ORIG-QUEUE"], "jobs")
	equal(t, "reason", strings.Contains(dead.message.ApplicationProperties[envelope.ReasonProperty].(string), "no such order"), true)
	peer.write((&wire.Disposition{Role: wire.Receiver, Last: 1<<32 - 1, Settled: true, State: accepted}).Append(nil, 0))
	peer.roundTrip()
	equal(t, "left in the queue", peer.drain(peer.receiver(terminus("jobs"), 0), 0), 0)
}

func TestOnlyALostConnectionCountsAsAFailure(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	peer.put(peer.sender(terminus("jobs")), "job")
	peer.receiver(terminus("jobs"), 1)
	peer.receiveText("job", 0)
	peer.write((&wire.Close{}).Append(nil))
	peer.closed("")

	peer = connect(t, broker, "app")
	peer.receiver(terminus("jobs"), 1)
	peer.receiveText("job", 0)
	check(t, peer.socket.Close())

	peer = connect(t, broker, "other")
	peer.receiver(terminus("jobs"), 1)
	peer.receiveText("job", 1)
}

func TestReceiverSettlesSecondOrNotAtAll(t *testing.T) {
	broker := start(t, settings.Config{AddressQueueScanPeriod: time.Hour})
	ctx, session := dial(t, broker, nil)
	sender := must(session.NewSender(ctx, "jobs", nil))
	for _, options := range []goamqp.ReceiverOptions{
		{SettlementMode: goamqp.ReceiverSettleModeSecond.Ptr()},
		{RequestedSenderSettleMode: goamqp.SenderSettleModeSettled.Ptr()},
	} {
		check(t, sender.Send(ctx, &goamqp.Message{Header: &goamqp.MessageHeader{Durable: true}, Value: "job"}, nil))
		receiver := must(session.NewReceiver(ctx, "jobs", &options))
		check(t, receiver.AcceptMessage(ctx, must(receiver.Receive(ctx, nil))))
		check(t, receiver.Close(ctx))
		awaitMessages(t, broker, "jobs", 0)
	}
}

func TestDrainFollowsTransfersThatWaitForTheWindow(t *testing.T) {
	peer := connectRaw(t, start(t, settings.Config{}))
	peer.window = 1
	peer.open(wire.Open{MaxFrameBytes: wire.MinMaxFrameBytes})
	long := strings.Repeat("x", 2000)
	peer.put(peer.sender(terminus("jobs")), long)
	handle := peer.receiver(terminus("jobs"), 0)
	peer.grant(handle, 0, 10, true)
	peer.waiting = append(peer.waiting, peer.next(wire.DescribesTransfer))
	peer.window = 0
	peer.roundTrip()
	equal(t, "frames within the window", len(peer.waiting), 1)

	peer.window = 100
	peer.flow(wire.Flow{})
	flow := peer.linkFlow()
	if !flow.Drain || flow.LinkCredit != 0 || flow.DeliveryCount != 10 || peer.count(wire.DescribesTransfer) != 5 {
		t.Errorf("%+v after %d transfers", flow, peer.count(wire.DescribesTransfer))
	}
	peer.receiveText(long, 0)
}

func TestBrowserRemovesNothing(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	peer.put(peer.sender(terminus("jobs")), "a", "b")
	handle := peer.receiver(&wire.Terminus{Address: "jobs", DistributionMode: distributionCopy}, 0)
	equal(t, "browsed", peer.drain(handle, 0), 2)
	peer.settle(peer.receiveText("a", 0).DeliveryID, accepted)

	ctx, session := dial(t, broker, nil)
	browser := must(session.NewReceiver(ctx, "jobs", &goamqp.ReceiverOptions{
		SourceDistributionMode: goamqp.SourceDistributionModeCopy, Properties: map[string]any{detachAtEndProperty: true},
	}))
	for _, want := range []string{"a", "b"} {
		got := must(browser.Receive(ctx, nil))
		equal[any](t, "body", got.Value, want)
		_ = browser.AcceptMessage(ctx, got) // The link may have ended by now.
	}
	if _, err := browser.Receive(ctx, nil); !errors.As(err, new(*goamqp.LinkError)) || conditionOf(err) != "" {
		t.Errorf("at the end: %v", err)
	}
	awaitMessages(t, broker, "jobs", 2)
}

func TestFiltersGoByDescriptor(t *testing.T) {
	broker := start(t, settings.Config{})
	local, other := connect(t, broker, "app"), connect(t, broker, "other")
	source := filtered(terminus("news", capabilityTopic), wire.Symbol("apache.org:selector-filter:string"), "size > 1")
	source = filtered(filtered(source, uint64(wire.NoLocalFilter), "no-local"), wire.Symbol("unknown"), nil)
	handle, reply := local.attach(wire.Attach{Role: wire.Receiver, Source: source})
	equal(t, "filters echoed", len(reply.Source.Filters), 2)
	for _, send := range []struct {
		from *peer
		size uint32
		body string
	}{{local, 2, "local"}, {other, 1, "small"}, {other, 2, "wanted"}} {
		send.from.send(send.from.sender(terminus("news", capabilityTopic)),
			encode(&goamqp.Message{ApplicationProperties: map[string]any{"size": send.size}, Value: send.body}))
		send.from.outcome(wire.Accepted, "")
	}
	equal(t, "delivered", local.drain(handle, 0), 1)
	local.receiveText("wanted", 0)
}

func TestRefusedLinks(t *testing.T) {
	broker := start(t, withSetting(settings.AddressSetting{Match: "closed", AutoCreateAddresses: new(false), AutoCreateQueues: new(false)}))
	peer := connect(t, broker, "app")
	for _, test := range []struct {
		attach    wire.Attach
		condition wire.Symbol
	}{
		{wire.Attach{Role: wire.Receiver, Source: terminus("closed")}, wire.NotFound},
		{wire.Attach{Role: wire.Sender, Target: terminus("closed")}, wire.NotFound},
		{wire.Attach{Role: wire.Sender, Target: terminus("gone", "temporary-queue")}, wire.NotFound},
		{wire.Attach{Role: wire.Receiver}, wire.NotFound},
		{wire.Attach{Role: wire.Sender}, wire.InvalidField},
		{wire.Attach{Role: wire.Receiver, Source: terminus("")}, wire.InvalidField},
		{wire.Attach{Role: wire.Receiver, Source: terminus("a" + priorityParameter + "high")}, wire.InvalidField},
		{wire.Attach{Role: wire.Receiver, Source: filtered(terminus("a"), uint64(wire.SelectorFilter), "a = = 1")}, wire.InvalidField},
		{wire.Attach{Role: wire.Sender, Target: terminus("a"), Name: strings.Repeat("n", maxNameBytes+1)}, wire.InvalidField},
	} {
		handle, reply := peer.attach(test.attach)
		if reply.Source != nil || reply.Target != nil || !peer.detached(test.condition).Closed {
			t.Errorf("%+v is answered with %+v", test.attach, reply)
		}
		peer.detach(handle, true)
	}
}

func TestDurableSubscriptionLastsUntilUnsubscribed(t *testing.T) {
	broker := start(t, settings.Config{})
	subscribe := wire.Attach{Name: "daily", Role: wire.Receiver, Source: durableTopic("news")}
	peer := connect(t, broker, "app")
	handle, _ := peer.attach(subscribe)
	peer.detach(handle, false)
	equal(t, "closed", peer.detached("").Closed, false)
	peer.send(peer.sender(terminus("news")), encode(&goamqp.Message{Header: &goamqp.MessageHeader{Durable: true}, Value: "kept"}))
	peer.outcome(wire.Accepted, "")
	broker.Restart()
	awaitMessages(t, broker, "app.daily", 1)

	peer = connect(t, broker, "app")
	handle, reply := peer.attach(wire.Attach{Name: "daily", Role: wire.Receiver})
	equal(t, "address", reply.Source.Address, "news")
	peer.grant(handle, 0, 1, false)
	peer.receiveText("kept", 0)
	peer.detach(handle, true)
	peer.detached("")
	_, found := queueStatus(broker, "app.daily")
	equal(t, "queue remains", found, false)
}

func TestSharedSubscriptionIsOneQueue(t *testing.T) {
	broker := start(t, settings.Config{})
	source := durableTopic("news", capabilityShared, capabilityGlobal)
	one, other, remover := connect(t, broker, "one"), connect(t, broker, "other"), connect(t, broker, "remover")
	one.attach(wire.Attach{Name: "all|global", Role: wire.Receiver, Source: source})
	other.attach(wire.Attach{Name: "all|global2", Role: wire.Receiver, Source: source})
	one.grant(0, 0, 1, false)
	other.grant(0, 0, 1, false)
	remover.put(remover.sender(terminus("news", capabilityTopic)), "a", "b")
	equal(t, "different messages", one.receive().message.Value != other.receive().message.Value, true)

	handle, _ := remover.attach(wire.Attach{Name: "all|global", Role: wire.Receiver, Desired: []wire.Symbol{capabilityShared, capabilityGlobal}})
	remover.detach(handle, true)
	remover.detached(wire.ResourceLocked)
	_, found := queueStatus(broker, "all:global")
	equal(t, "queue remains", found, true)
}

func TestSubscriptionNames(t *testing.T) {
	shared, global := []wire.Symbol{capabilityShared}, []wire.Symbol{capabilityShared, capabilityGlobal}
	for want, got := range map[string]string{
		"app.a.b":                  subscriptionName("app", "a.b", nil, true),
		`app\.a.b`:                 subscriptionName("app.a", "b", nil, true),
		"app.n":                    subscriptionName("app", "n|2", shared, true),
		"app.n:shared-volatile":    subscriptionName("app", "n|volatile1", shared, false),
		"app.n:global":             subscriptionName("any", "app.n|global", global, true),
		`app.n\:global`:            subscriptionName("app", "n:global", nil, true),
		"n:shared-volatile:global": subscriptionName("any", "n|global-volatile1", global, false),
	} {
		equal(t, "name", got, want)
	}
}

func TestDynamicNodeServesAReplyAndEndsWithItsLink(t *testing.T) {
	broker := start(t, settings.Config{})
	ctx, session := dial(t, broker, nil)
	replies := must(session.NewReceiver(ctx, "", &goamqp.ReceiverOptions{DynamicAddress: true}))
	responder := connect(t, broker, "responder")
	responder.put(responder.sender(terminus(replies.Address())), "reply")
	equal[any](t, "body", must(replies.Receive(ctx, nil)).Value, "reply")
	check(t, replies.Close(ctx))
	brokertest.Eventually(t, "the queue is deleted", func() bool {
		_, found := queueStatus(broker, replies.Address())
		return !found
	})

	// JMS makes its temporary destinations with a sending link.
	creator, reply := responder.attach(wire.Attach{Role: wire.Sender, Target: &wire.Terminus{Dynamic: true, Capabilities: []wire.Symbol{"temporary-topic"}}})
	responder.receiver(terminus(reply.Target.Address, "temporary-topic"), 1)
	responder.put(creator, "note")
	responder.receiveText("note", 0)
}

func TestBareReplyAddressGetsItsTypeForJMS(t *testing.T) {
	acceptor := settings.Acceptor{URL: "tcp://127.0.0.1:0", MulticastPrefix: []string{"topic/"}}
	peer := connect(t, start(t, settings.Config{Acceptors: []settings.Acceptor{acceptor}}), "app")
	peer.receiver(terminus("topic", capabilityTopic), 0)
	_, dynamic := peer.attach(wire.Attach{Role: wire.Receiver, Source: &wire.Terminus{Dynamic: true}})
	peer.receiver(terminus("requests", capabilityTopic), 9)
	sender := peer.sender(terminus("requests"))
	for replyTo, want := range map[string]int8{"queue": 0, "topic/news": 1, "topic": 1, dynamic.Source.Address: 2} {
		peer.send(sender, encode(&goamqp.Message{Properties: &goamqp.MessageProperties{ReplyTo: &replyTo}}))
		equal[any](t, replyTo, peer.receive().message.Annotations[convert.ReplyTypeAnnotation], want)
	}
	peer.send(sender, encode(&goamqp.Message{
		Annotations: goamqp.Annotations{convert.ReplyTypeAnnotation: int8(1)}, Properties: &goamqp.MessageProperties{ReplyTo: new("queue")},
	}))
	equal[any](t, "a stated type", peer.receive().message.Annotations[convert.ReplyTypeAnnotation], int8(1))
}

func TestDurableSourceOnABareName(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	peer.put(peer.sender(terminus("queue")), "early")
	peer.receiver(terminus("elsewhere::named", "queue"), 0)
	peer.receiver(terminus("topic", capabilityTopic), 0)
	for name, test := range map[string]struct {
		source     wire.Terminus
		subscribes bool
	}{
		"a": {wire.Terminus{Address: "queue", ExpiryPolicy: "never"}, false},
		"b": {wire.Terminus{Address: "topic"}, true},
		"c": {wire.Terminus{Address: "new.queue"}, false},
		"d": {wire.Terminus{Address: "new.topic", ExpiryPolicy: "never"}, true},
		"e": {wire.Terminus{Address: "new.topic", ExpiryPolicy: "never"}, true},
		"f": {wire.Terminus{Address: "named", ExpiryPolicy: "never"}, false},
	} {
		test.source.Durable = durableUnsettledState
		_, reply := peer.attach(wire.Attach{Name: name, Role: wire.Receiver, Source: &test.source})
		_, found := queueStatus(broker, "app."+name)
		equal(t, "attached to "+test.source.Address, reply.Source != nil, true)
		equal(t, "subscribes to "+test.source.Address, found, test.subscribes)
	}
}

func TestCopyOfABareTopicIsASubscription(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	peer.receiver(terminus("news", capabilityTopic), 0)
	peer.receiver(&wire.Terminus{Address: "news", DistributionMode: distributionCopy}, 9)
	peer.put(peer.sender(terminus("news")), "a")
	peer.settle(peer.receiveText("a", 0).DeliveryID, wire.State{Outcome: wire.Modified, Failed: true})
	peer.receiveText("a", 1)
}

func TestConsumerPriority(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	peer.receiver(terminus("jobs"), 9)
	peer.receiver(terminus("jobs"+priorityParameter+"1"), 1)
	handle, _ := peer.attach(wire.Attach{Role: wire.Receiver, Source: terminus("jobs"), Properties: wire.Map{{Key: wire.Symbol("priority"), Value: int32(5)}}})
	peer.grant(handle, 0, 1, false)
	sender := peer.sender(terminus("jobs"))
	for _, want := range []uint32{2, 1, 0} {
		peer.put(sender, "job")
		equal(t, "link", peer.receive().Handle, want)
	}
}

func TestDelayedMessageIsHeldBack(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	sender := peer.sender(terminus("jobs"))
	for body, annotations := range map[string]goamqp.Annotations{
		"later": {convert.DeliveryTimeAnnotation: time.Now().Add(time.Hour).UnixMilli()},
		"soon":  {deliveryDelayAnnotation: int64(50)},
	} {
		peer.send(sender, encode(&goamqp.Message{Annotations: annotations, Value: body}))
		peer.outcome(wire.Accepted, "")
	}
	handle := peer.receiver(terminus("jobs"), 9)
	peer.receiveText("soon", 0)
	equal(t, "others", peer.drain(handle, 1), 0)
}

func TestExpiryRunsOnTheBrokersClock(t *testing.T) {
	peer := connect(t, start(t, withSetting(settings.AddressSetting{Match: "relative", RelativeExpiry: new(true)})), "app")
	for _, skew := range []time.Duration{-10 * time.Minute, 10 * time.Minute} {
		for address, keepsAbsolute := range map[string]bool{"plain": true, "relative": false} {
			peer.send(peer.sender(terminus(address)), encode(&goamqp.Message{
				Header:     &goamqp.MessageHeader{TTL: 5 * time.Minute},
				Properties: &goamqp.MessageProperties{AbsoluteExpiryTime: new(time.Now().Add(skew + 5*time.Minute)), GroupSequence: new(uint32(1))},
			}))
			peer.receiver(terminus(address), 1)
			got := peer.receive().message
			if got.Header.TTL > 5*time.Minute || got.Header.TTL == 0 || (got.Properties.AbsoluteExpiryTime != nil) != keepsAbsolute {
				t.Errorf("%s, %v: ttl %v, %+v", address, skew, got.Header.TTL, got.Properties)
			}
		}
	}
}

func TestMessageOverTheReceiversLimitIsDeadLettered(t *testing.T) {
	broker := start(t, settings.Config{MinLargeMessageSize: 1000})
	peer := connect(t, broker, "app")
	peer.put(peer.sender(terminus("jobs")), strings.Repeat("x", 200), strings.Repeat("x", 2000), "fits")
	handle, _ := peer.attach(wire.Attach{Role: wire.Receiver, Source: terminus("jobs"), MaxMessageBytes: 100})
	peer.grant(handle, 0, 1, false)
	peer.receiveText("fits", 0)
	awaitMessages(t, broker, "DLQ", 2)
}

// One disposition may copy its reason into thousands of dead letters.
func TestRejectionReasonIsShortAndValid(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	peer.put(peer.sender(terminus("jobs")), "job")
	peer.receiver(terminus("jobs"), 1)
	failure := &wire.Error{Condition: "app:bad", Description: "x" + strings.Repeat("é", 50_000)}
	peer.settle(peer.receive().DeliveryID, wire.State{Outcome: wire.Rejected, Error: failure})
	peer.receiver(terminus("DLQ"), 1)
	reason, _ := peer.receive().message.ApplicationProperties[envelope.ReasonProperty].(string)
	equal(t, "bytes of the reason", len(reason), 1023)
	equal(t, "a reason that is not UTF-8", rejectionReason(&wire.Error{Description: "bad\xff"}), "bad")
}
