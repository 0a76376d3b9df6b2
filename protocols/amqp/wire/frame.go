package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The protocol headers that start each layer.
const (
	HeaderAMQP = "AMQP\x00\x01\x00\x00"
	HeaderSASL = "AMQP\x03\x01\x00\x00"
)

const (
	// HeaderBytes is the length of a protocol header, and of a frame's header.
	HeaderBytes = 8
	// MinMaxFrameBytes is the frame size that every peer must accept.
	MinMaxFrameBytes = 512
)

// The types of frame.
const (
	FrameAMQP = 0
	FrameSASL = 1
)

// Frame is a frame without its header. An empty Body makes it a heart-beat.
type Frame struct {
	Type    byte
	Channel uint16
	Body    []byte
}

// FrameSize returns the size of the frame that starts data, which holds at least
// HeaderBytes.
func FrameSize(data []byte, maxFrameBytes uint32) (int, error) {
	size, offset := binary.BigEndian.Uint32(data), uint32(data[4])*4
	switch {
	case size > maxFrameBytes:
		return 0, fmt.Errorf("a frame of %d bytes, where the limit is %d", size, maxFrameBytes)
	case offset < HeaderBytes || offset > size:
		return 0, fmt.Errorf("a frame of %d bytes whose body starts at byte %d", size, offset)
	}
	return int(size), nil
}

// ParseFrame takes exactly the bytes that FrameSize measured.
func ParseFrame(data []byte) Frame {
	return Frame{Type: data[5], Channel: binary.BigEndian.Uint16(data[6:]), Body: data[int(data[4])*4:]}
}

// Performative cuts a frame's body into its performative, whose fields go to the
// Decode method of that type, and the payload after it.
func (frame Frame) Performative() (descriptor Descriptor, fields Reader, payload []byte, err error) {
	value, payload, err := Split(frame.Body)
	if err != nil {
		return Unknown, Reader{}, nil, err
	}
	descriptor, list := value.Describe()
	if !list.IsList() {
		return Unknown, Reader{}, nil, errors.New("a frame does not start with a performative")
	}
	return descriptor, list.Elements(), payload, nil
}

// AppendHeartbeat appends an empty frame.
func AppendHeartbeat(buffer []byte) []byte {
	return append(buffer, 0, 0, 0, HeaderBytes, 2, FrameAMQP, 0, 0)
}

func startFrame(buffer []byte, frameType byte, channel uint16, descriptor Descriptor) Writer {
	return List(append(buffer, 0, 0, 0, 0, 2, frameType, byte(channel>>8), byte(channel)), descriptor)
}

// EndFrame sets the size of the frame that runs from start to the buffer's end.
func EndFrame(buffer []byte, start int) []byte {
	binary.BigEndian.PutUint32(buffer[start:], uint32(len(buffer)-start))
	return buffer
}
