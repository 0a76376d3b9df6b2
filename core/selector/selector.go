// Package selector parses JMS message selectors and evaluates them over the
// shared message model. It is a part of the broker and not for import.
//
// docs/selectors.md has the grammar, the identifiers and the limits.
package selector

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
)

const (
	maxSelectorBytes = 64 << 10
	// maxDepth bounds the recursion of parsing and of evaluating. Chains of
	// operators are lists, so only parentheses, NOT and signs count.
	maxDepth = 100
)

// conversion says which strings may be read as numbers and booleans.
type conversion uint8

const (
	// convertUntyped reads only the text of protocols that have no other type.
	convertUntyped conversion = iota
	convertAlways
	convertNever
)

// Selector is a parsed selector. It is safe for concurrent use.
type Selector struct {
	root       *node
	conversion conversion
}

// Parse checks a selector's grammar and types. A blank one matches everything.
func Parse(text string) (*Selector, error) {
	if len(text) > maxSelectorBytes {
		return nil, fmt.Errorf("the selector has %d bytes, the limit is %d", len(text), maxSelectorBytes)
	}
	selector := new(Selector)
	parser := parser{scanner: scanner{text: text, lastLineBytes: len(text) - 1 - strings.LastIndexAny(text, "\r\n")}}
	selector.readPrefixes(&parser.scanner)
	root, err := parser.parse()
	if err != nil {
		return nil, err
	}
	selector.root = root
	return selector, nil
}

// readPrefixes takes the options that Artemis allows in front of a selector.
func (selector *Selector) readPrefixes(scanner *scanner) {
	for {
		rest := strings.TrimLeft(scanner.text[scanner.offset:], " \t\r\n")
		prefix, after, found := strings.Cut(rest, ":")
		if !found {
			return
		}
		switch prefix {
		case "convert_string_expressions":
			selector.conversion = convertAlways
		case "no_convert_string_expressions":
			selector.conversion = convertNever
		case "hyphenated_props":
			scanner.hyphens = true
		case "no_hyphenated_props":
			scanner.hyphens = false
		default:
			return
		}
		scanner.offset = len(scanner.text) - len(after)
	}
}

// Matches reports whether the selector is true of a message, of which fields is the
// result of Fields. Unknown is no match.
func (selector *Selector) Matches(wrapped *envelope.Envelope, fields *message.Message) bool {
	return selector.holds(&candidate{
		model:     fields,
		sizeBytes: int64(len(wrapped.Head)) + wrapped.BodyBytes(),
		arrivedAt: wrapped.ArrivedAt,
		untyped:   wrapped.Codec != nil && (wrapped.Codec.ID() == envelope.STOMP || wrapped.Codec.ID() == envelope.MQTT),
	})
}

func (selector *Selector) holds(subject *candidate) bool {
	if selector.root == nil {
		return true
	}
	subject.converts = selector.conversion == convertAlways || selector.conversion == convertUntyped && subject.untyped
	return subject.truth(selector.root) == yes
}

// errorAt counts characters from one, as an editor does.
func errorAt(text string, offset int, format string, arguments ...any) error {
	return fmt.Errorf("at character %d: %s", utf8.RuneCountInString(text[:offset])+1, fmt.Sprintf(format, arguments...))
}
