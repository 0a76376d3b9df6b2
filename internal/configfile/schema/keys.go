// Package schema knows the keys of the settings and how their values are written,
// for the readers of both formats. All of it follows from the yaml tags of package
// settings. It is a part of the broker and not for import.
package schema

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/trivium-mq/trivium/core/settings"
)

// Section is a place in the file that has keys.
type Section struct {
	// Path is as in logins.oidc, and empty for the top level.
	Path string
	List bool
	Kind reflect.Type
}

func (section Section) String() string {
	switch {
	case section.Path == "":
		return "at the top level"
	case section.List:
		return "in an entry of " + section.Path
	}
	return "under " + section.Path
}

// Sections lists every section, the outer ones first.
var Sections = sync.OnceValue(func() []Section {
	sections := []Section{{Kind: reflect.TypeFor[settings.Config]()}}
	for index := 0; index < len(sections); index++ {
		for _, field := range fields(sections[index].Kind) {
			inner := Section{Path: Join(sections[index].Path, field.Tag.Get("yaml")), Kind: field.Type}
			if inner.List = inner.Kind.Kind() == reflect.Slice; inner.List {
				inner.Kind = inner.Kind.Elem()
			}
			if inner.Kind.Kind() == reflect.Struct && inner.Kind != reflect.TypeFor[settings.Secret]() {
				sections = append(sections, inner)
			}
		}
	}
	return sections
})

// Join returns the path of a key beneath another path.
func Join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// fields has those of an inline struct in its place.
func fields(kind reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(kind), func(field reflect.StructField) bool {
		return field.Anonymous || !field.IsExported() || field.Tag.Get("yaml") == "-"
	})
}

// Keys lists the keys of a section's type.
func Keys(kind reflect.Type) []string {
	var keys []string
	for _, field := range fields(kind) {
		keys = append(keys, field.Tag.Get("yaml"))
	}
	return keys
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes createAddress, create-address and CREATE_ADDRESS one word.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

var fieldsByKey = sync.OnceValue(func() map[reflect.Type]map[string]reflect.StructField {
	kinds := map[reflect.Type]map[string]reflect.StructField{}
	for _, section := range slices.Concat(Sections(), []Section{{Kind: reflect.TypeFor[settings.Secret]()}}) {
		kinds[section.Kind] = map[string]reflect.StructField{}
		for _, field := range fields(section.Kind) {
			kinds[section.Kind][fold(field.Tag.Get("yaml"))] = field
		}
	}
	return kinds
})

// Field finds the field of a key in any letter case, with or without its dashes,
// and returns the key's usual spelling too.
func Field(section reflect.Value, written string) (value reflect.Value, key string, ok bool) {
	field, ok := fieldsByKey()[section.Type()][fold(written)]
	if !ok {
		return reflect.Value{}, "", false
	}
	return section.FieldByIndex(field.Index), field.Tag.Get("yaml"), true
}

// IsPath reports whether the text of a key names a file or a directory.
func IsPath(key string) bool {
	return slices.Contains([]string{"file", "path", "directory", "properties"}, key[strings.LastIndex(key, "-")+1:])
}

// Suggest names the nearest known key, and the places of one that is only misplaced.
func Suggest(written string, kind reflect.Type) string {
	nearest, _ := Nearest(written, Keys(kind))
	var places []string
	for _, section := range Sections() {
		if _, ok := fieldsByKey()[section.Kind][fold(written)]; ok {
			places = append(places, section.String())
		}
	}
	if places == nil {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return fmt.Sprintf("it belongs %s, and the nearest key here is %q", strings.Join(places[:min(len(places), 3)], " or "), nearest)
}

// Nearest returns the known word that is the fewest edits from the written one.
func Nearest(written string, known []string) (nearest string, edits int) {
	written = strings.ToLower(Clip(written))
	nearest = slices.MinFunc(known, func(a, b string) int { return distance(written, a) - distance(written, b) })
	return nearest, levenshtein.ComputeDistance(written, strings.ToLower(nearest))
}

// distance takes a key that lacks only a prefix or a suffix, such as default-, as near.
func distance(written, known string) int {
	known = strings.ToLower(known)
	edits := levenshtein.ComputeDistance(written, known)
	if len(written) > 3 && strings.Contains(known, written) {
		return min(edits, 2)
	}
	return edits
}

// Clip keeps an error to one readable line.
func Clip(text string) string {
	return fmt.Sprintf("%.80s", text)
}
