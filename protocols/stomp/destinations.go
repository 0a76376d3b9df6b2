package stomp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/message"
)

const (
	maxTemporaries = 10_000
	// A connection remembers this many short names, so that it need not allocate them again.
	maxInternedNames = 1024
	maxInternedBytes = 128
)

type prefix struct {
	text string
	kind message.Kind
	// private names mean something different on each connection.
	private bool
}

// prefixes start with the one that we write for each kind, in the order of the kinds.
var prefixes = [...]prefix{
	message.Any:            {text: "/address/", kind: message.Any},
	message.Queue:          {text: "/queue/", kind: message.Queue},
	message.Topic:          {text: "/topic/", kind: message.Topic},
	message.TemporaryQueue: {text: "/remote-temp-queue/", kind: message.TemporaryQueue},
	message.TemporaryTopic: {text: "/remote-temp-topic/", kind: message.TemporaryTopic},

	{text: "/temp-queue/", kind: message.TemporaryQueue, private: true},
	{text: "/temp-topic/", kind: message.TemporaryTopic, private: true},

	// Artemis writes these in reply-to.
	{text: "queue://", kind: message.Queue},
	{text: "topic://", kind: message.Topic},
	{text: "temp-queue://", kind: message.TemporaryQueue},
	{text: "temp-topic://", kind: message.TemporaryTopic},
}

func hasPrefix[Text string | []byte](text Text, start string) bool {
	return len(text) >= len(start) && string(text[:len(start)]) == start
}

// builtInPrefix returns the zero prefix for a bare name.
func builtInPrefix[Text string | []byte](destination Text) prefix {
	for _, candidate := range &prefixes {
		if hasPrefix(destination, candidate.text) {
			return candidate
		}
	}
	return prefix{}
}

// isOptional reports whether built-in-prefixes: false takes the prefix away.
func (start prefix) isOptional() bool {
	return start == prefixes[message.Queue] || start == prefixes[message.Topic]
}

// respellReplyTo returns a head's lines with a reply-to that means the same where
// /queue/ and /topic/ are plain names.
func (session *session) respellReplyTo(lines []byte) []byte {
	offset := 0
	for line := range bytes.Lines(lines) {
		value, found := bytes.CutPrefix(line, []byte("reply-to:"))
		if !found {
			offset += len(line)
			continue
		}
		start := builtInPrefix(value)
		name, spelling := value[len(start.text):], ""
		switch {
		case start.isOptional() && session.prefixOf(value) != start:
			spelling = strings.Trim(start.text, "/") + `\c//`
		case start != prefixes[message.Any] || session.prefixOf(name).text != "" || !builtInPrefix(name).isOptional():
			return lines
		}
		return slices.Concat(lines[:offset], []byte("reply-to:"+spelling), name, lines[offset+len(line):])
	}
	return lines
}

func parseReplyTo(destination string) message.Destination {
	start := builtInPrefix(destination)
	if len(destination) == len(start.text) {
		return message.Destination{}
	}
	return message.Destination{Name: destination[len(start.text):], Kind: start.kind}
}

func formatReplyTo(destination message.Destination) string {
	bare := destination.Kind == message.Any && builtInPrefix(destination.Name).text == "" && !hasPrefix(destination.Name, " ")
	if bare || destination.Name == "" || destination.Kind > message.TemporaryTopic {
		return destination.Name
	}
	return prefixes[destination.Kind].text + destination.Name
}

// destinations is what a connection knows of names.
type destinations struct {
	temporaries map[string]*temporary
	interned    map[string]string
}

// temporary is a queue or topic that ends with the connection, or with its last subscription.
type temporary struct {
	// private is the client's name for it, and destination the broker's.
	private       string
	destination   message.Destination
	subscriptions int
}

// target is a destination header, understood.
type target struct {
	message.Destination
	prefix string
	// own is set for one of this connection's temporary destinations.
	own *temporary
}

func (session *session) prefixOf(destination []byte) prefix {
	options := session.transport.Options()
	if start := builtInPrefix(destination); start.text != "" && (!options.PlainNames || !start.isOptional()) {
		return start
	}
	var longest prefix
	for kind, texts := range [...][]string{message.Queue: options.AnycastPrefixes, message.Topic: options.MulticastPrefixes} {
		for _, text := range texts {
			if len(text) > len(longest.text) && hasPrefix(destination, text) {
				longest = prefix{text: text, kind: message.Kind(kind)}
			}
		}
	}
	return longest
}

// unpadded cuts the space that scripts put after the colon. From 1.1 on it is a
// part of the value, and would turn a prefix into the name of a new queue.
func unpadded(destination []byte) []byte {
	for len(destination) > 0 && destination[0] == ' ' {
		destination = destination[1:]
	}
	return destination
}

// resolve lets the routing type header, if any, win over a prefix, as Artemis does.
func (session *session) resolve(destination, routingType []byte) (target, error) {
	destination = unpadded(destination)
	start := session.prefixOf(destination)
	name := destination[len(start.text):]
	switch {
	case len(destination) == 0:
		return target{}, errors.New("the destination header is missing or empty")
	case len(name) == 0:
		return target{}, fmt.Errorf("the destination %q has no name after its prefix", destination)
	case start.private:
		own, err := session.temporary(destination, start.kind)
		if err != nil {
			return target{}, err
		}
		return target{Destination: own.destination, prefix: start.text, own: own}, nil
	case len(routingType) == 0, start.kind == message.TemporaryQueue, start.kind == message.TemporaryTopic:
	case bytes.EqualFold(routingType, []byte("ANYCAST")):
		start.kind = message.Queue
	case bytes.EqualFold(routingType, []byte("MULTICAST")):
		start.kind = message.Topic
	default:
		return target{}, fmt.Errorf("the routing type %.40q is neither ANYCAST nor MULTICAST", routingType)
	}
	return target{Destination: message.Destination{Name: session.intern(name), Kind: start.kind}, prefix: start.text}, nil
}

// temporary creates the destination when a private name is first used.
func (session *session) temporary(private []byte, kind message.Kind) (*temporary, error) {
	if own := session.temporaries[string(private)]; own != nil {
		return own, nil
	}
	switch {
	case len(private) > maxIdentifierBytes:
		return nil, fmt.Errorf("the temporary destination has %d bytes, the limit is %d", len(private), maxIdentifierBytes)
	case len(session.temporaries) == maxTemporaries:
		return nil, fmt.Errorf("the limit is %d temporary destinations a connection; reuse one, or unsubscribe from some", maxTemporaries)
	}
	name, err := session.client.CreateTemporary(kind)
	if err != nil {
		return nil, err
	}
	if session.temporaries == nil {
		session.temporaries = map[string]*temporary{}
	}
	own := &temporary{private: string(private), destination: message.Destination{Name: name, Kind: kind}}
	session.temporaries[own.private] = own
	return own, nil
}

func (known *destinations) intern(name []byte) string {
	if text, found := known.interned[string(name)]; found {
		return text
	}
	text := string(name)
	if len(text) <= maxInternedBytes {
		if known.interned == nil || len(known.interned) == maxInternedNames {
			known.interned = map[string]string{}
		}
		known.interned[text] = text
	}
	return text
}
