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
	case size <= 80:
		both := new(inline[[80]byte])
		return &both.envelope, both.room[:]
	case size <= 208:
		both := new(inline[[208]byte])
		return &both.envelope, both.room[:]
	case size <= 272:
		both := new(inline[[272]byte])
		return &both.envelope, both.room[:]
	case size <= 336:
		both := new(inline[[336]byte])
		return &both.envelope, both.room[:]
	case size <= 584:
		both := new(inline[[584]byte])
		return &both.envelope, both.room[:]
	case size <= 840:
		both := new(inline[[840]byte])
		return &both.envelope, both.room[:]
	case size <= 1224:
		both := new(inline[[1224]byte])
		return &both.envelope, both.room[:]
	case size <= 1608:
		both := new(inline[[1608]byte])
		return &both.envelope, both.room[:]
	}
	return new(Envelope), make([]byte, size)
}
