package mqtt

import (
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

func TestWillsOfACrashedNodeReachTheOthersUnlessTheClientIsBack(t *testing.T) {
	nodes := newMesh(t, 2, settings.Config{})
	failing, other := nodes[0], nodes[1]
	resumes, restarts := other.homedID("resumes"), other.homedID("restarts")
	other.run("w+ client=" + other.homedID("watcher") + "\nw> SUBSCRIBE filter=status\nw< SUBACK")
	failing.run("a+ expiry=600 will=status client=" + other.homedID("gone") + " | gone")
	failing.run("b+ expiry=600 will=status client=" + resumes + " | resumes")
	failing.run("c+ expiry=600 will=status client=" + restarts + " | restarts")
	failing.crash()
	other.run("b+ clean=0 expiry=600 client=" + resumes)
	other.run("c+ client=" + restarts)

	failing.boot()
	other.run("w< PUBLISH | gone")
	brokertest.Eventually(t, "the end of the old copies", func() bool { return !failing.has(resumes) && !failing.has(restarts) })
	failing.run("z> CONNECT\nz< CONNACK\nz> PUBLISH topic=status | last")
	other.run("w< PUBLISH | last")
}

func TestAHeldWillWaitsAlsoIfItsClientIsBackAtOnce(t *testing.T) {
	nodes := newDirectMesh(t, 2, settings.Config{})
	failing, other := nodes[0], nodes[1]
	lamp := failing.homedID("lamp")
	other.run("w+ client=" + other.homedID("watcher") + "\nw> SUBSCRIBE filter=status\nw< SUBACK")
	failing.run("a+ expiry=600 will=status client=" + lamp + " | gone")
	failing.crash()
	linktest.Set(linktest.Refuses, other.doors...)
	failing.boot()
	failing.awaitDeath(other)
	failing.run("a> CONNECT clean=0 expiry=600 client=" + lamp)
	failing.run("b+ client=" + failing.homedID("other"))
	if !failing.peers["a"].quiet() {
		t.Error("the CONNECT did not wait for its will")
	}
	linktest.Set(linktest.Passes, other.doors...)
	failing.run("a< CONNACK present=1\na> PUBLISH topic=status | back")
	other.run("w< PUBLISH | gone\nw< PUBLISH | back")
}
