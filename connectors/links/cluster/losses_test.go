package cluster_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/freeport"
)

func TestHandOverOutlastsACrashOfItsLeader(t *testing.T) {
	for _, step := range cluster.HandOverSteps {
		t.Run(step+" and a return", func(t *testing.T) { crashLeader(t, step, true) })
		t.Run(step+" and a removal", func(t *testing.T) { crashLeader(t, step, false) })
	}
}

func crashLeader(t *testing.T, step string, returns bool) {
	nodes, book := newNodes(t, 3), newLedger(t)
	// The lowest node id leads, and a start makes one.
	for _, n := range nodes {
		n.Start()
		n.Stop()
	}
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *node) int { return strings.Compare(a.ID, b.ID) })
	leader, follower, joiner := nodes[0], nodes[1], nodes[2]
	leader.Start()
	follower.Start()
	awaitMesh(leader, follower)
	book.work(follower)
	awaitMesh(leader, follower)
	follower.sendRound(0)
	book.await(groupCount)
	// What is in flight at a removal is in doubt.
	brokertest.Eventually(t, "empty queues", func() bool { return leader.Core().Remote().Remaining()+follower.Core().Remote().Remaining() == 0 })

	asked := follower.cluster().Stall(step)
	joiner.Start()
	brokertest.Eventually(t, "the step", asked.Load)
	leader.crash(1)
	if returns {
		leader.Start()
		awaitMesh(nodes...)
		book.work(joiner)
	} else {
		remove(leader, follower, joiner)
		awaitMesh(follower, joiner)
	}
	for round, sender := range []*node{joiner, follower} {
		sender.sendRound(round + 1)
		book.await((round + 2) * groupCount)
	}
	book.checkOneOwnerEach()
}

// A door that leads nowhere does not refuse, so a node behind one is lost as by a cut.
func TestANodeIsCutOffWhileHalfOfTheLivingAreSilent(t *testing.T) {
	t.Run("behind doors", func(t *testing.T) {
		nodes := newMesh(t, 3)
		awaitCut := func(from ...string) {
			t.Helper()
			brokertest.Eventually(t, "the verdict", func() bool { return slices.Equal(nodes[0].cluster().CutOffFrom(), sorted(from)) })
		}
		nodes[1].stop()
		nodes[2].stop()
		awaitCut(nodes[1].ID, nodes[2].ID)
		nodes[2].Start()
		awaitCut()
		nodes[2].stop()
		must(t, nodes[0].cluster().Remove(t.Context(), nodes[1].ID))
		awaitCut(nodes[2].ID)
	})
	t.Run("with ports that refuse", func(t *testing.T) {
		urls := []string{"tcp://" + freeport.Address(t), "tcp://" + freeport.Address(t), "tcp://" + freeport.Address(t)}
		nodes := newMesh(t, 3, func(n *node) {
			n.Config.Acceptors[0].URL = urls[slices.Index(n.all, n)]
			for index, url := range urls {
				n.Config.Connectors[index].URL = url
			}
		})
		nodes[1].stop()
		nodes[2].stop()
		brokertest.Eventually(t, "two deaths and no cut", func() bool {
			_, first := nodes[0].cluster().Absence(nodes[1].ID)
			_, second := nodes[0].cluster().Absence(nodes[2].ID)
			return first && second && nodes[0].cluster().CutOffFrom() == nil
		})
	})
}
