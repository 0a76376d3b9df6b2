package configfile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/trivium-mq/trivium/core/settings"
)

// sections say where the keys of each type belong.
var sections = []struct {
	place string
	kind  reflect.Type
}{
	{"at the top level", reflect.TypeFor[settings.Config]()},
	{"in an entry of acceptors", reflect.TypeFor[settings.Acceptor]()},
	{"under admin", reflect.TypeFor[settings.Admin]()},
	{"in an entry of address-settings", reflect.TypeFor[settings.AddressSetting]()},
	{"in an entry of addresses", reflect.TypeFor[settings.Address]()},
	{"in a queue under anycast or multicast", reflect.TypeFor[settings.Queue]()},
	{"in an entry of diverts", reflect.TypeFor[settings.Divert]()},
}

func keysOf(kind reflect.Type) []string {
	var keys []string
	for _, field := range reflect.VisibleFields(kind) {
		if key := field.Tag.Get("yaml"); key != "-" && !field.Anonymous {
			keys = append(keys, key)
		}
	}
	return keys
}

func fieldOf(target reflect.Value, key string) (reflect.Value, bool) {
	for _, field := range reflect.VisibleFields(target.Type()) {
		if key != "-" && !field.Anonymous && field.Tag.Get("yaml") == key {
			return target.FieldByIndex(field.Index), true
		}
	}
	return reflect.Value{}, false
}

// suggest names the nearest known key, and the place of one that is only misplaced.
func suggest(key string, kind reflect.Type) string {
	written := strings.ToLower(clip(key))
	nearest := slices.MinFunc(keysOf(kind), func(a, b string) int { return distance(written, a) - distance(written, b) })
	for _, section := range sections {
		if slices.Contains(keysOf(section.kind), key) {
			return fmt.Sprintf("it belongs %s, and the nearest key here is %q", section.place, nearest)
		}
	}
	return fmt.Sprintf("did you mean %q?", nearest)
}

// distance takes a key that lacks only a prefix or a suffix, such as default-, as near.
func distance(written, known string) int {
	edits := levenshtein.ComputeDistance(written, known)
	if len(written) > 3 && strings.Contains(known, written) {
		return min(edits, 2)
	}
	return edits
}

// clip keeps an error to one readable line.
func clip(text string) string {
	return fmt.Sprintf("%.80s", text)
}
