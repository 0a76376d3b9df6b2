package convert

import (
	"errors"
	"io"
	"unicode/utf8"
)

// TextCheck tells whether a body that comes in pieces is UTF-8. One that only claims
// to be text must not reach a client as a string that it cannot decode.
type TextCheck struct {
	// partial is the start of a character that the last piece cut.
	partial []byte
	invalid bool
}

// Add takes the next piece, which may end anywhere.
func (check *TextCheck) Add(piece []byte) {
	for len(check.partial) > 0 && len(piece) > 0 && !check.invalid {
		check.partial, piece = append(check.partial, piece[0]), piece[1:]
		if utf8.FullRune(check.partial) {
			check.invalid, check.partial = !utf8.Valid(check.partial), check.partial[:0]
		}
	}
	if check.invalid || len(piece) == 0 {
		return
	}
	last := len(piece) - 1
	for last > max(0, len(piece)-utf8.UTFMax) && !utf8.RuneStart(piece[last]) {
		last--
	}
	if !utf8.FullRune(piece[last:]) {
		check.partial, piece = append(check.partial, piece[last:]...), piece[:last]
	}
	check.invalid = !utf8.Valid(piece)
}

// Valid reports whether the pieces so far are whole characters.
func (check *TextCheck) Valid() bool { return !check.invalid && len(check.partial) == 0 }

// IsUTF8 reads a body to its end, or until it proves not to be text.
func IsUTF8(body io.Reader) (bool, error) {
	var check TextCheck
	for buffer := make([]byte, 64<<10); !check.invalid; {
		count, err := body.Read(buffer)
		if check.Add(buffer[:count]); errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return false, err
		}
	}
	return check.Valid(), nil
}
