package links_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func bridged(t *testing.T, bridge settings.Bridge) (source, target *site) {
	t.Helper()
	t.Parallel()
	source, target = newSite(t, "source"), newSite(t, "target")
	if bridge.QueueName = "out"; bridge.Inbound {
		target.bridge(source, bridge)
	} else {
		source.bridge(target, bridge)
	}
	return source, target
}

func noise(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

func TestBridgeForwardsWhatMatchesInOrder(t *testing.T) {
	for name, inbound := range map[string]bool{"outbound": false, "inbound": true} {
		t.Run(name, func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{ForwardingAddress: "in", Filter: "stays IS NULL", Inbound: inbound})
			source.start().send("out", message.Message{Body: []byte("stays"), Properties: message.Properties{{Name: "stays", Value: true}}})
			// More than the ring of receipts holds.
			bodies := numbered("m", 0, 9000)
			source.sendBodies("out", bodies...)
			target.start().expect("in", bodies...)
			source.expect("out", "stays")
			dialer := map[bool]*site{false: source, true: target}[inbound]
			brokertest.Eventually(t, "the count", func() bool { link := dialer.link(); return link.Forwarded == 9000 && link.Problem == "" })
		})
	}
}

func TestBridgeKeepsAddressesAndEachProtocolsBytes(t *testing.T) {
	source, target := bridged(t, settings.Bridge{})
	source.Config.Addresses = []settings.Address{{Name: "news.#", Multicast: []settings.Queue{{Name: "out"}}}}
	source.Config.Bridges[0].QueueName = "news.#::out"
	target.Config.Addresses = []settings.Address{{Name: "news.a", Multicast: []settings.Queue{{Name: "a"}}}, {Name: "news.b", Anycast: []settings.Queue{{Name: "news.b"}}}}
	source.start()
	target.start()
	large, ctx := noise(5<<20), source.Context()
	overAMQP, err := connectors.TCP("tcp://"+source.Address(), connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{User: "guest", Password: secret.Value})
	must(t, err)
	defer func() { _ = overAMQP.Close() }()
	must(t, overAMQP.Send(ctx, topic("news.a"), message.Message{Body: large, Durable: true, Subject: "amqp"}))
	must(t, source.Client.Send(ctx, topic("news.a"), message.Message{Stream: bytes.NewReader(large), Subject: "go", Group: "g"}))
	must(t, source.Client.Send(ctx, topic("news.b"), message.Message{Body: large[:400<<10]}))

	script, err := new(net.Dialer).DialContext(ctx, "tcp", source.Address())
	must(t, err)
	defer func() { _ = script.Close() }()
	_, err = io.WriteString(script, "CONNECT\naccept-version:1.2\nhost:x\nlogin:guest\npasscode:"+secret.Value+"\n\n\x00SEND\ndestination:/topic/news.a\ntype:stomp\nodd:a\\cb\n\nhello\x00")
	must(t, err)

	got := target.receive("news.a::a", "", 3)
	if got[0].Subject != "amqp" || got[1].Subject != "go" || got[1].Group != "g" || !bytes.Equal(got[0].Body, large) || !bytes.Equal(got[1].Body, large) {
		t.Errorf("the large messages came as %q of %d bytes and %q of %d", got[0].Subject, len(got[0].Body), got[1].Subject, len(got[1].Body))
	}
	if odd, _ := got[2].Properties.Get("odd"); odd != "a:b" || !got[2].Text || got[2].Address != "news.a" {
		t.Errorf("the STOMP message came as %+v", got[2])
	}
	target.expect("news.b", string(large[:400<<10]))
}

// The confirmations are lost, and what is sent meanwhile changes the order in which the queue hands out its messages.
func TestBridgeDoesNotRepeatWhatArrivedUnconfirmed(t *testing.T) {
	for name, fault := range map[string]func(source, target *site){
		"cut":          func(_, target *site) { target.Door.Cut() },
		"source crash": func(source, _ *site) { source.Crash(1); source.start() },
		"target crash": func(_, target *site) {
			must(target.T, target.Core().Barrier())
			target.Crash(1)
			target.start()
		},
		"queue made anew": func(source, target *site) {
			must(source.T, source.Operator().DeleteQueue("out", true))
			target.Door.Cut()
		},
	} {
		t.Run(name, func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{ForwardingAddress: "in"})
			target.start()
			source.start().sendBodies("out", "first")
			target.expect("in", "first")
			source.AwaitCount("out", 0)

			target.Door.Lose(false, true)
			unconfirmed := numbered("unconfirmed", 0, 100)
			source.sendBodies("out", unconfirmed...)
			target.AwaitCount("in", 100)
			target.Door.Lose(true, true)
			if name != "queue made anew" {
				source.send("out", message.Message{Body: []byte("urgent"), Durable: true, Priority: new(9)})
			}
			fault(source, target)
			if name == "queue made anew" {
				source.send("out", message.Message{Body: []byte("urgent"), Durable: true, Priority: new(9)})
			}
			later := numbered("later", 0, 150)
			source.sendBodies("out", later...)
			source.AwaitCount("out", 0)
			target.expect("in", slices.Concat([]string{"urgent"}, unconfirmed, later)...)
		})
	}
}

func TestBridgeIsExactThroughCrashes(t *testing.T) {
	for name, inbound := range map[string]bool{"outbound": false, "inbound": true} {
		t.Run(name, func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{ForwardingAddress: "in", Inbound: inbound})
			source.start()
			target.start()
			random := rand.New(rand.NewPCG(8, 8))
			var sent []string
			for round := range 12 {
				before := target.Count("in")
				var messages []message.Message
				for _, body := range numbered("m", len(sent), len(sent)+300) {
					if random.IntN(150) == 0 {
						body += strings.Repeat(".", 300<<10)
					}
					sent = append(sent, body)
					messages = append(messages, message.Message{Body: []byte(body), Durable: true, Priority: new(3 + random.IntN(3))})
				}
				source.send("out", messages...)
				if round%2 == 0 {
					brokertest.Eventually(t, "some progress", func() bool { return target.Count("in") > before })
				}
				victim := []*site{source, target}[random.IntN(2)]
				victim.Crash(random.Uint64())
				victim.start()
			}
			source.AwaitCount("out", 0)
			target.AwaitCount("in", len(sent))
			got := bodiesOf(target.receive("in", "", len(sent)))
			if slices.Sort(got); !slices.Equal(got, sent) {
				t.Error("the target has not each message once")
			}
		})
	}
}

func TestBridgeWaitsForRoomAndKeepsOrder(t *testing.T) {
	for _, policy := range []settings.FullPolicy{settings.Block, settings.Fail} {
		t.Run(string(policy), func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{ForwardingAddress: "in"})
			source.Config.AddressSettings = []settings.AddressSetting{{Match: "#", AckTimeout: new(time.Millisecond), MaxDeliveryAttempts: new(1)}}
			target.Config.AddressSettings = []settings.AddressSetting{{Match: "in", AddressFullPolicy: policy, MaxSizeMessages: new(20)}}
			target.start()
			bodies := numbered("m", 0, 60)
			source.start().sendBodies("out", bodies...)
			source.awaitProblem("no room")
			brokertest.Eventually(t, "a lag", func() bool { link := source.link(); return link.Backlog > 0 && link.LagSeconds > 0 })
			target.Door.Cut()

			ctx := target.Context()
			receiver, err := target.Client.OpenReceiver(ctx, queue("in"), connectors.ReceiverOptions{})
			must(t, err)
			for _, body := range bodies {
				delivery, err := receiver.Receive(ctx)
				if must(t, err); string(delivery.Body) != body {
					t.Fatalf("got %s in the place of %s", delivery.Body, body)
				}
				must(t, delivery.Ack(ctx))
			}
			source.AwaitCount("out", 0)
			target.AwaitCount("in", 0)
		})
	}
}

func TestBridgeDeadLettersOnlyWhatCanNeverPass(t *testing.T) {
	source, target := bridged(t, settings.Bridge{ForwardingAddress: "in"})
	target.Config.MaxMessageSize, target.Config.MinLargeMessageSize = 2000, 1000
	target.start()
	medium, large := strings.Repeat("m", 3000), strings.Repeat("l", 1<<20)
	source.start().sendBodies("out", "before", medium, large, "after")
	target.expect("in", "before", "after")
	source.AwaitCount("DLQ", 2)
	if reason, _ := source.receive("DLQ", "", 1)[0].Properties.Get("_TRIVIUM_REASON"); !strings.Contains(reason.(string), "max-message-size") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestBridgeHasItsLoginsPermissions(t *testing.T) {
	guarded := []settings.SecuritySetting{{Match: "#"}}
	t.Run("password", func(t *testing.T) {
		source, target := bridged(t, settings.Bridge{})
		source.Config.Bridges[0].Password.Value = "wrong"
		target.start()
		source.start().awaitProblem("refused the login")
	})
	t.Run("send", func(t *testing.T) {
		source, target := bridged(t, settings.Bridge{User: "guest"})
		target.Config.SecuritySettings = guarded
		target.start()
		source.start().sendBodies("out", "kept")
		source.awaitProblem("not allowed")
		target.Stop()
		target.Config.SecuritySettings = nil
		target.start().expect("out", "kept")
	})
	t.Run("consume", func(t *testing.T) {
		source, target := bridged(t, settings.Bridge{User: "guest", Inbound: true})
		source.Config.SecuritySettings = guarded
		source.start().sendBodies("out", "kept")
		target.start().awaitProblem("not allowed")
		source.expect("out", "kept")
	})
}

func TestOnlyAManagerKeepsStamps(t *testing.T) {
	for user, stamped := range map[string]string{"admin": "someone", "guest": "guest"} {
		t.Run(user, func(t *testing.T) {
			source, target := bridged(t, settings.Bridge{User: user})
			target.Config.PopulateValidatedUser = true
			target.start()
			source.start().send("out", message.Message{Properties: message.Properties{{Name: "_AMQ_VALIDATED_USER", Value: "someone"}}})
			target.AwaitCount("out", 1)
			if got, _ := target.receive("out", "", 1)[0].Properties.Get("_AMQ_VALIDATED_USER"); got != stamped {
				t.Errorf("the user is %v", got)
			}
		})
	}
}

func TestLinkNoticesSilenceAndTriesTheNextConnector(t *testing.T) {
	source, target := bridged(t, settings.Bridge{})
	spare := newSite(t, "spare")
	bridge := &source.Config.Bridges[0]
	bridge.ConnectionTTL, bridge.StaticConnectors = 300*time.Millisecond, append(bridge.StaticConnectors, source.connector(spare)...)
	target.start()
	source.start().sendBodies("out", "first")
	source.AwaitCount("out", 0)
	target.Door.Lose(true, true)
	spare.start()
	source.sendBodies("out", "second")
	spare.expect("out", "second")
}

func TestBridgeKeepsTheRoutingTypeOfItsAddress(t *testing.T) {
	t.Run("deleted", func(t *testing.T) {
		source, target := bridged(t, settings.Bridge{ForwardingAddress: "in"})
		target.Config.AddressSettings = []settings.AddressSetting{{Match: "#", DefaultAddressRoutingType: settings.Multicast}}
		target.start()
		source.start().sendBodies("out", "first")
		source.AwaitCount("out", 0)
		must(t, target.Operator().DeleteQueue("in", true))
		must(t, target.Operator().DeleteAddress("in"))
		source.sendBodies("out", "second")
		target.expect("in", "second")
	})
	t.Run("a topic", func(t *testing.T) {
		source, target := bridged(t, settings.Bridge{ForwardingAddress: "news"})
		target.Config.Addresses = []settings.Address{{Name: "news", Multicast: []settings.Queue{{Name: "reader"}}}}
		target.start()
		source.start().sendBodies("out", "extra")
		target.AwaitCount("reader", 1)
	})
}

func TestInboundBridgeCannotTakeFromAClustersQueue(t *testing.T) {
	source, target := bridged(t, settings.Bridge{Inbound: true, ForwardingAddress: "in"})
	target.Config.Bridges[0].QueueName = "$cluster.forward.node.orders"
	source.start()
	target.start().awaitProblem("a cluster's own queues")
}
