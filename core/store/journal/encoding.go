package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"path/filepath"
)

// formatVersion covers every format in this package. In their drawings a number
// is a field's size in bytes, little-endian, and a field with none is an
// unsigned varint. Every checksum is CRC32C.
const formatVersion = 1

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errMalformed   = errors.New("its content is malformed")
	errNewerFormat = errors.New("a newer Trivium wrote it; upgrade, or use another data directory")
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Every file starts with a header that keeps this form in all versions:
//
//	+---------+-----------+---------------------+
//	| magic 8 | version 4 | checksum of these 4 |
//	+---------+-----------+---------------------+
const fileHeaderBytes = 16

const (
	manifestMagic = "TRIVMANI"
	segmentMagic  = "TRIVSEGM"
	bodyMagic     = "TRIVBODY"
)

func fileHeader(magic string, version uint32) []byte {
	header := binary.LittleEndian.AppendUint32([]byte(magic), version)
	return binary.LittleEndian.AppendUint32(header, checksum(header))
}

func (e *environment) checkFileHeader(name, magic string, header []byte) error {
	in := decoder{rest: header}
	found, version, sum := in.bytes(8), in.fixed32(), in.fixed32()
	if in.failed || string(found) != magic || sum != checksum(header[:12]) || version == 0 {
		return e.damage(name, 0, "the file's header is wrong")
	}
	if version > formatVersion {
		return fmt.Errorf("%s has format version %d, and this program reads up to %d: %w",
			filepath.Join(e.options.Directory, name), version, formatVersion, errNewerFormat)
	}
	return nil
}

// extent is a run of bytes in the log. Its checksum is kept by whoever refers to
// it, which exposes a stale or misplaced read as well as a changed bit.
//
//	+---------+------+------------+
//	| address | size | checksum 4 |
//	+---------+------+------------+
type extent struct {
	address  uint64
	size     uint32
	checksum uint32
}

func extentOf(address uint64, data []byte) extent {
	return extent{address: address, size: uint32(len(data)), checksum: checksum(data)}
}

func (e extent) end() uint64 { return e.address + uint64(e.size) }

func appendExtent(out []byte, e extent) []byte {
	return binary.LittleEndian.AppendUint32(appendNumbers(out, e.address, uint64(e.size)), e.checksum)
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, number)
	}
	return out
}

// decoder reads fields. After a fault it yields zeros, so one check at the end
// is enough.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) number() uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) atMost(limit uint64) uint64 {
	number := d.number()
	if number > limit {
		d.fail()
		return 0
	}
	return number
}

func (d *decoder) number32() uint32 { return uint32(d.atMost(math.MaxUint32)) }
func (d *decoder) number63() int64  { return int64(d.atMost(math.MaxInt64)) }

// count reads the length of a list, which cannot exceed the bytes that are left.
func (d *decoder) count() int { return int(d.atMost(uint64(len(d.rest)))) }

func (d *decoder) bytes(size int) []byte {
	if size > len(d.rest) {
		d.fail()
		return nil
	}
	field := d.rest[:size:size]
	d.rest = d.rest[size:]
	return field
}

func (d *decoder) fixed32() uint32 {
	if field := d.bytes(4); field != nil {
		return binary.LittleEndian.Uint32(field)
	}
	return 0
}

func (d *decoder) fixed64() uint64 { return uint64(d.fixed32()) | uint64(d.fixed32())<<32 }

func (d *decoder) extent() extent {
	return extent{address: d.atMost(math.MaxInt64), size: d.number32(), checksum: d.fixed32()}
}

// finish reports whether everything was read, and read well.
func (d *decoder) finish() error {
	if d.failed || len(d.rest) > 0 {
		return errMalformed
	}
	return nil
}
