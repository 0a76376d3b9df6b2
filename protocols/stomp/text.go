package stomp

import "unicode/utf8"

// textCheck tells whether a body that comes in pieces is UTF-8, which spares
// reading it back from the disk before it can go out as a JMS TextMessage.
type textCheck struct {
	// partial is the start of a character that the last piece cut.
	partial []byte
	invalid bool
}

func (check *textCheck) write(piece []byte) {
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

func (check *textCheck) valid() bool { return !check.invalid && len(check.partial) == 0 }
