package mqtt

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

// shortTTL is for the tests that wait for a silent node. With the usual minute a CONNECT cannot outwait one.
const shortTTL = 2 * time.Second

// newDirectMesh has each link go through a door of its own, so that a cut hits no other.
// The first nodes may get a connection-ttl each.
func newDirectMesh(t *testing.T, count int, config settings.Config, ttls ...time.Duration) []*node {
	nodes := newNodes(t, count, config)
	for index, n := range nodes {
		n.config.ClusterConnections[0].AllowDirectConnectionsOnly = true
		if index < len(ttls) {
			n.config.ClusterConnections[0].ConnectionTTL = ttls[index]
		}
		n.boot()
	}
	awaitMesh(nodes...)
	return nodes
}

// staySubscribed connects peer a, and leaves five messages unacked in its stored session.
func (n *node) staySubscribed(clientID string) []string {
	n.t.Helper()
	n.run("a+ expiry=3600 window=1 client=" + clientID + "\na> SUBSCRIBE filter=s qos=1\na< SUBACK codes=01")
	n.awaitKnownTo(n.all...)
	sent := n.publishMany("s", "a", 5)
	n.run("a< PUBLISH")
	return sent
}

// refuse has the node fail the requests of a subject.
func (n *node) refuse(subject string) {
	n.Core.Cluster().Handle(subject, func(context.Context, string, []byte) ([]byte, error) { return nil, core.ErrUnreachable })
}

// takeOver connects peer a, and checks that its connection on another node had ended by then.
func (n *node) takeOver(old *node, clientID, reason string) {
	n.t.Helper()
	n.run("a+ clean=0 expiry=3600 client=" + clientID)
	if old.protocol.connectedAs(clientID) != nil {
		n.t.Fatal("the client id is connected twice")
	}
	old.run("a< DISCONNECT reason=" + reason)
}

func (n *node) turnsAway(clientID string) {
	n.t.Helper()
	n.run("r> CONNECT client=" + clientID + "\nr< CONNACK reason=88 explained=1")
}

func TestANodeThatIsCutOffGivesUpTheClientIDsOfOtherHomes(t *testing.T) {
	nodes := newDirectMesh(t, 3, settings.Config{}, shortTTL)
	island, home, other := nodes[0], nodes[1], nodes[2]
	lamp := home.homedID("lamp")
	sent := island.staySubscribed(lamp)
	island.run("o+ client=" + island.homedID("own") + "\nu> CONNECT\nu< CONNACK")
	other.run("o+ client=" + island.homedID("far"))

	mend := island.cutFrom(home, other)
	island.run("a< DISCONNECT reason=9C\no< NOTHING\nu< NOTHING")
	sent = slices.Concat(sent, other.publishMany("s", "b", 5))
	other.run("o< NOTHING\na+ clean=0 expiry=3600 client=" + lamp)
	mend()
	same(t, other.resume("a", lamp, 10), sent)
	other.awaitAlone(lamp)
}

func TestTheOldConnectionEndsBeforeTheNewOneBegins(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"one and one": 2, "one and two": 3, "two and two": 4} {
		t.Run(name, func(t *testing.T) {
			nodes := newDirectMesh(t, count, inMemory(), shortTTL, shortTTL, shortTTL, shortTTL)
			old, home, next := nodes[0], nodes[count/2], nodes[count-1]
			lamp := home.homedID("lamp")
			old.run("a+ client=" + lamp)
			for _, n := range nodes[:count/2] {
				n.part(linktest.Swallows, nodes[count/2:]...)
			}
			next.takeOver(old, lamp, "9C")
		})
	}
	t.Run("only the home's link is lost", func(t *testing.T) {
		nodes := newDirectMesh(t, 2, inMemory(), shortTTL)
		old, home := nodes[0], nodes[1]
		lamp := home.homedID("lamp")
		old.run("a+ client=" + lamp)
		linktest.Set(linktest.HangsUp, old.doors[1])
		home.takeOver(old, lamp, "9C")
	})
	t.Run("the home starts again out of reach", func(t *testing.T) {
		nodes := newDirectMesh(t, 2, settings.Config{}, shortTTL)
		old, home := nodes[0], nodes[1]
		lamp := home.homedID("lamp")
		old.run("a+ client=" + lamp)
		home.crash()
		old.awaitDeath(home)
		linktest.Set(linktest.Swallows, old.doors[1], home.doors[0])
		home.start()
		home.takeOver(old, lamp, "9C")
	})
}

func (n *node) awaitDeath(of *node) {
	n.t.Helper()
	brokertest.Eventually(n.t, "a refusal", func() bool { _, dead := n.Core.Cluster().Absence(of.id); return dead })
}

func (n *node) awaitLongAbsence(of *node) {
	n.t.Helper()
	brokertest.Eventually(n.t, "a long absence", func() bool { unnoticed, _ := n.Core.Cluster().Absence(of.id); return unnoticed == 0 })
}

func TestAConnectGoesByTheConnectionTTLOfTheSilentNode(t *testing.T) {
	nodes := newDirectMesh(t, 2, inMemory(), time.Hour, shortTTL)
	nodes[0].part(linktest.Swallows, nodes[1])
	nodes[1].turnsAway(nodes[1].homedID("lamp"))
}

func TestAConnectWaitsForTheNodeThatLostTheSilentOneLast(t *testing.T) {
	nodes := newDirectMesh(t, 3, inMemory(), shortTTL)
	old, home, other := nodes[0], nodes[1], nodes[2]
	lamp := home.homedID("lamp")
	old.run("a+ client=" + lamp)
	old.cutFrom(home)
	home.awaitLongAbsence(old)
	old.cutFrom(other)
	home.takeOver(old, lamp, "9C")
}

func TestAHomeInTheMinorityAdmitsNoClientID(t *testing.T) {
	nodes := newDirectMesh(t, 3, inMemory(), shortTTL, shortTTL)
	old, other, home := nodes[0], nodes[1], nodes[2]
	lamp := home.homedID("lamp")
	old.run("a+ client=" + lamp)
	mend := home.cutFrom(old, other)
	home.awaitLongAbsence(old)
	home.awaitLongAbsence(other)
	home.turnsAway(lamp)
	home.run("r> CONNECT v=4 client=" + lamp + "\nr< CONNACK reason=3\nu> CONNECT\nu< CONNACK assigned=1")
	old.run("a< NOTHING")
	mend()
	awaitMesh(nodes...)
	home.takeOver(old, lamp, "8E")
}

func TestARemovalLetsTheLastNodeAdmitClientIDsAgain(t *testing.T) {
	nodes := newDirectMesh(t, 3, settings.Config{}, shortTTL, shortTTL)
	last := nodes[2]
	own, foreign := last.homedID("own"), nodes[0].homedID("foreign")
	remove := func(gone *node) { linktest.Must(t, last.Core.Cluster().(*cluster.Node).Remove(t.Context(), gone.id)) }
	nodes[0].powerOff()
	last.run("a+ client=" + own)
	nodes[1].powerOff()
	last.turnsAway(own)
	last.run("a< NOTHING")
	remove(nodes[0])
	last.run("a+ client=" + own)
	remove(nodes[1])
	brokertest.Eventually(t, "a new home", func() bool { home, _ := last.Core.Cluster().Home(foreign); return home == last.id })
	last.run("f+ client=" + foreign)
}

func TestDeadNodesHoldUpNoConnectAndCloseNoConnection(t *testing.T) {
	nodes := newDirectMesh(t, 3, settings.Config{})
	last := nodes[2]
	last.run("a+ client=" + nodes[0].homedID("first") + "\nb+ client=" + nodes[1].homedID("second"))
	nodes[0].crash()
	nodes[1].crash()
	last.run("o+ client=" + last.homedID("own"))
	// The refusal takes longer than the grace.
	last.turnsAway(nodes[0].homedID("other"))
	last.run("a< NOTHING\nb< NOTHING")
	nodes[0].boot()
	awaitMesh(nodes[0], last)
	// Now one of two is silent, and the dead one does not count.
	last.cutFrom(nodes[0])
	last.run("a< DISCONNECT reason=9C\nb< NOTHING\no< NOTHING")
}

func TestAnotherNodeEndsAConnectionThatTheNewNodeCannotReach(t *testing.T) {
	t.Parallel()
	for name, home := range map[string]int{"the home": 1, "not the home": 2} {
		t.Run(name, func(t *testing.T) {
			nodes := newDirectMesh(t, 3, settings.Config{})
			old, next := nodes[0], nodes[2]
			lamp := nodes[home].homedID("lamp")
			sent := old.staySubscribed(lamp)
			mend := old.cutFrom(next)
			next.takeOver(old, lamp, "8E")
			mend()
			same(t, next.resume("a", lamp, 5), sent)
		})
	}
}

// A firewall that rejects makes a running node look dead.
func TestTheOlderConnectionEndsOnceTheLinkIsBack(t *testing.T) {
	t.Parallel()
	for name, expiry := range map[string]string{"stored session": "3600", "passing session": "0"} {
		t.Run(name, func(t *testing.T) {
			nodes := newDirectMesh(t, 2, settings.Config{})
			old, home := nodes[0], nodes[1]
			lamp := home.homedID("lamp")
			sent := old.staySubscribed(lamp)
			mend := old.part(linktest.Refuses, home)
			home.run("a+ clean=0 expiry=" + expiry + " client=" + lamp)
			mend()
			old.run("a< DISCONNECT reason=8E")
			awaitMesh(nodes...)
			if expiry == "0" {
				home.run("a< NOTHING\na+ clean=0 expiry=3600 present=1 client=" + lamp)
			}
			same(t, home.resume("a", lamp, 5), sent)
		})
	}
	t.Run("without the home", func(t *testing.T) {
		nodes := newDirectMesh(t, 3, settings.Config{})
		old, home, next := nodes[0], nodes[1], nodes[2]
		lamp := home.homedID("lamp")
		old.run("a+ client=" + lamp)
		home.refuse(witnessSubject)
		mend := old.part(linktest.Refuses, next)
		next.awaitDeath(old)
		next.run("a+ client=" + lamp)
		home.refuse(lockSubject)
		mend()
		old.run("a< DISCONNECT reason=8E")
		next.run("a< NOTHING")
	})
}

func TestAnotherUserGainsNoClientIDFromACut(t *testing.T) {
	nodes := newDirectMesh(t, 3, withUsers(t))
	old, home, next := nodes[0], nodes[1], nodes[2]
	lamp := home.homedID("lamp")
	old.run("a+ login=ada client=" + lamp)
	old.cutFrom(next)
	next.run("a> CONNECT login=eve client=" + lamp + "\na< CONNACK reason=87")
	old.run("a< NOTHING")
	next.run("a+ login=root client=" + lamp)
	old.run("a< DISCONNECT reason=8E")
}

func TestAnotherUserLosesAClientIDOnceItsNodeIsBack(t *testing.T) {
	nodes := newDirectMesh(t, 2, withUsers(t))
	old, home := nodes[0], nodes[1]
	lamp := home.homedID("lamp")
	old.run("a+ login=ada client=" + lamp)
	mend := old.part(linktest.Refuses, home)
	home.run("a+ login=eve client=" + lamp)
	mend()
	home.run("a< DISCONNECT reason=8E")
	old.run("a< NOTHING")
}
