package core

import (
	"encoding/binary"
	"fmt"

	"github.com/trivium-mq/trivium/core/store"
)

// A message in a forwarding queue has its directions in the place of its sender.
// Numbers are varints, a string is its length and its bytes, and a list is its
// length and its items.
//
//	directions  version (a byte)  deliver-at  sender  itinerary
//	itinerary   moved  detours  attempts  redelivered  part...
//	part        kind  path (a list of node ids)  then, by kind:
//	  audience  up-to  except (a list of queue names)
//	  named     multicast  address  queue
//	  staged    multicast  address  queue
//
// An address or queue is empty if it is the message's own address.
const directionsVersion = 1

type partKind uint64

const (
	// audiencePart is for the unshared subscriptions of a node.
	audiencePart partKind = iota + 1
	// namedPart is for one queue, and stagedPart for the home of a group of that queue.
	namedPart
	stagedPart
)

// queueName names a queue that may exist on several nodes.
type queueName struct {
	Address   string `json:"address"`
	Name      string `json:"name"`
	Multicast bool   `json:"multicast,omitempty"`
}

func (defined *definition) clusterName() queueName {
	return queueName{defined.Address, defined.Name, defined.Multicast}
}

// part is what one node is to do with a message.
type part struct {
	kind partKind
	// path leads to that node, from the one that reads it.
	path  []string
	queue queueName
	// upTo is the latest queue that the sender knew of there. except lists those that
	// have a namesake on another node, and so get their messages by name.
	upTo   store.QueueID
	except []string
}

// journey is what holds for all parts.
type journey struct {
	// moved says that the message comes out of a queue, and not from a producer.
	moved bool
	// detours counts how often its queue was gone on arrival.
	detours     uint64
	attempts    uint16
	redelivered bool
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

func appendTexts(out []byte, texts []string) []byte {
	out = binary.AppendUvarint(out, uint64(len(texts)))
	for _, text := range texts {
		out = appendText(out, text)
	}
	return out
}

func appendTruth(out []byte, truth bool) []byte {
	if truth {
		return append(out, 1)
	}
	return append(out, 0)
}

func appendHeading(out []byte, deliverAt int64, sender string) []byte {
	return appendText(binary.AppendUvarint(append(out, directionsVersion), uint64(max(deliverAt, 0))), sender)
}

func (trip journey) append(out []byte) []byte {
	out = binary.AppendUvarint(appendTruth(out, trip.moved), trip.detours)
	return appendTruth(binary.AppendUvarint(out, uint64(trip.attempts)), trip.redelivered)
}

func (one *part) append(out []byte, addressName string) []byte {
	out = appendTexts(append(out, byte(one.kind)), one.path)
	if one.kind == audiencePart {
		return appendTexts(binary.AppendUvarint(out, uint64(one.upTo)), one.except)
	}
	out = appendTruth(out, one.queue.Multicast)
	for _, name := range [...]string{one.queue.Address, one.queue.Name} {
		if name == addressName {
			name = ""
		}
		out = appendText(out, name)
	}
	return out
}

var errDirections = fmt.Errorf("%w: a forwarded message has no directions of format version %d", ErrInvalid, directionsVersion)

// directionsReader returns zero values once its input has run out, and remembers that it did.
type directionsReader struct {
	rest   string
	failed bool
}

func (in *directionsReader) number() uint64 {
	var room [binary.MaxVarintLen64]byte
	value, length := binary.Uvarint(room[:copy(room[:], in.rest)])
	if length <= 0 {
		in.rest, in.failed = "", true
		return 0
	}
	in.rest = in.rest[length:]
	return value
}

func (in *directionsReader) text() (text string) {
	length := in.number()
	if length > uint64(len(in.rest)) {
		in.rest, in.failed = "", true
		return ""
	}
	text, in.rest = in.rest[:length], in.rest[length:]
	return text
}

func (in *directionsReader) texts() (texts []string) {
	for count := in.number(); count > 0 && !in.failed; count-- {
		texts = append(texts, in.text())
	}
	return texts
}

func parseHeading(directions string) (deliverAt int64, sender, itinerary string, err error) {
	in := directionsReader{rest: directions}
	version := in.number()
	deliverAt, sender = int64(in.number()), in.text()
	if in.failed || version != directionsVersion {
		return 0, "", "", errDirections
	}
	return deliverAt, sender, in.rest, nil
}

func parseItinerary(itinerary, addressName string) (trip journey, parts []part, err error) {
	in := directionsReader{rest: itinerary}
	trip = journey{moved: in.number() != 0, detours: in.number(), attempts: uint16(in.number()), redelivered: in.number() != 0}
	name := func() string {
		text := in.text()
		if text == "" {
			return addressName
		}
		in.failed = in.failed || checkName(text) != nil
		return text
	}
	for in.rest != "" && !in.failed {
		one := part{kind: partKind(in.number()), path: in.texts()}
		switch one.kind {
		case audiencePart:
			one.upTo, one.except = store.QueueID(in.number()), in.texts()
		case namedPart, stagedPart:
			one.queue = queueName{Multicast: in.number() != 0, Address: name(), Name: name()}
		default:
			in.failed = true
		}
		in.failed = in.failed || checkPath(one.path) != nil || isInternal(one.queue.Address) || isInternal(one.queue.Name)
		parts = append(parts, one)
	}
	if in.failed {
		return journey{}, nil, errDirections
	}
	return trip, parts, nil
}
