package perf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"time"
)

// A body starts with a stamp, and the rest is noise that depends on the stamp:
//
//	"perf" | producer, 4 bytes | sequence, 8 bytes | intended send time, 8 bytes
const (
	stampBytes = 24
	stampMagic = "perf"
	// noiseShifts is a prime, so that no power of two of messages repeats a body.
	noiseShifts = 251
)

var errForeign = errors.New("a message that this generator did not send has arrived, and was left unacked; use an empty destination")

type stamp struct {
	producer uint32
	sequence int64
	// intended counts from the start of the run.
	intended time.Duration
}

// bodies makes and checks the bodies of one size. It never changes.
type bodies struct {
	noise     []byte
	restBytes int
}

func newBodies(size int) bodies {
	noise := make([]byte, size+noiseShifts)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return bodies{noise: noise, restBytes: size - stampBytes}
}

func (s stamp) put(head *[stampBytes]byte) {
	copy(head[:], stampMagic)
	binary.BigEndian.PutUint32(head[4:], s.producer)
	binary.BigEndian.PutUint64(head[8:], uint64(s.sequence))
	binary.BigEndian.PutUint64(head[16:], uint64(s.intended))
}

func (b bodies) rest(s stamp) []byte {
	return b.noise[(uint64(s.sequence)+uint64(s.producer))%noiseShifts:][:b.restBytes]
}

func (b bodies) check(body []byte) (stamp, error) {
	if len(body) < stampBytes || string(body[:4]) != stampMagic {
		return stamp{}, errForeign
	}
	found := stamp{
		producer: binary.BigEndian.Uint32(body[4:]),
		sequence: int64(binary.BigEndian.Uint64(body[8:])),
		intended: time.Duration(binary.BigEndian.Uint64(body[16:])),
	}
	if !bytes.Equal(body[stampBytes:], b.rest(found)) {
		return found, lossf("message %d of producer %d arrived changed, with %d bytes of %d", found.sequence, found.producer, len(body), stampBytes+b.restBytes)
	}
	return found, nil
}

// fingerprint is summed over the messages sent and over those received. The sums
// differ if a duplicate has made up for a loss.
func (s stamp) fingerprint() uint64 {
	mixed := (uint64(s.sequence) + uint64(s.producer)<<48 + 1) * 0x9e3779b97f4a7c15
	return (mixed ^ mixed>>32) * 0xbf58476d1ce4e5b9
}
