package links_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func (s *site) mirrorTo(to *site, filter ...string) {
	s.config.Mirrors = append(s.config.Mirrors, settings.Mirror{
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
	sites[0].t.Helper()
	calm, last := 0, int64(-1)
	brokertest.Eventually(sites[0].t, "mirrors without lag", func() bool {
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
	mirrors := source.config.Mirrors
	source.config.Mirrors = nil
	source.start()
	ctx, large, backlog := source.context(), noise(3<<20), numbered("m", 0, 6000)
	source.send("jobs", withNumber(backlog)...)
	source.sendBodies("private.jobs", "stays")
	must(t, source.client.Send(ctx, queue("files"), message.Message{Stream: bytes.NewReader(large), Durable: true}))
	subscriber, err := source.client.OpenReceiver(ctx, message.Destination{Name: "news.#", Kind: message.Topic}, connectors.ReceiverOptions{Subscription: "s", Durable: true})
	must(t, err)
	must(t, subscriber.Close())
	must(t, source.client.Send(ctx, message.Destination{Name: "news.a", Kind: message.Topic}, durable("news")))
	source.stop()

	source.config.Mirrors = mirrors
	source.start()
	brokertest.Eventually(t, "a lag", func() bool { link := source.link(); return link.Backlog >= 6002 && link.LagSeconds > 0 })
	target.start()
	settle(source)
	// After a restart the copies are on disk only, where the acks must find them.
	target.stop()
	target.start()
	source.receive("jobs", "odd AND n < 600", 300)
	source.receive("jobs", "n >= 3000 AND n < 5000", 2000)
	source.send("files", message.Message{Body: large[:2<<20], Durable: true}, message.Message{Body: []byte("not durable")})
	settle(source)
	source.stop()

	var unacked []string
	for number, body := range backlog {
		if number < 600 && number%2 == 0 || number >= 600 && number < 3000 || number >= 5000 {
			unacked = append(unacked, body)
		}
	}
	target.expect("jobs", unacked...)
	target.expect("files", string(large), string(large[:2<<20]))
	if target.count("private.jobs") != -1 {
		t.Error("an excluded queue was copied")
	}
	subscriber, err = target.client.OpenReceiver(ctx, message.Destination{Name: "news.#", Kind: message.Topic}, connectors.ReceiverOptions{Subscription: "s", Durable: true})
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
				target.door.lose(true, false)
			}
			more := numbered("m", (round*4+step)*100, (round*4+step+1)*100)
			source.sendBodies("jobs", more...)
			taken := random.IntN(80)
			source.receive("jobs", "", taken)
			unacked = append(unacked, more...)[taken:]
		}
		lag := int(source.link().Backlog)
		source.crash(random.Uint64())
		target.crash(random.Uint64())
		target.start()

		var copies []string
		if target.count("jobs") > 0 {
			page, _, err := target.operator().Browse(target.context(), "jobs", "", "", 1000)
			must(t, err)
			for len(page) > 0 {
				copies, page = append(copies, string(page[0].Envelope.Body)), page[1:]
			}
		}
		known := unacked[:min(len(unacked), 1000-100*4)]
		if lacking := slices.DeleteFunc(slices.Clone(known), func(body string) bool { return slices.Contains(copies, body) }); len(lacking) > lag {
			t.Fatalf("round %d: the mirror lacks %d messages, and the lag was %d", round, len(lacking), lag)
		}
		if short := len(unacked) - max(target.count("jobs"), 0); short > lag {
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
	away.door.leadTo("")
	home.sendBodies("jobs", "lagging")
	home.crash(1)
	away.door.leadTo(away.address())

	if got := bodiesOf(away.receive("jobs", "", 2)); !slices.Equal(got, []string{"1", "2"}) {
		t.Fatalf("the mirror gave %q", got)
	}
	away.sendBodies("jobs", "5")
	away.sendBodies("new", "6")
	settle(home.start(), away)
	// The clients are still away, and take one more.
	away.receive("jobs", "", 1)
	settle(home, away)

	if count := away.count("jobs"); count != 3 {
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
	home.crash(1)
	away.stop()
	away.config.AddressQueueScanPeriod = 5 * time.Millisecond
	away.start().expect("jobs", "1", "2")
	// Each of these takes two scans to go.
	for range 2 {
		away.sendBodies("unused", "passing")
		away.expect("unused", "passing")
		away.awaitCount("unused", -1)
	}
	if away.count("jobs") != 0 {
		t.Fatal("the emptied queue was auto-deleted")
	}
	home.start().awaitCount("jobs", 0)
	away.awaitCount("jobs", -1)
}

func TestMirrorRefillsALostQueueThoughAnAnswerIsLost(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start().sendBodies("jobs", "old")
	settle(source)
	must(t, target.operator().DeleteQueue("jobs", true))
	target.door.lose(false, true)
	source.sendBodies("jobs", "new")
	target.awaitCount("jobs", 1)
	target.door.cut()
	target.awaitCount("jobs", 2)
}

func TestClientsMoveBackToASiteThatLostItsDisk(t *testing.T) {
	lost, away := mirrored(t)
	rebuilt := newSite(t, "rebuilt")
	rebuilt.mirrorTo(away)
	away.mirrorTo(rebuilt)
	away.start()
	lost.start().sendBodies("jobs", "1", "2")
	settle(lost)
	lost.stop()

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
	third.awaitCount("jobs", 1)
	settle(sites...)
	first.expect("jobs", "once")
	third.awaitCount("jobs", 0)
	must(t, first.operator().DeleteQueue("jobs", true))
}

func TestOneWayMirrorLeavesItsSourceAlone(t *testing.T) {
	source, target := mirrored(t)
	target.start()
	source.start().sendBodies("jobs", "1", "2")
	target.expect("jobs", "1", "2")
	source.stop()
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
	must(t, source.operator().DeleteQueue("deleted", true))
	must(t, source.operator().DeleteQueue("in use", true))
	must(t, target.operator().DeleteQueue("lost", true))
	source.sendBodies("lost", "new")
	target.awaitCount("deleted", -1)
	target.awaitCount("lost", 2)

	target.door.leadTo("")
	must(t, source.operator().DeleteQueue("deleted unseen", true))
	must(t, source.operator().DeleteQueue("made anew", true))
	must(t, source.operator().CreateQueue(core.NewQueue{Name: "made anew", Address: "elsewhere", RoutingType: settings.Anycast, Durable: true}))
	source.sendBodies("elsewhere", "new")
	source.stop()
	target.door.leadTo(target.address())
	settle(source.start())

	target.awaitCount("deleted unseen", -1)
	target.expect("in use", "own")
	target.expect("made anew", "new")
	if facts, _ := target.running.Core().FindQueue("made anew"); facts.Address != "elsewhere" {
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
	home.awaitCount("jobs", len(bodies))
	brokertest.Eventually(t, "one message that is not due", func() bool {
		settle(home, away)
		here, err := home.operator().Queue("jobs")
		must(t, err)
		there, err := away.operator().Queue("jobs")
		must(t, err)
		return here.Scheduled == 1 && there.Scheduled == 1 && away.count("jobs") == len(bodies)
	})
	home.expect("jobs", bodies...)
	_, err := home.operator().Purge(home.context(), core.Selection{Queue: "jobs"}, nil)
	must(t, err)
	away.awaitCount("jobs", 0)
	brokertest.Eventually(t, "the purge on the mirror", func() bool {
		there, err := away.operator().Queue("jobs")
		return err == nil && there.Scheduled == 0
	})
}

func TestMirrorSaysWhyItLags(t *testing.T) {
	t.Run("permission", func(t *testing.T) {
		source, target := mirrored(t)
		source.config.Mirrors[0].User = "guest"
		target.start()
		source.start().awaitProblem("manage")
	})
	t.Run("room", func(t *testing.T) {
		source, target := mirrored(t)
		target.config.AddressSettings = []settings.AddressSetting{{Match: "jobs", AddressFullPolicy: settings.Block, MaxSizeMessages: new(1)}}
		target.start().sendBodies("jobs", "own")
		source.start().sendBodies("jobs", "copy")
		source.awaitProblem("max-size-messages")
		source.sendBodies("other", "passes")
		target.expect("other", "passes")
		target.receive("jobs", "", 1)
		settle(source)
		target.expect("jobs", "copy")
	})
}
