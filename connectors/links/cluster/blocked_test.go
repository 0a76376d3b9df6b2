package cluster_test

import (
	"fmt"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

const roomForJobs = 4

var withLittleRoom = withAddressSetting(settings.AddressSetting{Match: jobs.Name, MaxSizeMessages: new(roomForJobs), AddressFullPolicy: settings.Block})

// sendGroups sends one message of each group in turn, and returns their bodies by group.
func (n *node) sendGroups(groups []string, count int) map[string][]string {
	sent := map[string][]string{}
	for number := range count {
		for _, group := range groups {
			one := grouped(group, number)
			n.Send(jobs, one)
			sent[group] = append(sent[group], string(one.Body))
		}
	}
	return sent
}

func (n *node) expectGroups(sent map[string][]string) {
	n.T.Helper()
	total, got := 0, map[string][]string{}
	for _, bodies := range sent {
		total += len(bodies)
	}
	consumer := n.Consume(jobs)
	for range total {
		one := consumer.Messages(1)[0]
		got[one.Group] = append(got[one.Group], string(one.Body))
	}
	for group, bodies := range sent {
		same(n.T, got[group], bodies)
	}
}

func TestFullHolderGivesUpTheGroupsOfSeveralHomes(t *testing.T) {
	nodes := newMesh(t, 3, withJobs, withLittleRoom)
	holder := nodes[1].Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	sent := nodes[0].sendGroups([]string{groupAt(nodes[0]), groupAt(nodes[2])}, 2*roomForJobs)
	nodes[1].AwaitCount(jobs.Name, roomForJobs)
	must(t, holder.Close())
	nodes[2].expectGroups(sent)
}

func TestWhyBlamesNoApplicationForWhatWaitsForAFullNode(t *testing.T) {
	nodes := newMesh(t, 2, withLittleRoom)
	nodes[1].Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	nodes[0].awaitKnown(jobs.Name)
	nodes[0].sendGroups([]string{groupAt(nodes[0])}, 3*roomForJobs)
	nodes[0].awaitExplanation("$cluster.groups."+jobs.Name, "have their home here")
	// A consumer is blamed only for what it has held for a second.
	brokertest.Eventually(t, "a link that waits", func() bool {
		why, _ := nodes[0].Operator().Why("$cluster.move." + nodes[1].ID + "." + jobs.Name)
		return why.Queue.OldestUnackedSeconds > 1.1 && len(why.Causes) == 2 && why.Causes[0].Code == "link" && why.Causes[1].Code == "blocked-memory"
	})
}

func TestGroupsPassThroughAFullNodeWhoseConsumerHasLeft(t *testing.T) {
	nodes := newMesh(t, 3, withJobs, withLittleRoom)
	first := nodes[1].Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	sent := nodes[0].sendGroups([]string{groupAt(nodes[0])}, 3*roomForJobs)
	nodes[1].AwaitCount(jobs.Name, roomForJobs)
	must(t, first.Close())
	second := nodes[2].Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	brokertest.Eventually(t, fmt.Sprint(roomForJobs, " messages on the second node"), func() bool { return nodes[2].Count(jobs.Name) >= roomForJobs })
	must(t, second.Close())
	nodes[0].expectGroups(sent)
}
