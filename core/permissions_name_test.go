package core_test

import (
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
)

func TestAConfinedUserCannotNameAQueueAfterAnotherAddress(t *testing.T) {
	config := settings.Config{SecuritySettings: []settings.SecuritySetting{grantAll("#", "backend"), grantAll("devices.{user}.#", "device")}}
	inWorld(t, config, func(w *world) {
		pump := w.connectAs("pump", "device")
		_, err := pump.NewProducer(queue("devices.pump.out::orders"), nil)
		w.expectError(err, core.ErrForbidden)
		_, err = pump.tryReader(core.Source{From: queue("devices.pump.out::orders")})
		w.expectError(err, core.ErrForbidden)
		w.expectError(pump.Subscribe(core.Source{From: topic("devices.pump.in"), Subscription: "DLQ", Lifetime: core.Durable}), core.ErrForbidden)
		operator := w.broker.Operate(&access.Identity{User: "pump", Roles: []string{"device"}})
		w.expectError(operator.CreateQueue(core.NewQueue{Name: "orders", Address: "devices.pump.out", Durable: true}), core.ErrForbidden)
		pump.reader(core.Source{From: queue("devices.pump.out::devices.pump.own")})
		pump.reader(core.Source{From: topic("devices.pump.in")})
		w.connectAs("billing", "backend").reader(core.Source{From: queue("invoices::unpaid")})
	})
}
