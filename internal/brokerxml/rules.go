package brokerxml

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// target is a section of the settings. One in a list is valid until the list grows.
type target struct {
	path  string
	value reflect.Value
}

func (to target) field(key string) target {
	value, _, ok := schema.Field(to.value, key)
	if !ok {
		panic(fmt.Sprintf("%s has no setting %s", to.value.Type(), key))
	}
	return target{schema.Join(to.path, key), value}
}

func (to target) item(key string, index int) target {
	list := to.field(key)
	return target{fmt.Sprintf("%s[%d]", list.path, index), list.value.Index(index)}
}

// rule deals with one element.
type rule func(r *reader, to target, e *element)

type rules map[string]rule

// table joins tables whose keys are several names with spaces between.
func table(parts ...rules) rules {
	all := rules{}
	for _, part := range parts {
		for names, action := range part {
			for name := range strings.FieldsSeq(names) {
				all[name] = action
			}
		}
	}
	return all
}

func (known rules) nearest(name string) (string, int) {
	return schema.Nearest(name, slices.Sorted(maps.Keys(known)))
}

// apply follows the rule of each attribute and child of parent.
func (r *reader) apply(known rules, to target, parent *element) {
	for _, e := range parent.children {
		if action, ok := known[e.name]; ok {
			action(r, to, e)
		} else if len(r.errors) <= maxErrors {
			nearest, _ := known.nearest(e.name)
			r.report(e.Errorf("unknown name %q in %s; did you mean %q?", schema.Clip(e.name), parent.name, nearest))
		}
	}
}

func (r *reader) report(err error) {
	if len(r.errors) == maxErrors {
		err = errors.New("there are more faults; correct these first")
	}
	if len(r.errors) <= maxErrors {
		r.errors = append(r.errors, err)
	}
}

func (r *reader) fail(e *element, format string, arguments ...any) {
	r.report(e.Errorf("%s: %w", e.name, fmt.Errorf(format, arguments...)))
}

// set reads the text of an element into a setting.
func (r *reader) set(to target, key string, e *element) {
	to = to.field(key)
	r.Places[to.path] = e.Place
	switch field := to.value.Addr().Interface().(type) {
	case *settings.Secret:
		field.Value = r.unmask(e)
	case *[]string:
		if words := schema.Words(e.text); len(words) > 0 {
			*field = append(*field, words...)
		}
	default:
		if len(e.children) > 0 {
			r.fail(e, "takes only a value; remove %s from it", schema.Clip(e.children[0].name))
		} else if err := schema.SetScalar(to.value, key, e.text); err != nil {
			r.fail(e, "%w", err)
		}
	}
}

// add appends an entry to a list of sections.
func (r *reader) add(to target, key string, e *element) target {
	list := to.field(key).value
	list.Set(reflect.Append(list, reflect.Zero(list.Type().Elem())))
	added := to.item(key, list.Len()-1)
	r.Places[added.path] = e.Place
	return added
}

// truth reads a truth value, of an element that may be absent.
func (r *reader) truth(e *element, absent bool) bool {
	if e != nil {
		if err := schema.SetScalar(reflect.ValueOf(&absent).Elem(), e.name, e.text); err != nil {
			r.fail(e, "%w", err)
		}
	}
	return absent
}

func (r *reader) note(e *element, text string) {
	r.Differences = append(r.Differences, schema.Difference{Place: e.Place, Subject: e.name, Text: text})
}

// same sets the setting of the element's own name.
func same(r *reader, to target, e *element) { r.set(to, e.name, e) }

func as(key string) rule {
	return func(r *reader, to target, e *element) { r.set(to, key, e) }
}

// elsewhere is for what another rule looks up, and for a label that only people read.
func elsewhere(*reader, target, *element) {}

// idle is for what tunes a part that this broker does not have.
func idle(r *reader, _ target, e *element) {
	if !slices.Contains(r.idle, e.name) {
		r.idle = append(r.idle, e.name)
	}
}

// differs is for what has no effect although clients or operators will notice.
func differs(consequence string) rule {
	return func(r *reader, to target, e *element) {
		idle(r, to, e)
		r.note(e, consequence)
	}
}

// refused is for what cannot be ignored without weakening security or durability.
func refused(reasonAndRemedy string) rule {
	return func(r *reader, _ target, e *element) { r.fail(e, "is not supported, and %s", reasonAndRemedy) }
}

// unless skips a rule for a value that asks for what the broker does anyway.
// An empty value stands for an element with nothing in it.
func unless(harmless string, action rule) rule {
	return func(r *reader, to target, e *element) {
		if len(e.children) > 0 || !strings.EqualFold(e.text, harmless) {
			action(r, to, e)
		}
	}
}

// inside applies a table to an element that only groups others.
func inside(parts ...rules) rule {
	known := table(parts...)
	return func(r *reader, to target, e *element) { r.apply(known, to, e) }
}

// entry makes an element a new entry of a list.
func entry(key string, action rule) rule {
	return func(r *reader, to target, e *element) { action(r, r.add(to, key, e), e) }
}

// older sets a setting from its former name, unless the present one is there too.
func older(key string) rule {
	return func(r *reader, to target, e *element) {
		if e.parent.child(key) == nil {
			r.set(to, key, e)
		}
	}
}

var filter = inside(rules{"string": as("filter")})

var transformer = refused("messages would pass without what the Java class does to them; remove it, and do that work in a client")
