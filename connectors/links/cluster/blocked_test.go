package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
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

func TestSlotPassesThroughAFullNodeWhoseSelectorDoesNotMatch(t *testing.T) {
	nodes := newMesh(t, 3, withJobs, withLittleRoom)
	var consumers []*linktest.Consumer
	for _, n := range nodes {
		consumers = append(consumers, n.Open(jobs, connectors.ReceiverOptions{Selector: "colour = '" + n.Config.Name + "'"}))
	}
	awaitMesh(nodes...)
	home, group := nodes[2], groupAt(nodes[2])
	var bodies []string
	for number := range 2 * roomForJobs {
		one := coloured(nodes[min(number, 2)].Config.Name, fmt.Sprint("m", number))
		one.Group, bodies = group, append(bodies, string(one.Body))
		home.Send(jobs, one)
	}
	// The second node gets all of these with the slot, and has neither room nor a consumer for most.
	nodes[0].AwaitCount(jobs.Name, roomForJobs)
	home.AwaitCount("$cluster.move."+nodes[0].ID+"."+jobs.Name, roomForJobs)
	consumers[0].Expect(bodies[0])
	consumers[1].Expect(bodies[1])
	for _, body := range bodies[2:] {
		consumers[2].Expect(body)
	}
}

func TestQueueThatHasMovedAwayLiftsNoLimitOfItsAddress(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: news.Name, MaxSizeMessages: new(roomForJobs), AddressFullPolicy: settings.Block}))
	moving := connectors.ReceiverOptions{Subscription: "moving", Shared: true, Durable: true}
	must(t, nodes[1].Open(news, moving).Close())
	left := nodes[1].subscriptions()[0]
	nodes[1].SendBodies(news, "moves")
	far := nodes[0].Open(news, moving)
	far.Expect("moves")
	nodes[1].AwaitCount(left, 0)

	nodes[1].Open(news, connectors.ReceiverOptions{Subscription: "slow", Shared: true, Prefetch: 1})
	group := groupAt(nodes[0])
	for number := range 2 * roomForJobs {
		nodes[0].Send(news, grouped(group, number))
		far.Take(1)
	}
	slow := slices.DeleteFunc(nodes[1].subscriptions(), func(name string) bool { return name == left })[0]
	nodes[1].AwaitLog("A producer is blocked")
	nodes[1].AwaitCount(slow, roomForJobs)
	nodes[0].AwaitCount("$cluster.move."+nodes[1].ID+"."+news.Name, roomForJobs)
}

func TestFullNodesSwapSlotsForTheirSelectors(t *testing.T) {
	all := newMesh(t, 3, withLittleRoom)
	// A node that has the queue takes no send while that is full.
	nodes, sender := all[:2], all[2]
	bodies := numbered("m", 0, 2*roomForJobs)
	var backlog []message.Message
	for index, home := range nodes {
		group := groupAt(home)
		inGroup := func(one message.Message) message.Message {
			one.Group = group
			return one
		}
		picker := nodes[1-index].Open(jobs, connectors.ReceiverOptions{Selector: "colour = '" + group + "'"})
		awaitMesh(all...)
		sender.Send(jobs, inGroup(coloured(group, "picks the holder")))
		picker.Expect("picks the holder")
		for _, body := range bodies {
			backlog = append(backlog, inGroup(coloured(home.Config.Name, body)))
		}
	}
	for _, one := range backlog {
		sender.Send(jobs, one)
	}
	for index, n := range nodes {
		n.AwaitCount(jobs.Name, roomForJobs)
		n.AwaitCount("$cluster.move."+nodes[1-index].ID+"."+jobs.Name, roomForJobs)
	}
	var received []<-chan string
	for _, n := range nodes {
		received = append(received, acking(t, n.Open(jobs, connectors.ReceiverOptions{Selector: "colour = '" + n.Config.Name + "'"})))
	}
	for _, got := range received {
		for _, body := range bodies {
			brokertest.Eventually(t, body, func() bool { return len(got) > 0 })
			same(t, []string{<-got}, []string{body})
		}
	}
}
