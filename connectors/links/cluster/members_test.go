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
)

func (n *node) stateOf(other *node) string {
	members := n.cluster().Members()
	if index := slices.IndexFunc(members, func(one report.Member) bool { return one.NodeID == other.id }); index >= 0 {
		return members[index].State
	}
	return "unknown"
}

func (n *node) awaitState(other *node, state string) {
	n.t.Helper()
	brokertest.Eventually(n.t, other.config.Name+" to be "+state, func() bool { return n.stateOf(other) == state })
}

func withLogin(password string) func(*node) {
	return func(n *node) {
		n.config.ClusterUser, n.config.ClusterPassword = "cluster", settings.Secret{Value: password}
	}
}

func TestMembersAreLearntFromASeed(t *testing.T) {
	nodes := newMesh(t, 3, withLogin("open sesame"), func(n *node) { n.settings().StaticConnectors = []string{"node0"} })
	brokertest.Eventually(t, "the addresses for clients", func() bool {
		return slices.Equal(sorted(nodes[1].core().FailoverURLs()), sorted([]string{nodes[0].url(), nodes[2].url()}))
	})

	// They find each other again without the seed.
	nodes[0].stop()
	nodes[1].stop()
	nodes[1].start()
	nodes[1].awaitState(nodes[2], "active")
	nodes[1].awaitState(nodes[0], "unreachable")
	if members := nodes[1].core().Remote().Homes().Current.Members; len(members) != 3 {
		t.Errorf("the loss of a node has changed the member list to %v", members)
	}
}

func TestMembersAreFoundByDNS(t *testing.T) {
	nodes := newNodes(t, 2)
	// One name has one port, so each node's name lists the other's.
	for index, n := range nodes {
		other, _ := url.Parse(nodes[1-index].url())
		n.config.Connectors = append(n.config.Connectors, settings.Connector{Name: "all", URL: "tcp://members.invalid:" + other.Port()})
		n.settings().StaticConnectors, n.settings().DNSConnector, n.settings().AllowDirectConnectionsOnly = nil, "all", true
		n.resolver = func(_ context.Context, host string) ([]string, error) {
			if host != "members.invalid" {
				return nil, &net.DNSError{Err: "no such host", Name: host}
			}
			return []string{"127.0.0.1"}, nil
		}
		n.start()
	}
	awaitMesh(nodes...)
}

func TestOneNodeAtTwoAddresses(t *testing.T) {
	nodes := newNodes(t, 2)
	second := newDoor(t)
	for _, n := range nodes {
		n.config.Connectors = append(n.config.Connectors, settings.Connector{Name: "second", URL: "tcp://" + second.listener.Addr().String()})
		n.settings().StaticConnectors = []string{"node0", "node1", "second"}
		n.start()
	}
	second.leadTo(nodes[1].running.Endpoints()[0].Address())
	awaitMesh(nodes...)
	worker := nodes[1].consume(jobs)

	// As after a failover: the same store, at the other address alone.
	nodes[1].door.leadTo("")
	nodes[0].sendBodies(jobs, "a")
	worker.expect("a")
	if strings.Contains(nodes[0].logged()+nodes[1].logged(), "level=ERROR") {
		t.Error("the node was taken for two")
	}
}

func TestCopiedNodeIsRefused(t *testing.T) {
	nodes := newNodes(t, 3)
	nodes[0].start()
	nodes[1].start()
	awaitMesh(nodes[:2]...)
	nodes[1].stop()
	from, to := filepath.Join(nodes[1].config.DataDirectory, "journal"), filepath.Join(nodes[2].config.DataDirectory, "journal")
	for _, name := range nodes[1].files.Names(from) {
		nodes[2].files.WriteFile(filepath.Join(to, name), nodes[1].files.ReadFile(filepath.Join(from, name)))
	}
	nodes[1].start()
	awaitMesh(nodes[:2]...)
	nodes[2].start()
	for _, n := range nodes {
		n.awaitLog("Two running brokers have the same node id")
	}
	nodes[2].stop()
}

func TestStrangersAreRefused(t *testing.T) {
	nodes := newNodes(t, 4)
	for _, n := range nodes {
		n.settings().StaticConnectors = []string{"node0"}
	}
	withLogin("open sesame")(nodes[0])
	withLogin("another")(nodes[1])
	withLogin("open sesame")(nodes[2])
	nodes[2].settings().Name = "another"
	for _, n := range nodes {
		n.start()
	}
	for index, problem := range []string{"refused", `is named "test"`, "cluster-password"} {
		brokertest.Eventually(t, "a link that says "+problem, func() bool { return strings.Contains(nodes[index+1].linkTo(nodes[0]).Problem, problem) })
	}
	if members := nodes[0].cluster().Members(); len(members) != 1 {
		t.Errorf("the members are %+v", members)
	}
}

func TestLongRequestsAndAnswers(t *testing.T) {
	nodes := newMesh(t, 2)
	nodes[1].cluster().Handle("double", func(_ context.Context, _ string, body []byte) ([]byte, error) { return bytes.Repeat(body, 2), nil })
	for _, size := range []int{0, 3, 1 << 19, 5 << 19} {
		body := bytes.Repeat([]byte("ab\n"), size)[:size]
		answer, err := nodes[0].cluster().Request(nodes[0].context(), nodes[1].id, "double", body)
		if must(t, err); !bytes.Equal(answer, bytes.Repeat(body, 2)) {
			t.Errorf("%d bytes came back for %d", len(answer), size)
		}
	}
	nodes[1].stop()
	if _, err := nodes[0].cluster().Request(t.Context(), nodes[1].id, "double", nil); !errors.Is(err, core.ErrUnreachable) {
		t.Errorf("a request to a stopped node gave %v", err)
	}
}

func TestDrainMovesEverythingAndResumes(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	leaver, kept := nodes[1], connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, leaver.openOn(leaver.connect("client"), news, kept).Close())
	bodies, late := numbered("m", 500), durable("late")
	late.DeliverAt = time.Now().Add(time.Hour)
	lateInGroup := grouped(groupAt(leaver), 0)
	lateInGroup.DeliverAt = late.DeliverAt
	leaver.sendBodies(queue("only.here"), bodies...)
	leaver.send(queue("only.here"), late, lateInGroup)
	nodes[0].sendBodies(news, "for the subscription")
	holder := leaver.open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	for round := range 3 {
		nodes[0].sendRound(round)
	}
	leaver.awaitCount(jobs.Name, 3*groupCount)
	must(t, holder.Close())

	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := leaver.cluster().Drain(interrupted, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("an interrupted drain gave %v", err)
	}
	leaver.crash(1)
	leaver.start()
	nodes[0].awaitState(leaver, "draining")
	if _, err := leaver.client.OpenReceiver(t.Context(), jobs, connectors.ReceiverOptions{}); err == nil {
		t.Error("a draining node takes consumers")
	}
	leaver.awaitState(nodes[0], "active")
	leaver.awaitState(nodes[2], "active")
	nodes[0].sendRound(3)
	since := leaver.linkTo(nodes[0]).Since
	done, err := leaver.cluster().Drain(leaver.context(), nil)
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
	nodes[0].consume(queue("only.here")).expect(bodies...)
	nodes[0].openOn(nodes[0].connect("client"), news, kept).expect("for the subscription")
	scheduled := int64(0)
	for _, q := range slices.Concat(nodes[0].operator().Queues(), nodes[2].operator().Queues()) {
		scheduled += q.Scheduled
	}
	if scheduled != 2 {
		t.Errorf("%d scheduled messages are left", scheduled)
	}
	book.work(nodes[0])
	book.await(5 * groupCount)

	leaver.start()
	must(t, leaver.cluster().Rejoin(leaver.context()))
	awaitMesh(nodes...)
	worker := leaver.consume(queue("back"))
	nodes[0].send(queue("back"), grouped(groupAt(leaver), 0))
	worker.take(1)
}

func TestRemoveGivesUpADeadNode(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	dead := nodes[2]
	homedThere, heldThere := groupAt(dead), groupAt(nodes[1])
	holder := dead.consume(jobs)
	nodes[0].send(jobs, grouped(heldThere, 0))
	holder.take(1)
	// What is in flight at the end is in doubt.
	nodes[1].awaitCount("$cluster.move."+dead.id+"."+jobs.Name, 0)
	if err := nodes[0].cluster().Remove(t.Context(), dead.config.Name); !errors.Is(err, core.ErrInUse) {
		t.Errorf("removing a running node gave %v", err)
	}
	dead.stop()
	if _, err := nodes[0].cluster().Drain(t.Context(), nil); err == nil || nodes[0].stateOf(nodes[0]) != "active" {
		t.Errorf("a drain without all members gave %v", err)
	}
	nodes[0].send(jobs, []message.Message{grouped(homedThere, 0), grouped(heldThere, 1)}...)
	nodes[1].awaitCount("$cluster.move."+dead.id+"."+jobs.Name, 1)

	must(t, nodes[0].cluster().Remove(nodes[0].context(), dead.config.Name))
	awaitMesh(nodes[:2]...)
	same(t, sorted(nodes[0].consume(jobs).take(2)), sorted([]string{homedThere + " 0000", heldThere + " 0001"}))
}

func TestNodeWithoutADiskTakesItsOwnPlace(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.config.PersistenceEnabled = new(false) })
	nodes[1].stop()
	nodes[1].start()
	awaitMesh(nodes...)
}
