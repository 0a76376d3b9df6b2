package amqp

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

func TestEveryWayToLogIn(t *testing.T) {
	broker := start(t, settings.Config{})
	for _, sasl := range []goamqp.SASLType{nil, goamqp.SASLTypeAnonymous(), goamqp.SASLTypePlain("ann", "secret")} {
		ctx, session := dial(t, broker, &goamqp.ConnOptions{SASLType: sasl})
		check(t, must(session.NewSender(ctx, "jobs", nil)).Send(ctx, goamqp.NewMessage([]byte("a")), nil))
	}
	awaitMessages(t, broker, "jobs", 3)
}

func saslInit(mechanism wire.Symbol, response string) []byte {
	return (&wire.SASL{Kind: wire.SASLInit, Mechanisms: []wire.Symbol{mechanism}, Data: []byte(response)}).Append([]byte(wire.HeaderSASL))
}

func (peer *peer) saslOutcome() uint8 {
	outcome := wire.SASL{Kind: wire.SASLOutcome}
	found := peer.next(wire.SASLOutcome)
	check(peer.t, outcome.Decode(&found.fields))
	return outcome.Code
}

func TestSASLRefusalsAndLateCredentials(t *testing.T) {
	broker := start(t, settings.Config{})
	for mechanism, response := range map[wire.Symbol]string{"CRAM-MD5": "", mechanismPlain: "no separators"} {
		peer := connectRaw(t, broker)
		peer.write(saslInit(mechanism, response))
		peer.header(wire.HeaderSASL)
		equal(t, "outcome", peer.saslOutcome(), wire.SASLRefused)
		peer.hungUp()
	}
	peer := connectRaw(t, broker)
	peer.write(saslInit(mechanismPlain, ""))
	peer.header(wire.HeaderSASL)
	peer.next(wire.SASLChallenge)
	peer.write((&wire.SASL{Kind: wire.SASLResponse, Data: []byte("\x00ann\x00secret")}).Append(nil))
	equal(t, "outcome", peer.saslOutcome(), wire.SASLOK)
	peer.open(wire.Open{})
}

func TestClientIDIsUnique(t *testing.T) {
	broker := start(t, settings.Config{})
	open := wire.Open{ContainerID: "app", Desired: []wire.Symbol{soleConnection}}
	first := connectRaw(t, broker)
	first.open(open)

	second := connectRaw(t, broker)
	second.write(open.Append([]byte(wire.HeaderAMQP)))
	second.header(wire.HeaderAMQP)
	equal(t, "marked as failed", expect[wire.Open](second, wire.DescribesOpen).Properties.Get(string(engine.EstablishmentFailed)), true)
	equal[any](t, "info", second.closed(wire.InvalidField).Error.Info.Get("invalid-field"), wire.Symbol("container-id"))

	first.write((&wire.Close{}).Append(nil))
	first.closed("")
	connectRaw(t, broker).open(open)
}

func TestHeartbeatsAndShutdown(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connectRaw(t, broker)
	peer.open(wire.Open{IdleMilliseconds: 100})
	equal(t, "an empty frame", peer.readFrame().kind, 0)
	broker.Stop()
	peer.closed(wire.ConnectionForced)
}

func rawFrame(body []byte) []byte {
	return wire.EndFrame(append(wire.AppendHeartbeat(nil), body...), 0)
}

func TestBadFramesCostOnlyTheirConnection(t *testing.T) {
	broker := start(t, settings.Config{})
	bystander := connect(t, broker, "bystander")
	var deep any
	for range wire.MaxDepth {
		deep = []any{deep}
	}
	for name, test := range map[string]struct {
		input     []byte
		condition wire.Symbol
	}{
		"oversized":            {[]byte("\xff\xff\xff\xff\x02\x00\x00\x00"), wire.FramingError},
		"undersized":           {[]byte("\x00\x00\x00\x04\x02\x00\x00\x00"), wire.FramingError},
		"offset past the end":  {[]byte("\x00\x00\x00\x08\x09\x00\x00\x00"), wire.FramingError},
		"SASL after open":      {[]byte("\x00\x00\x00\x08\x02\x01\x00\x00"), wire.FramingError},
		"no performative":      {rawFrame([]byte{0x40}), wire.DecodeError},
		"unknown performative": {rawFrame(section(0x19, []any{})), wire.DecodeError},
		"lying size":           {rawFrame([]byte("\x00\x53\x13\xd0\xff\xff\xff\xff")), wire.DecodeError},
		"wrong type":           {rawFrame(section(wire.DescribesDetach, []any{"zero"})), wire.DecodeError},
		"missing field":        {rawFrame(section(wire.DescribesFlow, []any{})), wire.DecodeError},
		"deep nesting":         {(&wire.Attach{Properties: wire.Map{{Key: "a", Value: deep}}}).Append(nil, 0), wire.DecodeError},
		"second open":          {(&wire.Open{}).Append(nil), wire.IllegalState},
		"channel in use":       {(&wire.Begin{}).Append(nil, 0), wire.IllegalState},
		"channel without":      {(&wire.Flow{}).Append(nil, 9), wire.IllegalState},
	} {
		t.Run(name, func(t *testing.T) {
			peer := connect(t, broker, name)
			peer.write(test.input)
			peer.closed(test.condition)
		})
	}
	bystander.put(bystander.sender(terminus("jobs")), "still here")
}

func TestSessionErrorLeavesTheConnection(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	peer.send(7, text("lost"))
	peer.failed(expect[wire.End](peer, wire.DescribesEnd).Error, wire.UnattachedHandle)
	peer.send(7, text("discarded"))
	peer.write((&wire.Begin{IncomingWindow: 9, HandleMax: 9}).Append((&wire.End{}).Append(nil, 0), 0))
	peer.next(wire.DescribesBegin)
	peer.put(peer.sender(terminus("jobs")), "a")
}

func TestSessionsAndLinksAreLimited(t *testing.T) {
	broker := start(t, settings.Config{})
	var begins, attaches []byte
	for channel := range uint16(maxSessions) {
		begins = (&wire.Begin{}).Append(begins, channel+1)
	}
	for handle := range uint32(maxLinks + 1) {
		// Each is refused, and counts until the client detaches it too.
		attaches = (&wire.Attach{Handle: handle, Name: strings.Repeat("n", int(handle%2))}).Append(attaches, 0)
	}
	for _, input := range [][]byte{begins, attaches} {
		peer := connect(t, broker, "")
		go func() { _, _ = peer.socket.Write(input) }()
		peer.closed(wire.ResourceLimitExceeded)
	}
}

func TestUnfinishedDeliveriesAreLimitedTogether(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	unfinishedHead := slices.Concat([]byte("\x00\x53\x74\xd1\x00\x03\xff\x00"), bytes.Repeat([]byte{0x40}, 120<<10))
	var input []byte
	links := uint32(maxPartialBytes/len(unfinishedHead) + 1)
	for handle := range links {
		input = (&wire.Attach{Name: strconv.Itoa(int(handle)), Handle: handle, Target: terminus("jobs")}).Append(input, 0)
	}
	peer.write(input)
	go func() {
		for handle := range links {
			input = (&wire.Transfer{Handle: handle, HasDeliveryID: true, DeliveryID: handle, More: true}).Append(input[:0], 0, unfinishedHead, nil)
			_, _ = peer.socket.Write(input)
		}
	}()
	peer.closed(wire.ResourceLimitExceeded)
}

func TestLinkIsStolen(t *testing.T) {
	broker := start(t, settings.Config{})
	durable := wire.Attach{Name: "news", Role: wire.Receiver, Source: durableTopic("news")}
	old := connect(t, broker, "app")
	old.attach(durable)
	for _, thief := range []*peer{old, connect(t, broker, "app")} {
		if _, reply := thief.attach(durable); reply.Source == nil {
			thief.detached("")
		}
		old.detached(wire.Stolen)
	}
}
