package cluster_test

import (
	"testing"

	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestRequestThatComesAfterItsShedLeavesNoFence(t *testing.T) {
	cut := func(_, holder *node) { holder.Door.Cut() }
	crash := func(home, _ *node) { home.crash(1); home.Start() }
	for name, given := range map[string]struct {
		subject     string
		interrupt   func(home, holder *node)
		lossIsKnown bool
	}{
		"fence on a cut link":       {"groups.fence", cut, true},
		"fence on a half-open link": {"groups.fence", cut, false},
		"fence of a crashed home":   {"groups.fence", crash, true},
		"lift on a cut link":        {"groups.lift", cut, true},
		"lift on a half-open link":  {"groups.lift", cut, false},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := newMesh(t, 3, withJobs)
			home, holder, group := nodes[0], nodes[1], groupAt(nodes[0])
			late := holder.cluster().Delay(given.subject)
			first := holder.Consume(jobs)
			home.Send(jobs, grouped(group, 0))
			first.Expect(group + " 0000")
			holder.AwaitCount(jobs.Name, 0)
			must(t, first.Close())
			home.Send(jobs, grouped(group, 1))
			holder.AwaitCount(jobs.Name, 1)

			other := nodes[2].Consume(jobs)
			brokertest.Eventually(t, "the request", func() bool { return late.Load() != nil })
			given.interrupt(home, holder)
			// The home sends this one on only when the shed has ended.
			home.Send(jobs, grouped(group, 2))
			other.Expect(group+" 0001", group+" 0002")
			nodes[2].AwaitCount(jobs.Name, 0)
			must(t, other.Close())

			(*late.Load())(given.lossIsKnown)
			second := holder.Consume(jobs)
			home.Send(jobs, grouped(group, 3))
			unacked, err := second.Receive(holder.Context())
			must(t, err)
			// A lift raises its fence again, and waits for what is unsettled.
			(*late.Load())(given.lossIsKnown)
			must(t, unacked.Ack(holder.Context()))
			home.Send(jobs, grouped(group, 4))
			second.Expect(group + " 0004")
		})
	}
}
