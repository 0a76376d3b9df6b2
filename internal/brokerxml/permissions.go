package brokerxml

import (
	"maps"
	"reflect"
	"slices"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// permissionKeys has the setting for each type of permission, by its present and its former name.
var permissionKeys = func() map[string]string {
	keys := map[string]string{"createTempQueue": "createNonDurableQueue", "deleteTempQueue": "deleteNonDurableQueue"}
	for _, key := range schema.Keys(reflect.TypeFor[settings.SecuritySetting]()) {
		keys[key] = key
	}
	delete(keys, "match")
	return keys
}()

func securitySettings(r *reader, top target, e *element) {
	if !r.truth(r.core.child("security-enabled"), true) {
		idle(r, top, e)
		return
	}
	// A role mapping gives the role "from" whatever the roles "to" have.
	others := map[string][]string{}
	for _, mapping := range e.children {
		if mapping.name == "role-mapping" {
			for _, role := range schema.Words(mapping.value("to")) {
				others[role] = append(others[role], mapping.value("from"))
			}
		}
	}
	r.apply(rules{
		"role-mapping":            inside(rules{"from to": elsewhere}),
		"security-setting-plugin": refused("the permissions that it supplies would be missing; write them as security-setting elements"),
		"security-setting":        entry("security-settings", inside(rules{"match": match, "permission": permission(others)})),
	}, top, e)
}

func permission(others map[string][]string) rule {
	attributes := inside(rules{"type roles": elsewhere})
	return func(r *reader, to target, e *element) {
		attributes(r, to, e)
		key, known := permissionKeys[e.value("type")]
		if !known {
			nearest, _ := schema.Nearest(e.value("type"), slices.Sorted(maps.Keys(permissionKeys)))
			r.fail(e, "unknown type %q; did you mean %q?", schema.Clip(e.value("type")), nearest)
			return
		}
		if key == "view" || key == "edit" {
			r.note(e, key+" holds in the admin API for the addresses of this match; matches that start with mops cover nothing")
		}
		roles := to.field(key).value.Addr().Interface().(*[]string)
		for _, role := range schema.Words(e.value("roles")) {
			if r.budget -= 16 * len(others[role]); r.budget < 0 {
				r.fail(e, "the role mappings come to more than 8 MiB; map fewer roles")
				return
			}
			*roles = append(append(*roles, role), others[role]...)
		}
	}
}

var resourceLimit = inside(rules{
	"match max-connections max-queues": same,
	"max-sessions": func(r *reader, to target, e *element) {
		older("max-connections")(r, to, e)
		unless("-1", func(r *reader, _ target, e *element) {
			r.note(e, "it counts the user's connections, not their sessions")
		})(r, to, e)
	},
})
