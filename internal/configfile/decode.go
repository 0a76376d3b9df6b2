package configfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// maxWork bounds what aliases and variables can make of a file. A value counts
// one, and one more for every 16 bytes.
const maxWork = 1_000_000

// decoder fills settings from a document, by their yaml tags.
type decoder struct {
	file        *File
	environment func(string) (string, bool)
	anchors     map[string]ast.Node
	aliases     map[*ast.AliasNode]ast.Node
	work        int
}

func newDecoder(file *File, root ast.Node, environment func(string) (string, bool)) *decoder {
	d := &decoder{file: file, environment: environment, anchors: map[string]ast.Node{}, aliases: map[*ast.AliasNode]ast.Node{}}
	ast.Walk(d, root)
	return d
}

// Visit ties each alias to the last anchor of its name before it.
func (d *decoder) Visit(node ast.Node) ast.Visitor {
	switch node := node.(type) {
	case *ast.AnchorNode:
		d.anchors[node.Name.GetToken().Value] = node.Value
	case *ast.AliasNode:
		d.aliases[node] = d.anchors[node.Value.GetToken().Value]
	}
	return d
}

func (d *decoder) fail(node ast.Node, path, format string, arguments ...any) error {
	err := fmt.Errorf(format, arguments...)
	if path != "" {
		err = &settings.Error{Path: path, Err: err}
	}
	return d.file.errorAt(lineOf(node), "%w", err)
}

func (d *decoder) spend(node ast.Node, work int) error {
	if d.work += work; d.work > maxWork {
		return d.fail(node, "", "aliases or variables expand to more than %d values; write the settings out", maxWork)
	}
	return nil
}

// unwrap looks through anchors, aliases and tags.
func (d *decoder) unwrap(node ast.Node, path string) (ast.Node, error) {
	for {
		if err := d.spend(node, 1); err != nil {
			return nil, err
		}
		var inner ast.Node
		switch wrapper := node.(type) {
		case *ast.AnchorNode:
			inner = wrapper.Value
		case *ast.TagNode:
			if !strings.HasPrefix(wrapper.Start.Value, "!!") {
				return nil, d.fail(node, path, "the tag %q is not known; quote a value that starts with !", wrapper.Start.Value)
			}
			inner = wrapper.Value
		case *ast.AliasNode:
			inner = d.aliases[wrapper]
		default:
			return node, nil
		}
		if inner == nil {
			return nil, d.fail(node, path, "this refers to nothing; quote a value that starts with *, & or !")
		}
		node = inner
	}
}

func (d *decoder) decode(node ast.Node, path string, target reflect.Value) error {
	if secret, is := target.Addr().Interface().(*settings.Secret); is {
		return d.secret(node, path, secret)
	}
	node, err := d.unwrap(node, path)
	if err != nil {
		return err
	}
	switch target.Kind() {
	case reflect.Struct:
		return d.mapping(node, path, target, map[string]bool{}, 0)
	case reflect.Slice:
		return d.list(node, path, target)
	default:
		text, err := d.text(node, path)
		if err != nil {
			return err
		}
		key := path[strings.LastIndex(path, ".")+1:]
		if err := schema.SetScalar(target, key, text); err != nil {
			return d.fail(node, path, "%w", err)
		}
		if target.Kind() == reflect.String && schema.IsPath(key) && !filepath.IsAbs(text) {
			target.SetString(filepath.Join(filepath.Dir(d.file.name), text))
		}
		return nil
	}
}

// secret gives errors of its own, since the usual ones quote what was written.
func (d *decoder) secret(written ast.Node, path string, secret *settings.Secret) error {
	node, err := d.unwrap(written, path)
	if _, nested := node.(ast.MapNode); nested {
		err = d.mapping(node, path, reflect.ValueOf(secret).Elem(), map[string]bool{}, 0)
	} else if err == nil {
		secret.Value, err = d.text(node, path)
	}
	switch {
	case errors.Is(err, errUnset):
		return d.fail(written, path, "names an environment variable that is not set; set it, or write $${ if the secret itself has ${")
	case err != nil || *secret == settings.Secret{} && node.Type() != ast.StringType:
		return d.fail(written, path, "is not a secret as written; give it in quotes, as ${NAME}, or as {file: PATH}")
	}
	return nil
}

// mapping sets the fields that are not yet set, so its own keys win over merged ones.
func (d *decoder) mapping(node ast.Node, path string, target reflect.Value, set map[string]bool, depth int) error {
	if node.Type() == ast.NullType {
		return nil
	}
	entries, ok := node.(ast.MapNode)
	if !ok {
		return d.fail(node, path, "expected keys and values; write it as in %q", schema.Keys(target.Type())[0]+": ...")
	}
	var merged []ast.Node
	own := map[string]bool{}
	for entry := entries.MapRange(); entry.Next(); {
		if entry.Key().IsMergeKey() {
			merged = append(merged, entry.Value())
			continue
		}
		written := entry.Key().GetToken().Value
		field, key, ok := schema.Field(target, written)
		if !ok {
			return d.fail(entry.Key(), path, "unknown key %q; %s", schema.Clip(written), schema.Suggest(written, target.Type()))
		}
		if own[key] {
			return d.fail(entry.Key(), path, "%q is given twice, in two spellings; remove one", key)
		}
		own[key] = true
		if err := d.spend(node, 1); err != nil {
			return err
		}
		if set[key] {
			continue
		}
		set[key] = true
		inner := schema.Join(path, key)
		d.file.places[inner] = d.file.line(lineOf(entry.Key()))
		if err := d.decode(entry.Value(), inner, field); err != nil {
			return err
		}
	}
	return d.merge(merged, path, target, set, depth+1)
}

func (d *decoder) merge(sources []ast.Node, path string, target reflect.Value, set map[string]bool, depth int) error {
	for _, source := range sources {
		if depth > maxDepth {
			return d.fail(source, path, "merges are nested deeper than %d levels; look for one that includes itself", maxDepth)
		}
		source, err := d.unwrap(source, path)
		if err != nil {
			return err
		}
		if several, ok := source.(*ast.SequenceNode); ok {
			err = d.merge(several.Values, path, target, set, depth+1)
		} else {
			err = d.mapping(source, path, target, set, depth)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) list(node ast.Node, path string, target reflect.Value) error {
	// Present but empty is not the same as absent.
	target.Set(reflect.MakeSlice(target.Type(), 0, 0))
	sequence, ok := node.(*ast.SequenceNode)
	switch {
	case node.Type() == ast.NullType:
	case ok:
		for index, item := range sequence.Values {
			inner := fmt.Sprintf("%s[%d]", path, index)
			d.file.places[inner] = d.file.line(lineOf(item))
			target.Set(reflect.Append(target, reflect.Zero(target.Type().Elem())))
			if err := d.decode(item, inner, target.Index(index)); err != nil {
				return err
			}
		}
	case target.Type().Elem().Kind() == reflect.String:
		// Artemis's form, and the only one that a variable can hold.
		text, err := d.text(node, path)
		if err != nil {
			return err
		}
		for _, word := range schema.Words(text) {
			target.Set(reflect.Append(target, reflect.ValueOf(word).Convert(target.Type().Elem())))
		}
	default:
		return d.fail(node, path, "expected a list; start each entry as in %q", "- "+schema.Keys(target.Type().Elem())[0]+": ...")
	}
	return nil
}

// text returns a scalar as it was written, with its variables expanded.
func (d *decoder) text(node ast.Node, path string) (string, error) {
	var text string
	switch node := node.(type) {
	case *ast.NullNode:
		return "", d.fail(node, path, `has no value; give one, in quotes if it is empty or starts with #, or remove the key`)
	case *ast.StringNode:
		text = node.Value
	case *ast.LiteralNode:
		text = strings.TrimRight(node.Value.Value, "\n")
	case ast.ScalarNode:
		text = node.GetToken().Value
	default:
		return "", d.fail(node, path, "expected a single value; quote one that has a colon or brackets")
	}
	expanded, err := expand(text, d.environment)
	if err != nil {
		return "", d.fail(node, path, "%w", err)
	}
	return expanded, d.spend(node, (len(text)+len(expanded))/16)
}
