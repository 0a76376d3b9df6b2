package amqp

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

func TestSilentBrokerIsToldItsOwnTimeout(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "another broker")
	attach := pipeAttach(wire.Map{{Key: oldestVersionProperty, Value: linkVersion}, {Key: idleProperty, Value: uint32(200)}})
	peer.write(attach.Append(nil, 0))
	if reason := peer.closed(wire.ResourceLimitExceeded).Error.Description; !strings.HasSuffix(reason, "for 200ms") {
		t.Errorf("the reason is %q", reason)
	}
}
