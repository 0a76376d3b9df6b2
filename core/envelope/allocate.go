package envelope

// inline puts a message's bytes in the same allocation as its envelope. They come
// last, so the collector, which stops at an object's last pointer, skips them.
type inline[Room any] struct {
	envelope Envelope
	room     Room
}

// allocate returns an envelope and at least size bytes. Each step fills one of
// the runtime's size classes.
func allocate(size int) (*Envelope, []byte) {
	switch {
	case size <= 88:
		both := new(inline[[88]byte])
		return &both.envelope, both.room[:]
	case size <= 216:
		both := new(inline[[216]byte])
		return &both.envelope, both.room[:]
	case size <= 344:
		both := new(inline[[344]byte])
		return &both.envelope, both.room[:]
	case size <= 592:
		both := new(inline[[592]byte])
		return &both.envelope, both.room[:]
	case size <= 848:
		both := new(inline[[848]byte])
		return &both.envelope, both.room[:]
	case size <= 1232:
		both := new(inline[[1232]byte])
		return &both.envelope, both.room[:]
	case size <= 1616:
		both := new(inline[[1616]byte])
		return &both.envelope, both.room[:]
	}
	return new(Envelope), make([]byte, size)
}
