package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/trivium-mq/trivium/core/message"
)

// The stored form of a message. Numbers are varints, and a string is its length
// and its bytes. A large body is kept by the store, beside this.
//
//	version  codec  flags  priority                      a byte each
//	id  arrived-at  expires-at  deliver-at               numbers
//	address  sender  group                               strings
//	head                                                 a string
//	body                                                 the rest
const storedVersion = 1

const (
	durableFlag = 1 << iota
	closesGroupFlag
	untypedIsTextFlag
)

// fixedBytes is about what the stored form takes beside its strings.
const fixedBytes = 24

var errTruncated = errors.New("a stored message is cut short")

// Bytes is the size of the message without any large body. It is close to the
// length of the stored form.
func (envelope *Envelope) Bytes() int64 {
	if envelope.size != 0 {
		return int64(envelope.size)
	}
	return envelope.addUp()
}

// Measure makes Bytes a single load. It is for the last goroutine to change the envelope.
func (envelope *Envelope) Measure() {
	if size := envelope.addUp(); size <= math.MaxUint32 {
		envelope.size = uint32(size)
	}
}

func (envelope *Envelope) addUp() int64 {
	size := fixedBytes + len(envelope.Head) + len(envelope.Body) + len(envelope.Address) + len(envelope.Sender) + len(envelope.Group)
	if envelope.Codec == nil {
		size += envelope.forms.Load().modelBytes
	}
	return int64(size)
}

// Stored returns the stored form, in parts that are to be joined. The first is
// appended to scratch, which is returned for the next call.
func (envelope *Envelope) Stored(scratch []byte) (parts [3][]byte, grown []byte) {
	codec, head := Native, envelope.Head
	if envelope.Codec != nil {
		codec = envelope.Codec.ID()
	} else {
		head = appendModel(nil, envelope.forms.Load().model)
	}
	flags := flagIf(envelope.Durable, durableFlag) | flagIf(envelope.ClosesGroup, closesGroupFlag) |
		flagIf(envelope.UntypedIsText, untypedIsTextFlag)
	grown = scratch
	grown = append(grown, storedVersion, byte(codec), flags, envelope.Priority)
	grown = binary.AppendUvarint(grown, envelope.ID)
	for _, moment := range [...]int64{envelope.ArrivedAt, envelope.ExpiresAt, envelope.DeliverAt} {
		grown = binary.AppendVarint(grown, moment)
	}
	for _, text := range [...]string{envelope.Address, envelope.Sender, envelope.Group} {
		grown = appendString(grown, text)
	}
	grown = binary.AppendUvarint(grown, uint64(len(head)))
	return [3][]byte{grown[len(scratch):], head, envelope.Body}, grown
}

// Loader reads stored messages. It is not safe for concurrent use.
type Loader struct {
	Codecs []Codec
	// Neighbours mostly repeat these, so they share the strings.
	address, sender string
}

// Load returns the envelope of a stored form, which keeps data.
func (loader *Loader) Load(data []byte) (*Envelope, error) { return loader.fill(new(Envelope), data) }

// LoadCopy is Load for data that the caller goes on to reuse.
func (loader *Loader) LoadCopy(data []byte) (*Envelope, error) {
	envelope, room := allocate(len(data))
	return loader.fill(envelope, room[:copy(room, data):len(data)])
}

func (loader *Loader) fill(envelope *Envelope, data []byte) (*Envelope, error) {
	if len(data) < 4 {
		return nil, errTruncated
	}
	if data[0] != storedVersion {
		return nil, fmt.Errorf("a stored message has format version %d, and this broker reads version %d", data[0], storedVersion)
	}
	codec, flags := CodecID(data[1]), data[2]
	in := reader{rest: data[4:]}
	envelope.Durable, envelope.ClosesGroup = flags&durableFlag != 0, flags&closesGroupFlag != 0
	envelope.UntypedIsText, envelope.Priority = flags&untypedIsTextFlag != 0, min(data[3], 9)
	envelope.ID = in.unsigned()
	envelope.ArrivedAt, envelope.ExpiresAt, envelope.DeliverAt = in.signed(), in.signed(), in.signed()
	envelope.Address = reuse(&loader.address, in.bytes())
	envelope.Sender = reuse(&loader.sender, in.bytes())
	envelope.Group = string(in.bytes())
	envelope.Head = in.bytes()
	envelope.Body = in.rest
	if in.failed {
		return nil, errTruncated
	}
	if codec == Native {
		model, err := parseModel(envelope.Head)
		envelope.Head = nil
		envelope.keepModel(&model)
		return envelope, err
	}
	for _, known := range loader.Codecs {
		if known.ID() == codec {
			envelope.Codec = known
			return envelope, nil
		}
	}
	return nil, fmt.Errorf("a stored message needs codec %d, which this broker lacks", codec)
}

func (envelope *Envelope) keepModel(model *message.Message) {
	envelope.forms.Store(&forms{model: model, modelBytes: modelBytes(model)})
}

func reuse(last *string, text []byte) string {
	if *last != string(text) {
		*last = string(text)
	}
	return *last
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func appendString[Text string | []byte](out []byte, text Text) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

// reader returns zero values once its input has run out, and remembers that it did.
type reader struct {
	rest   []byte
	failed bool
}

func (in *reader) advance(length int) {
	if length <= 0 {
		in.rest, in.failed = nil, true
		return
	}
	in.rest = in.rest[length:]
}

func (in *reader) unsigned() uint64 {
	value, length := binary.Uvarint(in.rest)
	in.advance(length)
	return value
}

func (in *reader) signed() int64 {
	value, length := binary.Varint(in.rest)
	in.advance(length)
	return value
}

func (in *reader) bytes() []byte {
	length := in.unsigned()
	if length > uint64(len(in.rest)) {
		in.advance(0)
		return nil
	}
	value := in.rest[:length:length]
	in.rest = in.rest[length:]
	return value
}
