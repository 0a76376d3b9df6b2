package core_test

import (
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
)

func grantAll(match string, roles ...string) settings.SecuritySetting {
	return settings.SecuritySetting{
		Match: match, Send: roles, Consume: roles, Browse: roles, CreateAddress: roles, CreateDurableQueue: roles, CreateNonDurableQueue: roles,
	}
}

func (w *world) connectAs(user string, roles ...string) *peer {
	p := w.connect()
	w.check(p.Assume(&access.Identity{User: user, Roles: roles}))
	return p
}

// A link asks Permit before it takes messages out of a queue by their receipts.
func TestPermitKeepsWhatIsAnothersFromAReaderOfEveryAddress(t *testing.T) {
	everything := grantAll("#", "staff")
	everything.Manage = []string{"admin"}
	inWorld(t, settings.Config{SecuritySettings: []settings.SecuritySetting{everything}}, func(w *world) {
		ann, bob, root := w.connectAs("ann", "staff"), w.connectAs("bob", "staff"), w.connectAs("root", "staff", "admin")
		w.check(ann.Subscribe(core.Source{From: topic("news"), Subscription: "private", Lifetime: core.Durable}))
		w.check(ann.Subscribe(core.Source{From: topic("news"), Subscription: "shared", Lifetime: core.Durable, Shared: true}))
		temporary, err := ann.CreateTemporary(queue("").Kind)
		w.check(err)
		w.check(ann.Permit(access.Consume, "news::private"))
		w.check(bob.Permit(access.Consume, "news::shared"))
		for _, name := range []string{"news::private", temporary + "::" + temporary, "$cluster.out::$cluster.out"} {
			w.expectError(bob.Permit(access.Consume, name), core.ErrForbidden)
			w.check(root.Permit(access.Consume, name))
		}
		w.expectError(bob.Permit(access.Browse, "$cluster.out"), core.ErrForbidden)
	})
}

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
