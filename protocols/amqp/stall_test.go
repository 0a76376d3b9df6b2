package amqp

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// connectShut opens a session whose window takes no transfer.
func connectShut(t *testing.T, broker *brokertest.Broker) *peer {
	t.Helper()
	peer := connectRaw(t, broker)
	peer.window = 0
	peer.open(wire.Open{ContainerID: "shut"})
	return peer
}

func TestWithdrawnCreditFreesAMessageThatHadNotLeft(t *testing.T) {
	broker := start(t, settings.Config{})
	shut, other := connectShut(t, broker), connect(t, broker, "other")
	other.put(other.sender(terminus("jobs")), "job")
	handle := shut.receiver(terminus("jobs"), 1)
	shut.roundTrip()
	shut.grant(handle, 0, 0, false)
	shut.roundTrip()
	equal(t, "messages for another consumer", other.drain(other.receiver(terminus("jobs"), 0), 0), 1)
	other.receiveText("job", 0)
}

func TestBrowserPassesALargeMessageThatHasGone(t *testing.T) {
	broker := start(t, settings.Config{})
	browser, other := connectShut(t, broker), connect(t, broker, "other")
	large := strings.Repeat("x", 110<<10)
	other.put(other.sender(terminus("jobs")), large, "small")
	browser.receiver(&wire.Terminus{Address: "jobs", DistributionMode: distributionCopy}, 2)
	browser.roundTrip()
	other.receiver(terminus("jobs"), 1)
	other.settle(other.receive().DeliveryID, accepted)
	awaitMessages(t, broker, "jobs", 1)

	browser.window = 100
	browser.flow(wire.Flow{})
	browser.roundTrip()
	equal(t, "detaches", browser.count(wire.DescribesDetach), 0)
	if browser.receive().message.Value == large {
		browser.receiveText("small", 0) // The body's reader had not let go of it yet.
	}
}

func TestStealerWaitsForEveryEarlierLink(t *testing.T) {
	protocol := &protocol{links: map[linkKey]*claim{}}
	var first, second, third, fourth link
	for _, link := range []*link{&first, &second, &third, &fourth} {
		link.claim.link = link
	}
	equal(t, "before the first", protocol.claim(&first.claim), nil)
	equal(t, "before the second", protocol.claim(&second.claim), &first)
	equal(t, "before the third", protocol.claim(&third.claim), &second)
	equal(t, "started while the first lasts", protocol.release(&second.claim), nil)
	equal(t, "started while the first lasts", protocol.release(&third.claim), nil)
	equal(t, "before the fourth", protocol.claim(&fourth.claim), &first)
	equal(t, "started after the first", protocol.release(&first.claim), &fourth)
	equal(t, "started after the last", protocol.release(&fourth.claim), nil)
	equal(t, "keys left", len(protocol.links), 0)
}
