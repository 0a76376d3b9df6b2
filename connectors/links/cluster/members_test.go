package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

func (n *node) stateOf(other *node) string {
	members := n.cluster().Members()
	if index := slices.IndexFunc(members, func(one report.Member) bool { return one.NodeID == other.ID }); index >= 0 {
		return members[index].State
	}
	return "unknown"
}

func (n *node) awaitState(other *node, state string) {
	n.T.Helper()
	brokertest.Eventually(n.T, other.Config.Name+" to be "+state, func() bool { return n.stateOf(other) == state })
}

// remove has some nodes give a dead one up. One that is out of reach just then must be told itself.
func remove(dead *node, others ...*node) {
	dead.T.Helper()
	ctx := dead.Context()
	for _, n := range others {
		brokertest.Eventually(n.T, "the removal of "+dead.Config.Name, func() bool {
			return n.stateOf(dead) == "unknown" || n.cluster().Remove(ctx, dead.Config.Name) == nil
		})
	}
}

func TestMembersAreLearntFromASeed(t *testing.T) {
	nodes := newMesh(t, 3, withLogin("open sesame"), func(n *node) { n.settings().StaticConnectors = []string{"node0"} })
	brokertest.Eventually(t, "the addresses for clients", func() bool {
		return slices.Equal(sorted(nodes[1].Core().FailoverURLs()), sorted([]string{nodes[0].Door.URL(), nodes[2].Door.URL()}))
	})

	// They find each other again without the seed.
	nodes[0].stop()
	nodes[1].stop()
	nodes[1].Start()
	nodes[1].awaitState(nodes[2], "active")
	nodes[1].awaitState(nodes[0], "unreachable")
	if members := nodes[1].Core().Remote().Homes().Current.Members; len(members) != 3 {
		t.Errorf("the loss of a node has changed the member list to %v", members)
	}
}

func TestMembersAreFoundByDNS(t *testing.T) {
	nodes := newNodes(t, 2)
	// One name has one port, so each node's name lists the other's.
	for index, n := range nodes {
		other, _ := url.Parse(nodes[1-index].Door.URL())
		n.Config.Connectors = append(n.Config.Connectors, settings.Connector{Name: "all", URL: "tcp://members.invalid:" + other.Port()})
		n.settings().StaticConnectors, n.settings().DNSConnector, n.settings().AllowDirectConnectionsOnly = nil, "all", true
		n.Resolver = func(_ context.Context, host string) ([]string, error) {
			if host != "members.invalid" {
				return nil, &net.DNSError{Err: "no such host", Name: host}
			}
			return []string{"127.0.0.1"}, nil
		}
		n.Start()
	}
	awaitMesh(nodes...)
}

func TestOneNodeAtTwoAddresses(t *testing.T) {
	nodes := newNodes(t, 2)
	second := linktest.NewDoor(t)
	for _, n := range nodes {
		n.Config.Connectors = append(n.Config.Connectors, settings.Connector{Name: "second", URL: second.URL()})
		n.settings().StaticConnectors = []string{"node0", "node1", "second"}
		n.Start()
	}
	second.LeadTo(nodes[1].Address())
	awaitMesh(nodes...)
	worker := nodes[1].Consume(jobs)

	// As after a failover: the same store, at the other address alone.
	nodes[1].Door.LeadTo("")
	nodes[0].SendBodies(jobs, "a")
	worker.Expect("a")
	if strings.Contains(nodes[0].Logged()+nodes[1].Logged(), "level=ERROR") {
		t.Error("the node was taken for two")
	}
}

func TestCopiedNodeIsRefused(t *testing.T) {
	nodes := newNodes(t, 3)
	nodes[0].Start()
	nodes[1].Start()
	awaitMesh(nodes[:2]...)
	nodes[1].stop()
	from, to := filepath.Join(nodes[1].Config.DataDirectory, "journal"), filepath.Join(nodes[2].Config.DataDirectory, "journal")
	for _, name := range nodes[1].Files.Names(from) {
		nodes[2].Files.WriteFile(filepath.Join(to, name), nodes[1].Files.ReadFile(filepath.Join(from, name)))
	}
	nodes[1].Start()
	awaitMesh(nodes[:2]...)
	nodes[2].Start()
	for _, n := range nodes {
		n.AwaitLog("Two running brokers have the same node id")
	}
	nodes[2].stop()
}

func TestLongRequestsAndAnswers(t *testing.T) {
	nodes := newMesh(t, 2)
	nodes[1].cluster().Handle("double", func(_ context.Context, _ string, body []byte) ([]byte, error) { return bytes.Repeat(body, 2), nil })
	for _, size := range []int{0, 3, 1 << 19, 5 << 19} {
		body := bytes.Repeat([]byte("ab\n"), size)[:size]
		answer, err := nodes[0].cluster().Request(nodes[0].Context(), nodes[1].ID, "double", body)
		if must(t, err); !bytes.Equal(answer, bytes.Repeat(body, 2)) {
			t.Errorf("%d bytes came back for %d", len(answer), size)
		}
	}
	nodes[1].stop()
	if _, err := nodes[0].cluster().Request(t.Context(), nodes[1].ID, "double", nil); !errors.Is(err, core.ErrUnreachable) {
		t.Errorf("a request to a stopped node gave %v", err)
	}
}

func TestDrainMovesEverythingAndResumes(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	leaver, kept := nodes[1], connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, leaver.OpenOn(leaver.Connect("client"), news, kept).Close())
	bodies, late := numbered("m", 0, 500), durable("late")
	late.DeliverAt = time.Now().Add(time.Hour)
	lateInGroup := grouped(groupAt(leaver), 0)
	lateInGroup.DeliverAt = late.DeliverAt
	leaver.SendBodies(queue("only.here"), bodies...)
	leaver.Send(queue("only.here"), late, lateInGroup)
	nodes[0].SendBodies(news, "for the subscription")
	holder := leaver.Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	for round := range 3 {
		nodes[0].sendRound(round)
	}
	leaver.AwaitCount(jobs.Name, 3*groupCount)
	must(t, holder.Close())

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := leaver.cluster().Drain(interrupted, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("an interrupted drain gave %v", err)
	}
	leaver.crash(1)
	leaver.Start()
	nodes[0].awaitState(leaver, "draining")
	if _, err := leaver.Client.OpenReceiver(t.Context(), jobs, connectors.ReceiverOptions{}); err == nil {
		t.Error("a draining node takes consumers")
	}
	leaver.awaitState(nodes[0], "active")
	leaver.awaitState(nodes[2], "active")
	nodes[0].sendRound(3)
	since := leaver.linkTo(nodes[0]).Since
	done, err := leaver.cluster().Drain(leaver.Context(), nil)
	if must(t, err); done.Matched != done.Total || done.Total < int64(len(bodies)) {
		t.Errorf("the drain ended with %+v", done)
	}
	if link := leaver.linkTo(nodes[0]); !link.Connected || !link.Since.Equal(since) {
		t.Errorf("the drain has closed the node's own link: %+v", link)
	}
	leaver.stop()
	nodes[0].awaitState(leaver, "unknown")
	awaitMesh(nodes[0], nodes[2])

	book := newLedger(t)
	nodes[2].sendRound(4)
	nodes[0].Consume(queue("only.here")).Expect(bodies...)
	nodes[0].OpenOn(nodes[0].Connect("client"), news, kept).Expect("for the subscription")
	scheduled := int64(0)
	for _, q := range slices.Concat(nodes[0].Operator().Queues(), nodes[2].Operator().Queues()) {
		scheduled += q.Scheduled
	}
	if scheduled != 2 {
		t.Errorf("%d scheduled messages are left", scheduled)
	}
	book.work(nodes[0])
	book.await(5 * groupCount)

	leaver.Start()
	must(t, leaver.cluster().Rejoin(leaver.Context()))
	awaitMesh(nodes...)
	worker := leaver.Consume(queue("back"))
	nodes[0].Send(queue("back"), grouped(groupAt(leaver), 0))
	worker.Take(1)
}

func TestRemoveGivesUpADeadNode(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	dead := nodes[2]
	homedThere, heldThere := groupAt(dead), groupAt(nodes[1])
	holder := dead.Consume(jobs)
	nodes[0].Send(jobs, grouped(heldThere, 0))
	holder.Take(1)
	// What is in flight at the end is in doubt.
	nodes[1].AwaitCount("$cluster.move."+dead.ID+"."+jobs.Name, 0)
	if err := nodes[0].cluster().Remove(t.Context(), dead.Config.Name); !errors.Is(err, core.ErrInUse) {
		t.Errorf("removing a running node gave %v", err)
	}
	dead.stop()
	if _, err := nodes[0].cluster().Drain(t.Context(), nil); err == nil || nodes[0].stateOf(nodes[0]) != "active" {
		t.Errorf("a drain without all members gave %v", err)
	}
	nodes[0].Send(jobs, []message.Message{grouped(homedThere, 0), grouped(heldThere, 1)}...)
	nodes[1].AwaitCount("$cluster.move."+dead.ID+"."+jobs.Name, 1)

	remove(dead, nodes[0])
	awaitMesh(nodes[:2]...)
	same(t, sorted(nodes[0].Consume(jobs).Take(2)), sorted([]string{homedThere + " 0000", heldThere + " 0001"}))
}

func TestNodeWithoutADiskTakesItsOwnPlace(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.Config.PersistenceEnabled = new(false) })
	nodes[1].stop()
	nodes[1].Start()
	awaitMesh(nodes...)
}
