package access_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
)

func user(name string, roles ...string) *access.Identity {
	return &access.Identity{User: name, Roles: roles}
}

func TestTheMostSpecificMatchAloneDecides(t *testing.T) {
	staff, device := []string{"staff"}, []string{"device"}
	rules := access.NewRules([]settings.SecuritySetting{
		{Match: "#", Send: staff, Consume: staff},
		{Match: "secret.#"},
		{Match: "secret.open", Consume: staff},
		{Match: "devices.{user}.#", Send: device, Consume: device},
		{Match: "devices.*.firmware", Send: staff, Consume: []string{"device", "staff"}},
		{Match: "#.inbox.{user}.last.words", Consume: device},
		{Match: "orders::audit", Consume: []string{"auditor"}},
		{Match: "orders.#", View: []string{"support"}, Manage: []string{"lead"}, Consume: staff},
		{Match: access.ManagementAddress, Manage: []string{"root"}, View: []string{"monitor"}, Consume: staff},
	})
	for _, test := range []struct {
		who        *access.Identity
		permission access.Permission
		name       string
		allowed    bool
	}{
		{user("ann", "staff"), access.Send, "jobs", true},
		{user("ann", "staff"), access.Browse, "jobs", false},
		{user("ann", "staff"), access.Send, "secret.plan", false},
		{user("ann", "staff"), access.Consume, "secret.open", true},
		{user("ann", "staff"), access.Send, "secret.open", false},
		{user("ann", "staff"), access.Consume, "#", false},
		{user("ann", "staff"), access.Consume, "*.plan", false},
		{user("ann", "staff"), access.Consume, "news.#", true},
		{user("ann", "staff"), access.Consume, "devices.#", true},
		{user("ann", "staff"), access.Send, "devices.ann.state", true},
		{user("d1", "device"), access.Send, "devices.d1.state", true},
		{user("d1", "device"), access.Send, "devices.d1", true},
		{user("d1", "device"), access.Send, "devices.d2.state", false},
		{user("d1", "device"), access.Send, "devices.d1.firmware", false},
		{user("d1", "device"), access.Consume, "devices.d1.#", true},
		{user("d1", "device"), access.Consume, "devices.*.state", false},
		{user("d1", "device"), access.Consume, "a.b.inbox.d1.last.words", true},
		{user("d1", "device"), access.Consume, "a.b.inbox.d2.last.words", false},
		{user("d1.state", "device"), access.Send, "devices.d1.state", false},
		{user("d1.state", "device"), access.Send, `devices.d1\.state.x`, true},
		{user("*", "device"), access.Consume, "devices.*.state", false},
		{user("#", "device"), access.Consume, "devices.#", false},
		{user("", "device"), access.Send, "devices..state", false},
		{user("d1", "device"), access.Send, "devices.{user}.state", false},
		{user("eve", "auditor"), access.Consume, "orders::audit", true},
		{user("eve", "auditor"), access.Consume, "orders::other", false},
		{user("ann", "staff"), access.Consume, "orders::audit", false},
		{user("sam", "support"), access.View, "orders.new", true},
		{user("sam", "support"), access.Edit, "orders.new", false},
		{user("sam", "support"), access.View, access.ManagementAddress, false},
		{user("lee", "lead"), access.Edit, "orders.new", true},
		{user("max", "monitor"), access.View, "secret.plan", true},
		{user("max", "monitor"), access.Edit, "secret.plan", false},
		{user("rue", "root"), access.Edit, "secret.plan", true},
		{user("rue", "root"), access.Consume, "secret.plan", false},
		{user("ada", access.AdminRole), access.View, "jobs", false},
		{access.System(), access.Consume, "#", true},
		{nil, access.Send, "jobs", false},
	} {
		address, queue, _ := strings.Cut(test.name, "::")
		if got := rules.Allows(test.who, test.permission, address, queue); got != test.allowed {
			t.Errorf("%+v, %s on %q: got %t", test.who, test.permission, test.name, got)
		}
	}
}

func TestNoChoiceOfNameManagesTheBroker(t *testing.T) {
	rules := access.NewRules([]settings.SecuritySetting{{Match: "{user}.#", Manage: []string{"tenant"}}})
	for address, want := range map[string]bool{"activemq.own": true, "other.jobs": false, access.ManagementAddress: false} {
		if got := rules.Allows(user("activemq", "tenant"), access.Manage, address, ""); got != want {
			t.Errorf("manage on %q: got %t", address, got)
		}
	}
}

func TestWithoutSettingsOnlyManagingNeedsARole(t *testing.T) {
	rules := access.NewRules(nil)
	for permission := access.Send; permission <= access.Manage; permission++ {
		managing := slices.Contains([]access.Permission{access.View, access.Edit, access.Manage}, permission)
		if rules.Allows(user("ann"), permission, "#", "") == managing || !rules.Allows(user("ada", access.AdminRole), permission, "#", "") {
			t.Errorf("%s is judged wrongly", permission)
		}
	}
}

func TestAnAllowedWildcardCoversNoForbiddenAddress(t *testing.T) {
	name := func(words ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), 1, 3), func(words []string) string { return strings.Join(words, ".") })
	}
	names := []string{"a", "b", "c"}
	for index := 0; strings.Count(names[index], ".") < 3; index++ {
		names = append(names, names[index]+".a", names[index]+".b", names[index]+".c")
	}
	who := user("a", "role")
	rapid.Check(t, func(t *rapid.T) {
		var given []settings.SecuritySetting
		for _, match := range rapid.SliceOfNDistinct(name("a", "b", "*", "#", "#", "{user}"), 1, 4, rapid.ID).Draw(t, "matches") {
			setting := settings.SecuritySetting{Match: match}
			if rapid.IntRange(0, 3).Draw(t, "grants") > 0 {
				setting.Consume = who.Roles
			}
			given = append(given, setting)
		}
		pattern := name("a", "b", "*", "#").Draw(t, "pattern")
		rules, covered := access.NewRules(given), access.NewRules([]settings.SecuritySetting{{Match: pattern, Send: who.Roles}})
		if !rules.Allows(who, access.Consume, pattern, "") {
			return
		}
		for _, address := range names {
			if covered.Allows(who, access.Send, address, "") && !rules.Allows(who, access.Consume, address, "") {
				t.Fatalf("%q is allowed, and covers the forbidden %q", pattern, address)
			}
		}
	})
}
