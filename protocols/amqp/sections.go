package amqp

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// A message on the wire is its envelope's head followed by its body:
//
//	head: [header] [message-annotations] [properties] [application-properties] [prefix]
//	body: the content that the prefix announces, further body sections, [footer]
//
// The prefix is the descriptor, constructor and size of the first section after
// those. So the body of the usual message, one binary or one string, is exactly
// the content that other protocols get. This layout is stored.
type layout struct {
	// These are whole sections, or empty.
	header, deliveryAnnotations, annotations, properties, applicationProperties wire.Value

	prefix wire.Value
	// bodyKind is the section that the prefix starts, or zero without one.
	bodyKind     wire.Descriptor
	contentBytes int64
	headBytes    int
}

var (
	errSectionOrder = errors.New("a section is unknown, repeated or out of order")
	errSectionType  = errors.New("a section holds the wrong type")
)

// parse finds the sections of the head that starts data, without looking inside.
func (layout *layout) parse(data []byte) error {
	previous := wire.SectionHeader - 1
	for layout.headBytes < len(data) {
		rest := data[layout.headBytes:]
		prefixBytes, contentBytes, err := wire.Measure(rest)
		if err != nil {
			return err
		}
		kind, inner := wire.Value(rest[:prefixBytes]).Describe()
		if kind <= previous || kind > wire.SectionFooter {
			return errSectionOrder
		}
		if !holdsItsType(kind, inner) {
			return errSectionType
		}
		if previous = kind; kind >= wire.SectionData {
			layout.prefix, layout.bodyKind, layout.contentBytes = rest[:prefixBytes], kind, contentBytes
			layout.headBytes += prefixBytes
			return nil
		}
		if contentBytes > int64(len(rest)-prefixBytes) {
			return wire.ErrShort
		}
		section := rest[:prefixBytes+int(contentBytes)]
		layout.headBytes += len(section)
		switch kind {
		case wire.SectionHeader:
			layout.header = section
		case wire.SectionDeliveryAnnotations:
			layout.deliveryAnnotations = section
		case wire.SectionMessageAnnotations:
			layout.annotations = section
		case wire.SectionProperties:
			layout.properties = section
		default:
			layout.applicationProperties = section
		}
	}
	return nil
}

// layoutOf is parse for a head that was checked when it arrived.
func layoutOf(head []byte) layout {
	var parsed layout
	if parsed.parse(head) != nil {
		return layout{}
	}
	return parsed
}

func holdsItsType(kind wire.Descriptor, inner wire.Value) bool {
	switch kind {
	case wire.SectionValue:
		return true
	case wire.SectionData:
		return inner.IsBinary() || inner.IsNull()
	case wire.SectionHeader, wire.SectionProperties, wire.SectionSequence:
		return inner.IsList() || inner.IsNull()
	}
	return inner.IsMap() || inner.IsNull()
}

// appendHead puts the sections together again. Delivery annotations last one hop.
func (layout *layout) appendHead(buffer []byte) []byte {
	for _, part := range [...]wire.Value{layout.header, layout.annotations, layout.properties, layout.applicationProperties, layout.prefix} {
		buffer = append(buffer, part...)
	}
	return buffer
}

// elementsOf reads a section's fields, or its keys and values in turn.
func elementsOf(section wire.Value) wire.Reader {
	_, inner := section.Describe()
	return inner.Elements()
}

// maxPrefixBytes is more than the prefix of a data, sequence or footer section takes.
const maxPrefixBytes = 48

// bodyScanner checks that a body, however it is cut, is a run of whole sections in
// a legal order. It does not look inside them.
type bodyScanner struct {
	kind wire.Descriptor
	// left is what the current section has yet to bring.
	left   int64
	prefix []byte
}

func (layout *layout) scanBody() bodyScanner {
	return bodyScanner{kind: layout.bodyKind, left: layout.contentBytes}
}

func (scanner *bodyScanner) scan(data []byte) error {
	for int64(len(data)) > scanner.left {
		data = data[scanner.left:]
		scanner.left = 0
		earlier := len(scanner.prefix)
		scanner.prefix = append(scanner.prefix, data[:min(len(data), maxPrefixBytes-earlier)]...)
		prefixBytes, contentBytes, err := wire.Measure(scanner.prefix)
		if errors.Is(err, wire.ErrShort) && len(scanner.prefix) < maxPrefixBytes {
			return nil
		}
		if err != nil {
			return fmt.Errorf("after a body section: %w", err)
		}
		kind, inner := wire.Value(scanner.prefix[:prefixBytes]).Describe()
		repeats := kind == scanner.kind && kind != wire.SectionValue
		if scanner.kind == wire.SectionFooter || (kind != wire.SectionFooter && !repeats) {
			return errSectionOrder
		}
		if !holdsItsType(kind, inner) {
			return errSectionType
		}
		scanner.kind, scanner.left, scanner.prefix = kind, contentBytes, scanner.prefix[:0]
		data = data[prefixBytes-earlier:]
	}
	scanner.left -= int64(len(data))
	return nil
}

func (scanner *bodyScanner) end() error {
	if scanner.left > 0 || len(scanner.prefix) > 0 {
		return wire.ErrShort
	}
	return nil
}
