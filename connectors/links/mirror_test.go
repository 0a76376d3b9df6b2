package links_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func (s *site) mirrorTo(to *site, filter ...string) {
	s.Config.Mirrors = append(s.Config.Mirrors, settings.Mirror{
		Name: "m", StaticConnectors: s.connector(to), User: "admin", Password: secret, AddressFilter: filter, Retry: quick,
	})
}

func mirrored(t *testing.T, filter ...string) (source, target *site) {
	t.Helper()
	t.Parallel()
	source, target = newSite(t, "source"), newSite(t, "target")
	source.mirrorTo(target, filter...)
	return source, target
}

// settle waits until no mirror has lagged or copied anything since the last look at them all.
func settle(sites ...*site) {
	sites[0].T.Helper()
	calm, last := 0, int64(-1)
	brokertest.Eventually(sites[0].T, "mirrors without lag", func() bool {
		copied := int64(0)
		for _, s := range sites {
			link := s.link()
			if copied += link.Forwarded; !link.Connected || link.Backlog > 0 || link.LagSeconds > 0 {
				calm = -1
			}
		}
		if calm++; copied != last {
			calm, last = 0, copied
		}
		return calm > 1
	})
}

func withNumber(bodies []string) (messages []message.Message) {
	for number, body := range bodies {
		one := durable(body)
		one.Properties = message.Properties{{Name: "n", Value: number}, {Name: "odd", Value: number%2 == 1}}
		messages = append(messages, one)
	}
	return messages
}

func TestMirrorCopiesWhatIsQueuedAndWhatFollows(t *testing.T) {
	source, target := mirrored(t, "!private")
	mirrors := source.Config.Mirrors
	source.Config.Mirrors = nil
	source.start()
	ctx, large, backlog := source.Context(), noise(3<<20), numbered("m", 0, 6000)
	source.send("jobs", withNumber(backlog)...)
	source.sendBodies("private.jobs", "stays")
	must(t, source.Client.Send(ctx, queue("files"), message.Message{Stream: bytes.NewReader(large), Durable: true}))
	subscriber, err := source.Client.OpenReceiver(ctx, topic("news.#"), connectors.ReceiverOptions{Subscription: "s", Durable: true})
	must(t, err)
	must(t, subscriber.Close())
	must(t, source.Client.Send(ctx, topic("news.a"), durable("news")))
	source.Stop()

	source.Config.Mirrors = mirrors
	source.start()
	brokertest.Eventually(t, "a lag", func() bool { link := source.link(); return link.Backlog >= 6002 && link.LagSeconds > 0 })
	target.start()
	settle(source)
	// After a restart the copies are on disk only, where the acks must find them.
	target.Stop()
	target.start()
	source.receive("jobs", "odd AND n < 600", 300)
	source.receive("jobs", "n >= 3000 AND n < 5000", 2000)
	source.send("files", message.Message{Body: large[:2<<20], Durable: true}, message.Message{Body: []byte("not durable")})
	settle(source)
	source.Stop()

	var unacked []string
	for number, body := range backlog {
		if number < 600 && number%2 == 0 || number >= 600 && number < 3000 || number >= 5000 {
			unacked = append(unacked, body)
		}
	}
	target.expect("jobs", unacked...)
	target.expect("files", string(large), string(large[:2<<20]))
	if target.Count("private.jobs") != -1 {
		t.Error("an excluded queue was copied")
	}
	subscriber, err = target.Client.OpenReceiver(ctx, topic("news.#"), connectors.ReceiverOptions{Subscription: "s", Durable: true})
	must(t, err)
	delivery, err := subscriber.Receive(ctx)
	if must(t, err); delivery.Address != "news.a" {
		t.Errorf("the subscription has a message for %q", delivery.Address)
	}
}

func TestMirrorLacksNoMoreThanItsLagWhenTheSourceIsKilled(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start()
	random := rand.New(rand.NewPCG(4, 4))
	var unacked []string
	for round := range 8 {
		for step := range 4 {
			if round%2 == 1 && step == 3 {
				target.Door.Lose(true, false)
			}
			more := numbered("m", (round*4+step)*100, (round*4+step+1)*100)
			source.sendBodies("jobs", more...)
			taken := random.IntN(80)
			source.receive("jobs", "", taken)
			unacked = append(unacked, more...)[taken:]
		}
		lag := int(source.link().Backlog)
		source.Crash(random.Uint64())
		target.Crash(random.Uint64())
		target.start()

		var copies []string
		if target.Count("jobs") > 0 {
			page, _, err := target.Operator().Browse(target.Context(), "jobs", "", "", 1000)
			must(t, err)
			for len(page) > 0 {
				copies, page = append(copies, string(page[0].Envelope.Body)), page[1:]
			}
		}
		known := unacked[:min(len(unacked), 1000-100*4)]
		if lacking := slices.DeleteFunc(slices.Clone(known), func(body string) bool { return slices.Contains(copies, body) }); len(lacking) > lag {
			t.Fatalf("round %d: the mirror lacks %d messages, and the lag was %d", round, len(lacking), lag)
		}
		if short := len(unacked) - max(target.Count("jobs"), 0); short > lag {
			t.Fatalf("round %d: the mirror is %d messages short, and the lag was %d", round, short, lag)
		}
		settle(source.start())
	}
	target.expect("jobs", unacked...)
}

func TestClientsMoveToTheMirrorAndBack(t *testing.T) {
	home, away := mirrored(t)
	away.mirrorTo(home)
	away.start()
	home.start().sendBodies("jobs", "1", "2", "3", "4")
	settle(home, away)
	away.Door.LeadTo("")
	home.sendBodies("jobs", "lagging")
	home.Crash(1)
	away.Door.LeadTo(away.Address())

	if got := bodiesOf(away.receive("jobs", "", 2)); !slices.Equal(got, []string{"1", "2"}) {
		t.Fatalf("the mirror gave %q", got)
	}
	away.sendBodies("jobs", "5")
	away.sendBodies("new", "6")
	settle(home.start(), away)
	// The clients are still away, and take one more.
	away.receive("jobs", "", 1)
	settle(home, away)

	if count := away.Count("jobs"); count != 3 {
		t.Errorf("the mirror has %d messages", count)
	}
	home.expect("jobs", "4", "lagging", "5")
	home.expect("new", "6")
	settle(home, away)
	away.expect("jobs")
	away.expect("new")
	if there, back := home.link().Forwarded, away.link().Forwarded; there != 1 || back != 2 {
		t.Errorf("%d messages were copied since the return, and %d the other way", there, back)
	}
}

func TestEmptiedMirrorRemembersItsAcksUntilTheSourceReturns(t *testing.T) {
	home, away := mirrored(t)
	away.mirrorTo(home)
	away.start()
	home.start().sendBodies("jobs", "1", "2")
	settle(home, away)
	home.Crash(1)
	away.Stop()
	away.Config.AddressQueueScanPeriod = 5 * time.Millisecond
	away.start().expect("jobs", "1", "2")
	// Each of these takes two scans to go.
	for range 2 {
		away.sendBodies("unused", "passing")
		away.expect("unused", "passing")
		away.AwaitCount("unused", -1)
	}
	if away.Count("jobs") != 0 {
		t.Fatal("the emptied queue was auto-deleted")
	}
	home.start().AwaitCount("jobs", 0)
	away.AwaitCount("jobs", -1)
}

func TestMirrorRefillsALostQueueThoughAnAnswerIsLost(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start().sendBodies("jobs", "old")
	settle(source)
	must(t, target.Operator().DeleteQueue("jobs", true))
	target.Door.Lose(false, true)
	source.sendBodies("jobs", "new")
	target.AwaitCount("jobs", 1)
	target.Door.Cut()
	target.AwaitCount("jobs", 2)
}

func TestClientsMoveBackToASiteThatLostItsDisk(t *testing.T) {
	lost, away := mirrored(t)
	rebuilt := newSite(t, "rebuilt")
	rebuilt.mirrorTo(away)
	away.mirrorTo(rebuilt)
	away.start()
	lost.start().sendBodies("jobs", "1", "2")
	settle(lost)
	lost.Stop()

	settle(rebuilt.start(), away)
	rebuilt.expect("jobs", "1", "2")
	settle(rebuilt, away)
	away.expect("jobs")
}

func TestMirrorsInARingDoNotLoop(t *testing.T) {
	first, second := mirrored(t)
	third := newSite(t, "third")
	second.mirrorTo(third)
	third.mirrorTo(first)
	sites := []*site{first.start(), second.start(), third.start()}
	first.sendBodies("jobs", "once")
	third.AwaitCount("jobs", 1)
	settle(sites...)
	first.expect("jobs", "once")
	third.AwaitCount("jobs", 0)
	must(t, first.Operator().DeleteQueue("jobs", true))
}

func TestOneWayMirrorLeavesItsSourceAlone(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start().sendBodies("jobs", "1", "2")
	target.expect("jobs", "1", "2")
	source.Stop()
	source.start().sendBodies("jobs", "3")
	settle(source)
	target.expect("jobs", "3")
	source.expect("jobs", "1", "2", "3")
}

func TestMirrorFollowsQueuesThatComeAndGo(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start()
	for _, name := range []string{"deleted", "deleted unseen", "made anew", "lost", "in use"} {
		source.sendBodies(name, "old")
	}
	settle(source)
	target.sendBodies("in use", "own")
	must(t, source.Operator().DeleteQueue("deleted", true))
	must(t, source.Operator().DeleteQueue("in use", true))
	must(t, target.Operator().DeleteQueue("lost", true))
	source.sendBodies("lost", "new")
	target.AwaitCount("deleted", -1)
	target.AwaitCount("lost", 2)

	target.Door.LeadTo("")
	must(t, source.Operator().DeleteQueue("deleted unseen", true))
	must(t, source.Operator().DeleteQueue("made anew", true))
	must(t, source.Operator().CreateQueue(core.NewQueue{Name: "made anew", Address: "elsewhere", RoutingType: settings.Anycast, Durable: true}))
	source.sendBodies("elsewhere", "new")
	source.Stop()
	target.Door.LeadTo(target.Address())
	settle(source.start())

	target.AwaitCount("deleted unseen", -1)
	target.expect("in use", "own")
	target.expect("made anew", "new")
	if facts, _ := target.Core().FindQueue("made anew"); facts.Address != "elsewhere" {
		t.Errorf("the queue is on %q", facts.Address)
	}
}

func TestMirrorHoldsAScheduledMessageOnce(t *testing.T) {
	home, away := mirrored(t)
	away.mirrorTo(home)
	settle(away.start(), home.start())
	var soon []message.Message
	bodies := numbered("m", 0, 50)
	for number, body := range bodies {
		one := durable(body)
		one.DeliverAt = time.Now().Add(time.Duration(100+number) * time.Millisecond)
		soon = append(soon, one)
	}
	home.send("jobs", append(soon, message.Message{Durable: true, DeliverAt: time.Now().Add(time.Hour)})...)
	home.AwaitCount("jobs", len(bodies))
	brokertest.Eventually(t, "one message that is not due", func() bool {
		settle(home, away)
		here, err := home.Operator().Queue("jobs")
		must(t, err)
		there, err := away.Operator().Queue("jobs")
		must(t, err)
		return here.Scheduled == 1 && there.Scheduled == 1 && away.Count("jobs") == len(bodies)
	})
	home.expect("jobs", bodies...)
	_, err := home.Operator().Purge(home.Context(), core.Selection{Queue: "jobs"}, nil)
	must(t, err)
	away.AwaitCount("jobs", 0)
	brokertest.Eventually(t, "the purge on the mirror", func() bool {
		there, err := away.Operator().Queue("jobs")
		return err == nil && there.Scheduled == 0
	})
}

func (s *site) whyNamesMirror(name string) bool {
	why, err := s.Operator().Why(name)
	must(s.T, err)
	return slices.ContainsFunc(why.Causes, func(cause report.Cause) bool { return cause.Code == "link" && strings.Contains(cause.Text, "mirror") })
}

func TestMirrorSaysWhyItLags(t *testing.T) {
	t.Run("permission", func(t *testing.T) {
		source, target := mirrored(t)
		source.Config.Mirrors[0].User = "guest"
		target.start()
		source.start().awaitProblem("manage")
		source.sendBodies("jobs", "stays")
		if !source.whyNamesMirror("jobs") {
			t.Error("why does not name the mirror")
		}
	})
	t.Run("room", func(t *testing.T) {
		source, target := mirrored(t)
		target.Config.AddressSettings = []settings.AddressSetting{{Match: "jobs", AddressFullPolicy: settings.Block, MaxSizeMessages: new(1)}}
		target.start().sendBodies("jobs", "own")
		source.start().sendBodies("jobs", "copy")
		source.awaitProblem("max-size-messages")
		source.sendBodies("other", "passes")
		target.expect("other", "passes")
		if !source.whyNamesMirror("jobs") || source.whyNamesMirror("other") {
			t.Error("why does not name the mirror for the one queue that waits")
		}
		target.receive("jobs", "", 1)
		settle(source)
		target.expect("jobs", "copy")
	})
}

func TestMirrorWaitsAtAMessagePastItsMaxMessageSize(t *testing.T) {
	for name, size := range map[string]int{"small": 3000, "large": 3 << 20} {
		t.Run(name, func(t *testing.T) {
			source, target := mirrored(t)
			target.Config.MaxMessageSize, target.Config.MinLargeMessageSize = 2000, 1000
			target.start()
			big, fitting := strings.Repeat("b", size), strings.Repeat("f", 2000)
			source.start().sendBodies("jobs", big, "after")
			source.sendBodies("other", fitting)
			source.awaitProblem("max-message-size is 2000")
			target.expect("other", fitting)
			if copies, backlog := target.Count("jobs"), source.link().Backlog; copies > 0 || backlog < 2 {
				t.Fatalf("the mirror has %d messages, and the backlog is %d", copies, backlog)
			}
			source.receive("jobs", "", 1)
			settle(source)
			target.expect("jobs", "after")
		})
	}
}

func TestMirrorsSourceBoundsTheQueuesThatItsTargetNames(t *testing.T) {
	source, target := mirrored(t)
	const names, nameBytes, mostBytes = 40, 1 << 20, 32 << 20
	peers := make(chan *links.Peer, 1)
	// This target answers no call, so no name is ever done with.
	target.start().Running.Links().Serve("mirror", func(peer *links.Peer) (links.Handler, error) {
		peers <- peer
		return links.Handler{Received: func([]byte, func([]byte, error)) {}}, nil
	})
	source.start()
	peer := <-peers
	for _, name := range numbered(strings.Repeat("q", nameBytes), 0, names) {
		must(t, peer.Notify([]byte(name)))
	}
	source.AwaitLog("too many queues")
	if kept := source.link().Backlog; kept == 0 || kept*nameBytes > mostBytes {
		t.Errorf("the source keeps %d names", kept)
	}
}

func TestMirrorsTargetBoundsTheLargeMessagesThatAwaitAnUpdate(t *testing.T) {
	t.Parallel()
	const mostQueues, mostMessages = 32, 4096
	source, target := newSite(t, "source").start(), newSite(t, "target").start()
	peer := source.dialService(target, "mirror")
	headWith := func(padding int) []byte {
		return storedForm(envelope.FromModel(&message.Message{Durable: true, Properties: message.Properties{{Name: "p", Value: strings.Repeat("p", padding)}}}))
	}
	call := func(content []byte) error { _, err := peer.Call(source.Context(), content); return err }
	refused := func(what string, content []byte) {
		t.Helper()
		if err := call(content); !errors.Is(err, core.ErrLimit) {
			t.Fatalf("%s gave %v", what, err)
		}
	}
	head, part := headWith(1), []byte("x")

	names := numbered("q", 0, mostQueues)
	for _, name := range names {
		must(t, call(links.BodyCall(name, 1, head, part, false)))
	}
	refused("one queue more", links.BodyCall("more", 1, head, part, false))
	// Those that have begun go on, and each that ends makes room.
	must(t, call(links.BodyCall(names[0], 1, nil, part, true)))
	must(t, call(links.BodyCall(names[0], 2, head, part, false)))
	refused("a second unfinished body", links.BodyCall(names[0], 3, head, part, false))
	must(t, call(links.DropCall(names[1])))

	heavy := headWith(1<<20 + 100)
	for sequence := range uint64(3) {
		must(t, call(links.BodyCall("heavy", sequence, heavy, part, true)))
	}
	// A malformed one is remembered too, and needs no sync.
	for sequence := range uint64(mostMessages) {
		must(t, call(links.BodyCall("many", sequence, []byte("junk"), part, true)))
	}
	refused("a fourth head of 1 MiB", links.BodyCall("heavy", 3, heavy, part, true))
	refused("one message more", links.BodyCall("many", mostMessages, head, part, true))
}

func TestMirrorCopiesTheLargeMessagesOfManyQueues(t *testing.T) {
	source, target := mirrored(t)
	source.Config.MinLargeMessageSize = 1000
	source.start()
	names, large := numbered("q", 0, 40), string(noise(2000))
	for _, name := range names {
		source.sendBodies(name, large, large+name)
	}
	target.start()
	settle(source)
	for _, name := range names {
		target.expect(name, large, large+name)
	}
}

func TestMirrorKeepsTheQueueOfAnMQTTSessionThroughItsRestart(t *testing.T) {
	source, target := mirrored(t)
	// This subscription's queue is named like a session's.
	const name = "$mqtt.device"
	source.ClientID = "$mqtt"
	target.start()
	subscriber, err := source.start().Client.OpenReceiver(source.Context(), topic("news"), connectors.ReceiverOptions{Subscription: "device", Durable: true})
	must(t, err)
	must(t, subscriber.Close())
	must(t, source.Client.Send(source.Context(), topic("news"), durable("kept")))
	settle(source)
	target.AwaitCount(name, 1)
	source.Stop()
	target.Stop()
	if count := target.start().Count(name); count != 1 {
		t.Errorf("the queue has %d messages", count)
	}
}
