// Package frame reads and writes the frames of STOMP 1.0, 1.1 and 1.2. It is a
// part of the broker and not for import.
package frame

// Version is a version of STOMP. The zero value, 1.0, escapes nothing, which
// also suits the CONNECT and CONNECTED frames of every version.
type Version uint8

// The versions, in order.
const (
	V10 Version = iota
	V11
	V12
)

func (version Version) String() string { return [...]string{"1.0", "1.1", "1.2"}[version] }

// Header is a header with its escapes resolved. It is valid UTF-8 without NUL.
type Header struct {
	Name, Value []byte
}

// Frame is a whole frame, or one with a piece of a large body.
type Frame struct {
	Command []byte
	Headers []Header
	Body    []byte
	// Large says that the body comes in pieces, and More that this is not the last.
	Large, More bool
}

// Lookup returns the first header of that name, which is the one that counts.
func (frame *Frame) Lookup(name string) (value []byte, found bool) {
	for index := range frame.Headers {
		if header := &frame.Headers[index]; string(header.Name) == name {
			return header.Value, true
		}
	}
	return nil, false
}

// Get returns the value of the first of the names that the frame has, or nil.
func (frame *Frame) Get(names ...string) []byte {
	for _, name := range names {
		if value, found := frame.Lookup(name); found {
			return value
		}
	}
	return nil
}
