package cluster_test

import (
	"testing"

	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestInterruptedShedLeavesAGroupWithTheConsumerThatHasBegunIt(t *testing.T) {
	for name, interrupt := range map[string]func(home, holder *node){
		"cut link":     func(_, holder *node) { holder.Door.Cut() },
		"crashed home": func(home, _ *node) { home.crash(1); home.Start() },
	} {
		t.Run(name, func(t *testing.T) {
			nodes := newMesh(t, 3, withJobs)
			home, holder, group := nodes[0], nodes[1], groupAt(nodes[0])
			asked := holder.cluster().Stall("groups.fence")
			first := holder.Consume(jobs)
			home.Send(jobs, grouped(group, 0))
			first.Expect(group + " 0000")
			holder.AwaitCount(jobs.Name, 0)
			must(t, first.Close())
			home.Send(jobs, grouped(group, 1))
			holder.AwaitCount(jobs.Name, 1)

			other := nodes[2].Consume(jobs)
			brokertest.Eventually(t, "the start of a shed", asked.Load)
			second := holder.Consume(jobs)
			second.Expect(group + " 0001")
			home.Send(jobs, grouped(group, 2))
			interrupt(home, holder)
			second.Expect(group + " 0002")

			holder.AwaitCount(jobs.Name, 0)
			must(t, second.Close())
			home.Send(jobs, grouped(group, 3))
			other.Expect(group + " 0003")
		})
	}
}
