// Package packet reads and writes MQTT 3.1, 3.1.1 and 5 packets, as a server
// needs them. It is a part of the broker and not for import.
//
// PUBLISH, its acknowledgements and DISCONNECT are coded here without allocating.
// The other packets go through mochi-mqtt's codec, once our own checks have
// refused what that would accept or misread. Every error is an [*Error].
package packet

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// Version is the protocol level of a CONNECT.
type Version uint8

// The versions of MQTT.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// Type is the upper half of a packet's first byte.
type Type uint8

// The packet types.
const (
	TypeConnect Type = iota + 1
	TypeConnack
	TypePublish
	TypePuback
	TypePubrec
	TypePubrel
	TypePubcomp
	TypeSubscribe
	TypeSuback
	TypeUnsubscribe
	TypeUnsuback
	TypePingreq
	TypePingresp
	TypeDisconnect
	TypeAuth
)

const (
	// MaxRemainingBytes is the most that can follow a fixed header.
	MaxRemainingBytes = 1<<28 - 1
	// MaxPacketBytes is the size of the largest packet.
	MaxPacketBytes = MaxRemainingBytes + 5
	// MaxStringBytes is the length of the longest string or binary field.
	MaxStringBytes = 1<<16 - 1
)

const (
	retainFlag    = 0x01
	duplicateFlag = 0x08
	// requestFlags are those of PUBREL, SUBSCRIBE and UNSUBSCRIBE.
	requestFlags = 0x02
)

// Header is a packet's fixed header.
type Header struct {
	Type  Type
	Flags uint8
	// Bytes is the header's own length, and Remaining that of the rest.
	Bytes     int
	Remaining int
}

// QoS is the quality of service of a PUBLISH.
func (header Header) QoS() uint8 { return header.Flags >> 1 & 3 }

// Retain is the retain flag of a PUBLISH.
func (header Header) Retain() bool { return header.Flags&retainFlag != 0 }

// ReadHeader reads and checks the fixed header at the start of data. Bytes is
// zero when data ends within it.
func ReadHeader(data []byte, version Version) (Header, error) {
	if len(data) < 2 {
		return Header{}, nil
	}
	header := Header{Type: Type(data[0] >> 4), Flags: data[0] & 0x0F}
	remaining, size := readVarint(data[1:])
	switch {
	case size == 0:
		return Header{}, nil
	case size < 0:
		return Header{}, malformed("the remaining length has more than four bytes")
	case version == V5 && size != varintBytes(remaining):
		return Header{}, malformed("the remaining length is not in its shortest form")
	}
	header.Bytes, header.Remaining = 1+size, remaining

	switch header.Type {
	case TypePublish:
		if header.QoS() == 3 {
			return Header{}, malformed("a PUBLISH has QoS 3")
		}
		if header.QoS() == 0 && header.Flags&duplicateFlag != 0 && version != V31 {
			return Header{}, malformed("a PUBLISH at QoS 0 has the DUP flag")
		}
	case TypePubrel, TypeSubscribe, TypeUnsubscribe:
		// MQTT 3.1 sets DUP on these when it sends them again.
		if header.Flags != requestFlags && version != V31 {
			return Header{}, malformed("the fixed header's flags must be 0010")
		}
	default:
		if header.Flags != 0 && version != V31 {
			return Header{}, malformed("the fixed header's flags must be 0000")
		}
	}
	return header, nil
}

// readVarint returns a size of 0 when data ends too soon, and -1 past four bytes.
func readVarint(data []byte) (value, size int) {
	for index, digit := range data {
		value |= int(digit&0x7F) << (7 * index)
		if digit < 0x80 {
			return value, index + 1
		}
		if index == 3 {
			return 0, -1
		}
	}
	return 0, 0
}

func varintBytes(value int) int {
	switch {
	case value < 1<<7:
		return 1
	case value < 1<<14:
		return 2
	case value < 1<<21:
		return 3
	}
	return 4
}

func appendVarint(buffer []byte, value int) []byte {
	return binary.AppendUvarint(buffer, uint64(value))
}

// cutField splits a length-prefixed string or binary field from the start of data.
func cutField(data []byte) (field, rest []byte, whole bool) {
	if len(data) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.BigEndian.Uint16(data))
	if len(data) < end {
		return nil, nil, false
	}
	return data[2:end], data[end:], true
}

func appendField[Text string | []byte](buffer []byte, field Text) []byte {
	return append(binary.BigEndian.AppendUint16(buffer, uint16(len(field))), field...)
}

func validString(text []byte) bool {
	return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
}

// CheckTopic refuses what is not a topic name.
func CheckTopic(topic []byte) error {
	switch {
	case !validString(topic):
		return malformed("a topic is not UTF-8, or has a NUL")
	case len(topic) == 0:
		return &Error{TopicNameInvalid, "a topic is empty"}
	case bytes.IndexByte(topic, '+') >= 0 || bytes.IndexByte(topic, '#') >= 0:
		return &Error{TopicNameInvalid, "a topic has a wildcard; + and # are for filters only"}
	}
	return nil
}
