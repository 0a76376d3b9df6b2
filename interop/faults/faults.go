//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/trivium-mq/trivium/interop/faults/history"
)

// fault breaks something and mends it again.
type fault struct {
	name   string
	inject func(*trial, blow)
}

// blow is what the seed chooses for one fault.
type blow struct {
	fault
	// first is the broker that is hit, and second another. In a pair they are the active one and the standby.
	first, second *broker
	// brief is well within a lease or a link's connection-ttl, and long may be on either side of it.
	brief, long time.Duration
}

var (
	killFaults = []fault{
		{"kill", func(t *trial, b blow) { t.restart(b.brief, b.first) }},
		{"kill all", func(t *trial, b blow) { t.restart(b.brief, t.brokers...) }},
		{"kill, and again while it starts", func(t *trial, b blow) {
			t.restart(0, b.first)
			t.sleep(b.brief)
			t.restart(0, b.first)
		}},
		{"pause", func(t *trial, b blow) {
			b.first.signal(syscall.SIGSTOP)
			t.sleep(b.long)
			b.first.signal(syscall.SIGCONT)
		}},
	}

	linkFaults = slices.Concat(killFaults, []fault{
		{"cut links", func(t *trial, b blow) {
			b.first.relay.Cut()
			t.sleep(b.long)
		}},
		{"silence links", func(t *trial, b blow) {
			b.first.relay.Silence()
			b.second.relay.Silence()
			t.sleep(b.long)
		}},
		{"lose answers, then cut links", func(t *trial, b blow) { t.loseAnswers(b.brief) }},
		{"lose answers, then kill", func(t *trial, b blow) {
			t.loseAnswers(b.brief)
			t.restart(0, b.first)
		}},
	})

	pairFaults = slices.Concat(killFaults, []fault{
		{"kill until the other serves", func(t *trial, b blow) {
			b.first.kill()
			t.awaitConfirmations(b.second)
			b.first.start()
		}},
		{"stop until the other serves", func(t *trial, b blow) {
			b.first.end(syscall.SIGTERM)
			t.awaitConfirmations(b.second)
			b.first.start()
		}},
	})

	directoryFaults = slices.Concat(pairFaults, []fault{
		{"pause, then kill", func(t *trial, b blow) {
			b.first.signal(syscall.SIGSTOP)
			t.sleep(b.brief)
			t.restart(b.brief, b.first)
		}},
	})

	postgresFaults = slices.Concat(pairFaults, []fault{
		{"pause past the lease", func(t *trial, b blow) {
			t.depose(b, func() { b.first.signal(syscall.SIGSTOP) }, func() { b.first.signal(syscall.SIGCONT) })
		}},
		{"silence the database's link past the lease", func(t *trial, b blow) { t.depose(b, b.first.relay.Silence, b.first.relay.Mend) }},
		{"cut the database's link", func(t *trial, b blow) {
			b.first.relay.Cut()
			t.sleep(b.long)
		}},
		{"lose the database's answers", func(t *trial, b blow) { t.loseAnswers(b.brief) }},
		{"restart the database", func(t *trial, _ blow) { t.failed(t.database.Restart()) }},
		{"crash the database", func(t *trial, _ blow) {
			t.database.Crash()
			t.failed(t.database.Restart())
		}},
	})
)

// plan deals the faults like cards, so that every kind comes once before any comes twice.
func plan(random *rand.Rand, faults []fault, brokers []*broker, count int) (blows []blow) {
	for len(blows) < count {
		for _, index := range random.Perm(len(faults)) {
			order := random.Perm(len(brokers))
			blows = append(blows, blow{faults[index], brokers[order[0]], brokers[order[1]],
				time.Duration(10+random.IntN(200)) * time.Millisecond, time.Duration(100+random.IntN(1700)) * time.Millisecond})
		}
	}
	return blows[:count]
}

func (t *trial) restart(after time.Duration, brokers ...*broker) {
	for _, b := range brokers {
		b.kill()
	}
	t.sleep(after)
	for _, b := range brokers {
		b.start()
	}
}

// loseAnswers has requests take effect whose sender never learns of it.
func (t *trial) loseAnswers(duration time.Duration) {
	for _, b := range t.brokers {
		b.relay.HoldAnswers()
	}
	t.sleep(duration)
	for _, b := range t.brokers {
		b.relay.Cut()
	}
}

// depose holds the active broker back until the other confirms, and lets it go with a
// send already waiting in its socket. That send must never be confirmed.
func (t *trial) depose(b blow, hold, release func()) {
	// The broker may have stepped down by itself just now, and then there is no such send.
	witness, err := t.openSTOMP(b.first, "")
	hold()
	t.awaitConfirmations(b.second)
	if err != nil {
		release()
		return
	}
	late := []history.Event{witness.newMessage("plain")}
	t.history.Add(history.Sending, late...)
	witness.stageSend(late[0], "receipt:late")
	_ = witness.Flush()
	release()
	t.lateSends++
	t.clients.Go(func() {
		defer witness.end()
		if witness.Expect("RECEIPT") == nil {
			t.history.Add(history.Confirmed, late...)
		}
	})
}
