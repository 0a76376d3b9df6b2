package links

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// Each way, a link is a stream of items. docs/bridges.md lists their contents.
//
//	+----------+------------+------------+---------+
//	| kind (1) | number (4) | length (4) | content |
//	+----------+------------+------------+---------+
type item struct {
	kind itemKind
	// number names the call or the forwarder, as the end that started it counts.
	number  uint32
	content []byte
}

type itemKind uint8

// The kinds are a part of the link's version, so their numbers never change.
const (
	greetingItem itemKind = iota + 1
	noteItem
	callItem
	replyItem
	failureItem

	// These go from a forwarder to its inlet.
	openItem
	messageItem
	largeItem
	chunkItem
	releaseItem
	closeItem

	// These go back.
	receiptsItem
	confirmItem
	refuseItem
	haltItem
)

const (
	itemHeadBytes = 9
	maxItemBytes  = 4 << 20
	// MaxBodyBytes bounds a call, a reply and a note.
	MaxBodyBytes = 3 << 20
	// maxReasonBytes bounds the text of an error.
	maxReasonBytes = 2 << 10
)

var errMalformed = errors.New("the other broker sent what the link's version does not allow")

func appendItem(out []byte, kind itemKind, number uint32, parts ...[]byte) []byte {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	out = binary.BigEndian.AppendUint32(append(out, byte(kind)), number)
	out = binary.BigEndian.AppendUint32(out, uint32(length))
	for _, part := range parts {
		out = append(out, part...)
	}
	return out
}

// cutItem returns the first item, and its size. That is more than len(data) if the
// item is not whole.
func cutItem(data []byte) (first item, size int, err error) {
	if len(data) < itemHeadBytes {
		return first, itemHeadBytes, nil
	}
	length := binary.BigEndian.Uint32(data[5:])
	if length > maxItemBytes {
		return first, 0, fmt.Errorf("%w: an item of %d bytes", errMalformed, length)
	}
	if size = itemHeadBytes + int(length); size <= len(data) {
		first = item{itemKind(data[0]), binary.BigEndian.Uint32(data[1:]), data[itemHeadBytes:size]}
	}
	return first, size, nil
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, number)
	}
	return out
}

func appendMark(out []byte, mark core.Mark) []byte {
	return appendNumbers(out, mark.Key.Rank, mark.Key.Sequence, mark.ID)
}

func appendBytes(out, content []byte) []byte {
	return append(appendNumbers(out, uint64(len(content))), content...)
}

// fields reads varints. It returns zeros once its input has run out, and remembers that it did.
type fields struct {
	rest   []byte
	failed bool
}

func (in *fields) number() uint64 {
	value, length := binary.Uvarint(in.rest)
	if length <= 0 {
		in.rest, in.failed = nil, true
		return 0
	}
	in.rest = in.rest[length:]
	return value
}

func (in *fields) key() store.Key { return store.Key{Rank: in.number(), Sequence: in.number()} }

func (in *fields) mark() core.Mark { return core.Mark{Key: in.key(), ID: in.number()} }

func (in *fields) bytes() (content []byte) {
	length := in.number()
	if length > uint64(len(in.rest)) {
		in.rest, in.failed = nil, true
		return nil
	}
	content, in.rest = in.rest[:length:length], in.rest[length:]
	return content
}

func (in *fields) err() error {
	if in.failed {
		return errMalformed
	}
	return nil
}

// causes are numbered from 1 on the wire. One comes before those that it wraps.
var causes = []error{
	core.ErrTemporaryGone, core.ErrNotFound, core.ErrInvalid, core.ErrInvalidSelector, core.ErrInUse, core.ErrWrongType,
	core.ErrFull, core.ErrTooLarge, core.ErrLimit, core.ErrForbidden, core.ErrStopped,
}

// remoteError is an error of the other broker's.
type remoteError struct {
	text  string
	cause error
}

func (failure remoteError) Error() string { return failure.text }

func (failure remoteError) Unwrap() error { return failure.cause }

func appendError(out []byte, err error) []byte {
	cause := slices.IndexFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	text := err.Error()
	return append(appendNumbers(out, uint64(cause+1)), text[:min(len(text), maxReasonBytes)]...)
}

func (in *fields) failure() error {
	var failure remoteError
	if cause := in.number() - 1; cause < uint64(len(causes)) {
		failure.cause = causes[cause]
	}
	failure.text = strings.ToValidUTF8(string(in.rest[:min(len(in.rest), maxReasonBytes)]), "")
	return failure
}

// load returns a copy of a stored form that another broker sent, once it has passed
// the checks that a client's message does.
func load(loader *envelope.Loader, stored []byte, whole bool) (*envelope.Envelope, error) {
	loaded, err := loader.LoadCopy(stored)
	if err == nil {
		err = loaded.Check(whole)
	}
	if err == nil && !whole && len(loaded.Body) > 0 {
		err = errors.New("it has two bodies")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: a malformed message: %w", core.ErrInvalid, err)
	}
	return loaded, nil
}

// bodyCheck returns the check of each part in turn of a body that follows its message.
func bodyCheck(loaded *envelope.Envelope) func(chunk []byte, last bool) error {
	scanner, able := loaded.Codec.(envelope.BodyScanner)
	if !able {
		return func([]byte, bool) error { return nil }
	}
	scan := scanner.ScanBody(loaded.Head)
	return func(chunk []byte, last bool) error {
		if err := scan(chunk, last); err != nil {
			return fmt.Errorf("%w: a malformed message: %w", core.ErrInvalid, err)
		}
		return nil
	}
}
