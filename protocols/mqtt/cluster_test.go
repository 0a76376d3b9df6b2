package mqtt

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

var same = linktest.Same

// leaveSubscribed stores a session with one filter on the node.
func (n *node) leaveSubscribed(clientID, filter string) {
	n.t.Helper()
	n.run(fmt.Sprintf("a+ client=%s expiry=3600\na> SUBSCRIBE filter=%s qos=1\na< SUBACK codes=01\na> DISCONNECT\na< CLOSED", clientID, filter))
}

func TestWildcardAndSharedSubscriptionsAreClusterWide(t *testing.T) {
	nodes := newMesh(t, 3, settings.Config{})
	for index, n := range nodes[:2] {
		n.run(fmt.Sprintf(`
			a+ client=all%d
			a> SUBSCRIBE filter=s/+/t,s/# qos=1
			a< SUBACK codes=01,01
			b+ client=member%[1]d window=1
			b> SUBSCRIBE filter=$share/g/s/# qos=1
			b< SUBACK codes=01`, index))
	}
	awaitMesh(nodes...)
	sent := nodes[2].publishMany("s/1/t", "m", 20)
	same(t, nodes[0].collect("a", 20), sent)
	same(t, nodes[1].collect("a", 20), sent)
	// Each member gets a part, and one that leaves hands its part to the other.
	first := nodes[0].peers["b"].read()
	shared := nodes[1].collect("b", 1)
	awaitMesh(nodes...)
	nodes[0].run("b> DISCONNECT")
	shared = append(shared, nodes[1].collect("b", 19)...)
	if slices.Sort(shared); !slices.Contains(sent, first["payload"]) {
		t.Errorf("the first member got %q", first)
	}
	same(t, shared, sent)
	nodes[1].run("a< NOTHING\nb< NOTHING")
}

func TestRetainedMessagesAreClusterWide(t *testing.T) {
	nodes := newNodes(t, 3, settings.Config{})
	first, second, late := nodes[0], nodes[1], nodes[2]
	// The third is not known to the others until it comes.
	for _, n := range nodes[:2] {
		n.config.ClusterConnections[0].StaticConnectors = []string{"node0", "node1"}
		n.boot()
	}
	awaitMesh(first, second)
	retain := func(n *node, topic, payload string) {
		n.run(fmt.Sprintf("p> CONNECT\np< CONNACK\np> PUBLISH topic=%s qos=1 retain=1 | %s\np< PUBACK", topic, payload))
	}
	holds := func(n *node, wanted string) {
		t.Helper()
		brokertest.Eventually(t, n.config.Name+" holds "+wanted, func() bool {
			var values []string
			page, _, _ := n.protocol.RetainedMessages("", "", 10)
			for _, listed := range page {
				if _, read, err := n.protocol.ReadRetained(listed.Topic); err == nil {
					values = append(values, listed.Topic+"="+string(read.Body[:min(len(read.Body), 3)]))
				}
			}
			return strings.Join(values, " ") == wanted
		})
	}
	retain(first, "a", "one")
	retain(first, "b", "one")
	retain(first, "big", strings.Repeat("x", 3<<20))
	retain(second, "c", "one")
	holds(second, "a=one b=one big=xxx c=one")
	second.run("s> CONNECT\ns< CONNACK\ns> SUBSCRIBE filter=a\ns< SUBACK\ns< PUBLISH topic=a retain=1 | one")
	awaitMesh(first, second)
	retain(first, "a", "two")
	second.run("s< PUBLISH topic=a | two\ns< NOTHING")
	if err := second.protocol.DeleteRetained(t.Context(), "big"); err != nil {
		t.Fatal(err)
	}

	late.boot()
	awaitMesh(nodes...)
	holds(late, "a=two b=one c=one")
	late.crash()
	retain(second, "a", "new")
	retain(first, "b", "")
	late.boot()
	for _, n := range nodes {
		holds(n, "a=new c=one")
	}
	late.run("s> CONNECT\ns< CONNACK\ns> SUBSCRIBE filter=b\ns< SUBACK\ns< NOTHING")
}

func TestASubscriberFindsAValueThatWasAcknowledgedElsewhere(t *testing.T) {
	nodes := newMesh(t, 2, inMemory())
	nodes[0].run("p+")
	nodes[1].run("s+")
	for round := range 30 {
		nodes[0].run(fmt.Sprintf("p> PUBLISH topic=t%d qos=1 retain=1 | on\np< PUBACK", round))
		nodes[1].run(fmt.Sprintf("s> SUBSCRIBE filter=t%d\ns< SUBACK\ns< PUBLISH topic=t%[1]d retain=1 | on", round))
	}
}

func TestAClientIDIsConnectedOnce(t *testing.T) {
	nodes := newMesh(t, 3, inMemory())
	nodes[2].run("w+\nw> SUBSCRIBE filter=gone\nw< SUBACK")
	awaitMesh(nodes...)
	nodes[0].run("a+ will=gone | bye")
	nodes[1].run("a+")
	nodes[0].run("a< DISCONNECT reason=8E")
	nodes[2].run("w< PUBLISH topic=gone | bye")

	for _, n := range nodes {
		n.run("b> CONNECT client=race clean=0 expiry=60")
	}
	// One that is taken over at once may miss its CONNACK.
	connected := slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n.peers["b"].read()["reason"] != "0" })
	connected = slices.DeleteFunc(connected, func(n *node) bool { return n.step("b< NOTHING") != nil })
	if len(connected) != 1 {
		t.Fatalf("%d connections are left", len(connected))
	}
	connected[0].awaitAlone("race")
}

func withUsers(t *testing.T) settings.Config {
	config := inMemory()
	config.Logins.UsersFile = filepath.Join(t.TempDir(), "users.json")
	config.ClusterUser, config.ClusterPassword = "cluster", settings.Secret{Value: "a secret of the nodes"}
	if err := userfile.Write(config.Logins.UsersFile,
		userfile.User{Name: "ada", Password: password.Cheap("secret")}, userfile.User{Name: "eve", Password: password.Cheap("secret")},
		userfile.User{Name: "root", Password: password.Cheap("secret"), Roles: []string{"admin"}}); err != nil {
		t.Fatal(err)
	}
	return config
}

func TestAnotherUserCannotTakeAClientIDThroughAnotherNode(t *testing.T) {
	nodes := newMesh(t, 2, withUsers(t))
	nodes[0].run("a+ login=ada expiry=60")
	nodes[1].run("a> CONNECT client=a login=eve\na< CONNACK reason=87")
	nodes[0].run("a< NOTHING")
	nodes[1].run("a+ login=root clean=0 expiry=60 present=1")
	nodes[0].run("a< DISCONNECT reason=8E\na+ login=ada clean=0 expiry=60 present=1")
}

func TestASessionFollowsItsClient(t *testing.T) {
	nodes := newMesh(t, 3, settings.Config{})
	nodes[0].leaveSubscribed("lamp", "s/#")
	for round := range 4 {
		awaitMesh(nodes...)
		sent := nodes[round%2].publishMany("s/1", fmt.Sprint("round", round), 30)
		next := nodes[(round+1)%3]
		next.run("a+ client=lamp clean=0 expiry=3600 present=1")
		same(t, next.collect("a", 30), sent)
		next.run("a< NOTHING\na> DISCONNECT\na< CLOSED")
		next.awaitAlone("lamp")
	}
	awaitMesh(nodes...)
	nodes[0].publishMany("s/1", "unwanted", 1)
	nodes[2].run("a+ client=lamp\na< NOTHING")
	for _, n := range nodes {
		brokertest.Eventually(t, "no queue is left of the session", func() bool {
			return !slices.ContainsFunc(n.Core.Queues(), func(queue report.Queue) bool { return strings.HasPrefix(queue.Name, sessionQueuePrefix) })
		})
	}
}

func TestASessionTakesItsSharedSubscriptionAlong(t *testing.T) {
	nodes := newMesh(t, 2, settings.Config{})
	nodes[0].leaveSubscribed("lamp", "$share/g/s")
	sent := nodes[0].publishMany("s", "m", 10)
	nodes[1].run("a+ client=lamp clean=0 expiry=3600 present=1")
	same(t, nodes[1].collect("a", 10), sent)
}

func TestQoS2IsExactlyOnceThroughAMove(t *testing.T) {
	nodes := newMesh(t, 2, settings.Config{})
	nodes[1].run("w+\nw> SUBSCRIBE filter=up\nw< SUBACK")
	awaitMesh(nodes...)
	nodes[0].run(`
		a+ expiry=60
		a> SUBSCRIBE filter=down qos=2
		a< SUBACK codes=02
		p+
		p> PUBLISH topic=down qos=2 id=1 | released
		p> PUBLISH topic=down qos=2 id=2 | unanswered
		a< PUBLISH id=$r | released
		a< PUBLISH id=$u | unanswered
		a> PUBREC id=$r
		a< PUBREL id=$r
		a> PUBLISH topic=up qos=2 id=7 | once
		a< PUBREC id=7`)
	nodes[1].bound = nodes[0].bound
	nodes[1].run(`
		a+ clean=0 expiry=60 present=1
		a< PUBREL id=$r
		a< PUBLISH id=$u qos=2 dup=1 | unanswered
		a> PUBLISH topic=up qos=2 id=7 dup=1 | once
		a< PUBREC id=7`)
	nodes[1].awaitAlone("a")
	nodes[1].run("a< NOTHING\nw< PUBLISH | once\nw< NOTHING")
}

func TestACrashDuringAMoveLosesNothing(t *testing.T) {
	t.Parallel()
	for victim, name := range []string{"old node", "new node"} {
		for _, moment := range []string{"asked", "adopted", "answered"} {
			t.Run(name+" "+moment, func(t *testing.T) {
				nodes := newMesh(t, 2, settings.Config{})
				clientID := nodes[1-victim].homedID("lamp")
				nodes[0].leaveSubscribed(clientID, "s")
				sent := nodes[0].publishMany("s", "m", 100)
				nodes[1].run("a> CONNECT clean=0 expiry=3600 client=" + clientID)
				switch moment {
				case "adopted":
					brokertest.Eventually(t, "the new node has the session", func() bool { return nodes[1].has(clientID) })
				case "answered":
					nodes[1].run("a< CONNACK present=1")
				}
				nodes[victim].crash()
				nodes[1].dropPeers()
				nodes[victim].boot()
				awaitMesh(nodes...)
				brokertest.Eventually(t, "one copy is left", func() bool { return nodes[0].has(clientID) != nodes[1].has(clientID) })
				nodes[1].run("a+ clean=0 expiry=3600 present=1 client=" + clientID)
				same(t, nodes[1].resume("a", clientID, 100), sent)
			})
		}
	}
}

// resume collects distinct payloads, and connects again whenever a join of two copies disconnects it.
func (n *node) resume(name, clientID string, count int) (payloads []string) {
	n.t.Helper()
	for len(payloads) < count {
		switch got := n.peers[name].read(); got["type"] {
		case "PUBLISH":
			if n.peers[name].send("PUBACK", "id="+got["id"]); !slices.Contains(payloads, got["payload"]) {
				payloads = append(payloads, got["payload"])
			}
		case "DISCONNECT", "CLOSED":
			n.run(name + "+ clean=0 expiry=3600 present=1 client=" + clientID)
		default:
			n.t.Fatalf("after %d messages came %q", len(payloads), got)
		}
	}
	slices.Sort(payloads)
	return payloads
}

func TestConnectsWhileANodeIsDown(t *testing.T) {
	nodes := newMesh(t, 2, settings.Config{})
	lost, left := nodes[0], nodes[1]
	homeless, resumes, cleans := lost.homedID("homeless"), left.homedID("resumes"), left.homedID("cleans")
	lost.leaveSubscribed(resumes, "old")
	lost.leaveSubscribed(cleans, "old")
	sent := lost.publishMany("old", "a", 5)
	lost.crash()

	left.run("h> CONNECT client=" + homeless + "\nh< CONNACK reason=88 explained=1")
	left.run("c+ expiry=3600 client=" + cleans)
	left.run("a+ clean=0 expiry=3600 client=" + resumes + "\na> SUBSCRIBE filter=new qos=1\na< SUBACK codes=01")
	lost.boot()
	left.run("a< DISCONNECT reason=8E")
	left.awaitAlone(resumes)
	left.awaitAlone(cleans)
	awaitMesh(nodes...)
	sent = slices.Concat(sent, lost.publishMany("new", "b", 1), lost.publishMany("old", "c", 1))
	left.run("a+ clean=0 expiry=3600 present=1 client=" + resumes)
	same(t, left.resume("a", resumes, 7), sent)
	left.run("c< NOTHING\nh+ client=" + homeless)
}

func TestADrainHandsOverTheSessions(t *testing.T) {
	nodes := newMesh(t, 2, settings.Config{})
	nodes[0].run("a+ expiry=3600\na> SUBSCRIBE filter=s qos=1\na< SUBACK codes=01")
	nodes[0].leaveSubscribed("lamp", "s")
	sent := nodes[0].publishMany("s", "m", 10)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if _, err := nodes[0].Core.Cluster().(*cluster.Node).Drain(ctx, nil); err != nil {
		t.Fatal(err)
	}
	nodes[0].crash()
	for _, clientID := range []string{"a", "lamp"} {
		nodes[1].run("a+ clean=0 expiry=3600 present=1 client=" + clientID)
		same(t, nodes[1].collect("a", 10), sent)
	}
}

func TestAChainCarriesPublishesDownstreamAndKeepsTheRestByNode(t *testing.T) {
	nodes := newNodes(t, 3, settings.Config{})
	for index, n := range nodes {
		own := &n.config.ClusterConnections[0]
		own.StaticConnectors, own.AllowDirectConnectionsOnly, own.MaxHops = own.StaticConnectors[index+1:min(index+2, 3)], index < 2, new(2)
		n.boot()
	}
	head, middle, tail := nodes[0], nodes[1], nodes[2]
	for _, n := range nodes {
		brokertest.Eventually(t, "a member list", func() bool { _, err := n.Core.Cluster().Home("s"); return err == nil })
		n.run("s+\ns> SUBSCRIBE filter=s/# qos=1\ns< SUBACK codes=01")
	}
	tail.leaveSubscribed("lamp", "s/+")
	tail.awaitKnownTo(head, middle)
	middle.awaitKnownTo(head)
	sent := head.publishMany("s/1", "m", 10)
	for _, n := range nodes {
		same(t, n.collect("s", 10), sent)
	}
	tail.run("a+ client=lamp clean=0 expiry=3600 present=1")
	same(t, tail.collect("a", 10), sent)

	middle.run("p+\np> PUBLISH topic=s/2 qos=1 retain=1 | on\np< PUBACK")
	tail.run("s< PUBLISH topic=s/2 | on\nr+\nr> SUBSCRIBE filter=s/2\nr< SUBACK\nr< NOTHING")
	head.run("s< NOTHING")
}

func FuzzAdoptRequest(f *testing.F) {
	_, records := sampleSession()
	f.Add([]byte(records[0].Key), records[0].Value, []byte(records[5].Key), records[5].Value)
	f.Fuzz(func(t *testing.T, firstKey, first, secondKey, second []byte) {
		request := adoptRequest{ClientID: "c", Records: [][2][]byte{{firstKey, first}, {secondKey, second}}}
		if arrived, err := request.session(); err == nil && arrived.clientID != "c" {
			t.Errorf("the session of %q arrived", arrived.clientID)
		}
	})
}
