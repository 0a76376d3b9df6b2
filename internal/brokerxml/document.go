package brokerxml

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/ianaindex"

	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

const (
	// maxTotalBytes bounds a file with all its includes and the values of its variables.
	maxTotalBytes = 8 << 20
	// includeCost is charged for each include, so that tiny files are bounded too.
	includeCost     = 1 << 10
	maxIncludeDepth = 8
	maxDepth        = 32

	includeNamespace = "http://www.w3.org/2001/XInclude"
)

var byteOrderMark = []byte("\uFEFF")

// element is a name with its value and its place. Attributes come first among its children.
type element struct {
	schema.Place
	name, text string
	parent     *element
	children   []*element
}

// child returns the last child of a name, or nil. The element itself may be nil.
func (e *element) child(name string) *element {
	if e != nil {
		for _, child := range slices.Backward(e.children) {
			if child.name == name {
				return child
			}
		}
	}
	return nil
}

// value returns the text of a child, which may be absent.
func (e *element) value(name string) string {
	if child := e.child(name); child != nil {
		return child.text
	}
	return ""
}

// with returns the element with another text.
func (e *element) with(text string) *element {
	return &element{Place: e.Place, name: e.name, text: text, parent: e.parent}
}

func (e *element) adopt(children ...*element) {
	for _, child := range children {
		child.parent = e
	}
	e.children = append(e.children, children...)
}

// document is one XML file being read.
type document struct {
	*xml.Decoder
	reader *reader
	// chain has the files that led to this one, which is the last.
	chain []string
}

// parse returns the root element, with includes and variables replaced.
func (r *reader) parse(name string, content []byte, chain []string) (*element, error) {
	d := document{xml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(content, byteOrderMark))), r, append(slices.Clone(chain), name)}
	d.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		encoding, err := ianaindex.IANA.Encoding(label)
		if err != nil || encoding == nil {
			return nil, errors.ErrUnsupported
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	top := &element{Place: d.place()}
	if r.budget -= len(content); len(content) > schema.MaxFileBytes {
		return nil, top.Errorf("the file is larger than 2 MiB; split it with XInclude")
	}
	if err := d.fill(top, 0); err != nil {
		return nil, err
	}
	if len(top.children) != 1 || top.text != "" {
		return nil, top.Errorf("this is not one XML document, or is empty; give it one outermost element, and nothing but comments around it")
	}
	return top.children[0], nil
}

func (d document) place() schema.Place {
	line, _ := d.InputPos()
	return schema.Place{File: d.chain[len(d.chain)-1], Line: line}
}

// fill reads the content of an element, up to its end tag.
func (d document) fill(e *element, depth int) error {
	var text strings.Builder
	for {
		place := d.place()
		token, err := d.Token()
		if err != nil && !errors.Is(err, io.EOF) {
			return d.syntaxError(err)
		}
		switch token := token.(type) {
		case nil, xml.EndElement:
			e.text, err = d.reader.expand(strings.TrimSpace(text.String()), e.Place)
			return err
		case xml.CharData:
			text.Write(token)
		case xml.Directive:
			return place.Errorf("a DOCTYPE and its entities are not read; remove it, and use XInclude or ${NAME}")
		case xml.StartElement:
			child, err := d.element(token, place, depth+1)
			if err != nil {
				return err
			}
			if token.Name != (xml.Name{Space: includeNamespace, Local: "include"}) {
				e.adopt(child)
				continue
			}
			included, err := d.include(child)
			if err != nil {
				return err
			}
			text.WriteString(included.text)
			e.adopt(included.children...)
		}
	}
}

func (d document) element(start xml.StartElement, place schema.Place, depth int) (*element, error) {
	if depth > maxDepth {
		return nil, place.Errorf("the nesting is deeper than %d levels; look for an element that is not closed", maxDepth)
	}
	e := &element{Place: place, name: start.Name.Local}
	for _, attribute := range start.Attr {
		if attribute.Name.Space != "" || attribute.Name.Local == "xmlns" {
			continue
		}
		text, err := d.reader.expand(strings.TrimSpace(attribute.Value), place)
		if err != nil {
			return nil, err
		}
		e.adopt(&element{Place: place, name: attribute.Name.Local, text: text})
	}
	return e, d.fill(e, depth)
}

func (d document) syntaxError(err error) error {
	failure, ok := errors.AsType[*xml.SyntaxError](err)
	switch {
	case !ok || strings.Contains(failure.Msg, "UTF-8"):
		return d.place().Errorf("the file is not XML 1.0 in the encoding that it declares; save it as UTF-8, and say so in its first line")
	case strings.Contains(failure.Msg, "entity"):
		// The library's message would quote what may be a password.
		return d.place().Errorf("this is not valid XML: an & starts no known entity; write it as &amp;")
	}
	return d.place().Errorf("this is not valid XML: %s; check the tags and the quotes, and write < in a value as &lt;", schema.Clip(failure.Msg))
}

// include returns an element whose text and children take the place of an xi:include.
func (d document) include(e *element) (*element, error) {
	href := e.value("href")
	if parsed, err := url.Parse(href); href == "" || e.child("xpointer") != nil || err == nil && len(parsed.Scheme) > 1 && parsed.Scheme != "file" {
		return nil, e.Errorf("only a whole local file can be included; give its path in href, and no xpointer")
	}
	name := resolve(href, filepath.Dir(e.File), d.reader.home)
	if slices.Contains(d.chain, name) || len(d.chain) > maxIncludeDepth {
		return nil, e.Errorf("%q includes itself, or is more than %d includes deep; remove this include", name, maxIncludeDepth)
	}
	if d.reader.budget -= includeCost; d.reader.budget < 0 {
		return nil, e.Errorf("the includes come to more than 8 MiB; include less")
	}
	content, err := schema.ReadFile(name)
	if fallback := e.child("fallback"); fallback != nil && errors.Is(err, fs.ErrNotExist) {
		return fallback, nil
	} else if err != nil {
		return nil, e.Errorf("cannot include %q: %w; correct href", name, cmp.Or(errors.Unwrap(err), err))
	}
	if e.value("parse") == "text" {
		d.reader.budget -= len(content)
		return &element{text: string(bytes.TrimPrefix(content, byteOrderMark))}, nil
	}
	root, err := d.reader.parse(name, content, d.chain)
	return &element{children: []*element{root}}, err
}
