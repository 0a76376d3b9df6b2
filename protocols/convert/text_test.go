package convert

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestTextCheckAgreesWithOnePiece(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "é", "€", "😀", "😀", "\xf0\x9f", "\x80", "\xed\xa0\x80"}), 0, 5).Draw(t, "parts")
		body := []byte(strings.Join(parts, ""))
		for size := 1; size <= 6; size++ {
			var check TextCheck
			for piece := range slices.Chunk(body, size) {
				check.Add(piece)
			}
			if check.Valid() != utf8.Valid(body) {
				t.Fatalf("%q in pieces of %d: valid is %t", body, size, check.Valid())
			}
		}
		if valid, err := IsUTF8(iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(body)))); err != nil || valid != utf8.Valid(body) {
			t.Fatalf("%q from a reader: %t, %v", body, valid, err)
		}
	})
}

func TestABodyThatIsCutShortIsNotText(t *testing.T) {
	valid, err := IsUTF8(io.MultiReader(strings.NewReader("so far"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if valid || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %t, %v", valid, err)
	}
}
