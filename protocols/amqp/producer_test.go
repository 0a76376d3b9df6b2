package amqp

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

func withSetting(setting settings.AddressSetting) settings.Config {
	return settings.Config{AddressSettings: []settings.AddressSetting{setting}}
}

func TestThousandsOfMessagesPassInOrder(t *testing.T) {
	ctx, session := dial(t, start(t, settings.Config{}), nil)
	const count = maxCredit + 500
	sender := must(session.NewSender(ctx, "jobs", &goamqp.SenderOptions{SettlementMode: goamqp.SenderSettleModeSettled.Ptr()}))
	for index := range count {
		check(t, sender.Send(ctx, &goamqp.Message{Value: int64(index)}, nil))
	}
	receiver := must(session.NewReceiver(ctx, "jobs", &goamqp.ReceiverOptions{Credit: 500}))
	for index := range count {
		got := must(receiver.Receive(ctx, nil))
		equal[any](t, "body", got.Value, int64(index))
		check(t, receiver.AcceptMessage(ctx, got))
	}
}

func TestBareMessageIsForwardedByteForByteThroughARestart(t *testing.T) {
	broker := start(t, settings.Config{})
	bare := slices.Concat(
		wire.Append(nil, wire.Described{Descriptor: wire.Symbol("amqp:properties:list"), Value: []any{"id"}}),
		section(wire.SectionApplicationProperties, wire.Map{{Key: "z", Value: int64(1)}, {Key: "a", Value: nil}}),
		section(wire.SectionData, []byte("one")), section(wire.SectionData, []byte("two")), section(wire.SectionFooter, wire.Map{}))
	peer := connect(t, broker, "app")
	peer.send(peer.sender(terminus("jobs")), slices.Concat(
		header{durable: true, priority: 4, deliveryCount: 5}.append(nil),
		section(wire.SectionDeliveryAnnotations, wire.Map{{Key: wire.Symbol("x-hop"), Value: true}}), bare))
	peer.outcome(wire.Accepted, "")
	broker.Restart()

	peer = connect(t, broker, "app")
	peer.receiver(terminus("jobs"), 1)
	if got, want := peer.next(wire.DescribesTransfer).payload, append(header{durable: true, priority: 4}.append(nil), bare...); !bytes.Equal(got, want) {
		t.Errorf("got  % x\nwant % x", got, want)
	}
}

func TestConfirmationsAreRangesThatNeverWrap(t *testing.T) {
	peer := connectRaw(t, start(t, settings.Config{}))
	peer.nextOutgoingID, peer.nextDeliveryID = 1<<32-3, 1<<32-20
	peer.open(wire.Open{})
	handle, _ := peer.attach(wire.Attach{Role: wire.Sender, Target: terminus("jobs"), InitialDeliveryCount: 1<<32 - 2})
	equal(t, "delivery-count", peer.linkFlow().DeliveryCount, 1<<32-2)
	var input []byte
	next := peer.nextDeliveryID
	for range 40 {
		input = append(input, peer.first(wire.Transfer{Handle: handle}, text("a"))...)
	}
	peer.write(input)
	frames := 0
	for ; next != peer.nextDeliveryID; frames++ {
		disposition := peer.outcome(wire.Accepted, "")
		if disposition.First != next || disposition.Last < disposition.First || !disposition.Settled {
			t.Fatalf("after %d comes %+v", next, disposition)
		}
		next = disposition.Last + 1
	}
	if frames > 10 {
		t.Errorf("40 sends in one write were confirmed in %d frames", frames)
	}
}

func TestSenderThatAsksToSettleFirstGetsAnUnsettledOutcome(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	handle, reply := peer.attach(wire.Attach{Role: wire.Sender, Target: terminus("jobs"), SettleSecond: true})
	equal(t, "mode echoed", reply.SettleSecond, true)
	peer.send(handle, text("a"))
	equal(t, "settled", peer.outcome(wire.Accepted, "").Settled, false)
}

func TestAbortedAndInterleavedDeliveries(t *testing.T) {
	broker := start(t, settings.Config{MinLargeMessageSize: 1000})
	peer := connect(t, broker, "app")
	one, other := peer.sender(terminus("jobs")), peer.sender(terminus("jobs"))
	for _, size := range []int{10, 5000} {
		body := strings.Repeat("x", size)
		payload := text(body)
		peer.write(slices.Concat(
			peer.first(wire.Transfer{Handle: one, More: true}, payload[:size]),
			peer.first(wire.Transfer{Handle: other, More: true}, payload[:2]),
			peer.further(wire.Transfer{Handle: one, More: true, Aborted: true}, nil),
			peer.further(wire.Transfer{Handle: other, More: true}, payload[2:]),
			peer.further(wire.Transfer{Handle: other}, nil)))
		equal(t, "delivery confirmed", peer.outcome(wire.Accepted, "").First, peer.nextDeliveryID-1)
	}
	peer.put(one, "after")
	peer.receiver(terminus("jobs"), 9)
	for _, want := range []string{strings.Repeat("x", 10), strings.Repeat("x", 5000), "after"} {
		peer.receiveText(want, 0)
	}
}

func TestMalformedMessagesAreRejected(t *testing.T) {
	broker := start(t, settings.Config{MinLargeMessageSize: 1000})
	peer := connect(t, broker, "app")
	handle := peer.sender(terminus("jobs"))
	large := section(wire.SectionData, make([]byte, 2000))
	for _, payload := range [][]byte{
		[]byte("not AMQP"), text("cut short")[:8], large[:1500], append(slices.Clone(large), 0), slices.Concat(text("a"), text("b")),
		slices.Concat(text("a"), section(wire.SectionHeader, []any{})), section(wire.SectionHeader, []any{"yes"}),
		section(wire.SectionApplicationProperties, wire.Map{{Key: int32(1), Value: true}}), section(wire.SectionData, "text"),
	} {
		peer.send(handle, payload)
		peer.outcome(wire.Rejected, wire.DecodeError)
	}
	peer.write(peer.first(wire.Transfer{Handle: handle, Format: 1}, text("a")))
	peer.outcome(wire.Rejected, wire.NotImplemented)
	peer.write(peer.first(wire.Transfer{Handle: handle, Settled: true}, []byte("not AMQP")))
	peer.detached(wire.DecodeError)
	awaitMessages(t, broker, "jobs", 0)
}

func TestOversizedHeadIsRejected(t *testing.T) {
	ctx, session := dial(t, start(t, settings.Config{MaxMessageSize: 1 << 20}), nil)
	sender := must(session.NewSender(ctx, "jobs", nil))
	equal(t, "advertised limit", sender.MaxMessageSize(), 1<<20)
	err := sender.Send(ctx, &goamqp.Message{ApplicationProperties: map[string]any{"a": make([]byte, maxHeadBytes)}}, nil)
	equal(t, "huge head", conditionOf(err), wire.MessageSizeExceeded)
	check(t, sender.Send(ctx, goamqp.NewMessage(nil), nil))
}

func TestOversizedMessageDetachesItsLink(t *testing.T) {
	peer := connect(t, start(t, settings.Config{MaxMessageSize: 1000}), "app")
	peer.send(peer.sender(terminus("jobs")), text(strings.Repeat("x", 1000)))
	peer.detached(wire.MessageSizeExceeded)
}

func TestAnonymousRelayAndPrefixes(t *testing.T) {
	broker := start(t, settings.Config{Acceptors: []settings.Acceptor{
		{URL: "tcp://127.0.0.1:0", AnycastPrefix: []string{"queue/"}, MulticastPrefix: []string{"topic/"}},
	}})
	peer := connect(t, broker, "app")
	peer.receiver(terminus("topic/news"), 9)
	relay := peer.sender(terminus(""))
	send := func(to string, annotations goamqp.Annotations) {
		peer.send(relay, encode(&goamqp.Message{Annotations: annotations, Properties: &goamqp.MessageProperties{To: &to}, Value: to}))
	}
	send("news", goamqp.Annotations{destinationTypeAnnotation: int8(1)})
	peer.outcome(wire.Accepted, "")
	peer.receiveText("news", 0)
	send("queue/jobs", nil)
	peer.outcome(wire.Accepted, "")
	awaitMessages(t, broker, "jobs", 1)
	send("gone", goamqp.Annotations{destinationTypeAnnotation: int8(2)})
	peer.outcome(wire.Rejected, wire.NotFound)
	send("", nil)
	peer.outcome(wire.Rejected, wire.InvalidField)
}

func TestDuplicatesAreDropped(t *testing.T) {
	broker := start(t, settings.Config{})
	ctx, session := dial(t, broker, nil)
	sender := must(session.NewSender(ctx, "jobs", nil))
	for _, id := range []any{"a", "a", int32(1), int32(1)} {
		check(t, sender.Send(ctx, &goamqp.Message{ApplicationProperties: map[string]any{envelope.DuplicateIDProperty: id}}, nil))
	}
	awaitMessages(t, broker, "jobs", 2)
}

func TestFullAddressRejects(t *testing.T) {
	peer := connect(t, start(t, withSetting(settings.AddressSetting{Match: "jobs", MaxSizeMessages: new(1), AddressFullPolicy: settings.Fail})), "app")
	handle := peer.sender(terminus("jobs"))
	peer.put(handle, "fits")
	peer.send(handle, text("does not"))
	peer.outcome(wire.Rejected, wire.ResourceLimitExceeded)
}

func TestBlockHoldsUpOnlyItsLink(t *testing.T) {
	broker := start(t, withSetting(settings.AddressSetting{Match: "full", MaxSizeMessages: new(1), AddressFullPolicy: settings.Block}))
	peer := connect(t, broker, "app")
	blocked, free := peer.sender(terminus("full")), peer.sender(terminus("free"))
	peer.put(blocked, "0")
	// Together these pass the size at which other protocols stop being read.
	padding := strings.Repeat(" ", 30<<10)
	for index := 1; index < firstCredit; index++ {
		peer.send(blocked, text(strconv.Itoa(index)+padding))
	}
	peer.put(free, "flows")
	greedy, _ := peer.attach(wire.Attach{Role: wire.Sender, Target: terminus("full")})
	peer.roundTrip()
	equal(t, "flows while full", peer.count(wire.DescribesFlow), 0)
	peer.send(greedy, text("without credit"))
	peer.detached(wire.TransferLimitExceeded)

	peer.receiver(terminus("full"), firstCredit)
	for index := range firstCredit {
		delivery := peer.receive()
		equal(t, "body", strings.TrimSpace(delivery.message.Value.(string)), strconv.Itoa(index))
		peer.settle(delivery.DeliveryID, accepted)
	}
	if credit := int(peer.linkFlow().LinkCredit); credit == 0 || credit*len(padding) > 2*creditBytes {
		t.Errorf("the credit for messages of %d bytes is %d", len(padding), credit)
	}
}

func TestBlockedLinkSendsGrownBodiesToDisk(t *testing.T) {
	broker := start(t, withSetting(settings.AddressSetting{Match: "full", MaxSizeMessages: new(minCredit), AddressFullPolicy: settings.Block}))
	peer := connect(t, broker, "app")
	handle := peer.sender(terminus(""))
	send := func(to string, size int) {
		peer.send(handle, encode(&goamqp.Message{Properties: &goamqp.MessageProperties{To: &to}, Data: [][]byte{make([]byte, size)}}))
	}
	// Small messages earn the link its full credit.
	for range minCredit {
		send("full", 1)
		peer.outcome(wire.Accepted, "")
	}
	const bodyBytes, pastLimit = 96 << 10, 20
	for range spillHeldBytes/bodyBytes + pastLimit {
		send("full", bodyBytes)
	}
	brokertest.Eventually(t, "bodies are on disk", func() bool {
		files := 0
		check(t, filepath.WalkDir(broker.Core.Config().DataDirectory, func(_ string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err == nil && info.Size() >= bodyBytes && info.Size() < 2*bodyBytes {
				files++
			}
			return nil
		}))
		return files >= pastLimit-1
	})
	peer.put(peer.sender(terminus("free")), "flows")
}

func TestMoreLargeMessagesThanDownloadsAtOnce(t *testing.T) {
	peer := connect(t, start(t, settings.Config{MinLargeMessageSize: 1000}), "app")
	const count = maxDownloads + 10
	for range count {
		peer.receiver(terminus("news", capabilityTopic), 1)
	}
	body := strings.Repeat("x", 2000)
	peer.put(peer.sender(terminus("news")), body)
	for range count {
		peer.receiveText(body, 0)
	}
}

func TestLargeMessageStreamsBothWays(t *testing.T) {
	broker := start(t, settings.Config{})
	content := make([]byte, 3<<20)
	must(rand.Read(content))
	ctx, session := dial(t, broker, nil)
	check(t, must(session.NewSender(ctx, "files", nil)).Send(ctx, &goamqp.Message{
		Header: &goamqp.MessageHeader{Durable: true}, Data: [][]byte{content[:100], content[100:]},
	}, nil))
	check(t, must(session.NewSender(ctx, "notes", nil)).Send(ctx, &goamqp.Message{Value: "small"}, nil))

	// A narrow window keeps the large message going until the small one has come.
	peer := connectRaw(t, broker)
	peer.window = 4
	peer.open(wire.Open{})
	peer.receiver(terminus("files"), 1)
	var payload []byte
	for more, small := true, false; more; {
		var transfer wire.Transfer
		next := peer.next(wire.DescribesTransfer)
		check(t, transfer.Decode(&next.fields))
		if transfer.Handle != 0 {
			small = true
		} else if payload, more = append(payload, next.payload...), transfer.More; !more && !small {
			t.Fatal("the small message waited for the large one")
		}
		if peer.nextHandle == 1 {
			peer.receiver(terminus("notes"), 1)
		}
		peer.flow(wire.Flow{})
	}
	var got goamqp.Message
	check(t, got.UnmarshalBinary(payload))
	equal(t, "content", bytes.Equal(bytes.Join(got.Data, nil), content), true)
}
