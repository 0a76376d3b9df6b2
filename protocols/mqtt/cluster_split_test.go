package mqtt

import (
	"context"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

// newDirectMesh has each link go through a door of its own, so that a cut hits no other.
func newDirectMesh(t *testing.T, count int, config settings.Config) []*node {
	nodes := newNodes(t, count, config)
	for _, n := range nodes {
		n.config.ClusterConnections[0].AllowDirectConnectionsOnly = true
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

func TestANodeThatIsCutOffGivesUpTheClientIDsOfOtherHomes(t *testing.T) {
	nodes := newDirectMesh(t, 3, settings.Config{})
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

func TestTheHomeEndsAConnectionThatTheNewNodeCannotReach(t *testing.T) {
	nodes := newDirectMesh(t, 3, settings.Config{})
	old, home, next := nodes[0], nodes[1], nodes[2]
	lamp := home.homedID("lamp")
	sent := old.staySubscribed(lamp)
	mend := old.cutFrom(next)
	next.run("a+ clean=0 expiry=3600 client=" + lamp)
	old.run("a< DISCONNECT reason=8E")
	mend()
	same(t, next.resume("a", lamp, 5), sent)
}

func TestTheOlderConnectionEndsOnceTheLinkIsBack(t *testing.T) {
	t.Parallel()
	for name, expiry := range map[string]string{"stored session": "3600", "passing session": "0"} {
		t.Run(name, func(t *testing.T) {
			nodes := newDirectMesh(t, 2, settings.Config{})
			old, home := nodes[0], nodes[1]
			lamp := home.homedID("lamp")
			sent := old.staySubscribed(lamp)
			mend := old.cutFrom(home)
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
		home.refuse(evictSubject)
		mend := old.cutFrom(next)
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
	mend := old.cutFrom(next)
	next.run("a+ login=eve client=" + lamp)
	mend()
	next.run("a< DISCONNECT reason=8E")
	old.run("a< NOTHING")
}
