package selector

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	noEscape     rune = -1
	anyCharacter rune = -2
	// maxSearchCharacters is the width of the word in which find keeps its state.
	maxSearchCharacters = 64
)

// pattern is the stretches of a LIKE pattern between its percent signs. Each has
// a fixed length, so its leftmost match is always the best: nothing is tried twice,
// and the time is linear in the text.
type pattern []stretch

type stretch struct {
	characters []rune
	// An inner stretch is searched for: as literal if it has no underscore, else by
	// positions, which has a bit for each place that a character stands in.
	literal   string
	positions map[rune]uint64
}

func compilePattern(source string, escape rune) (pattern, error) {
	compiled := pattern{{}}
	escaped := false
	for _, character := range source {
		switch {
		case escaped:
			escaped = false
		case character == escape:
			escaped = true
			continue
		case character == '%':
			compiled = append(compiled, stretch{})
			continue
		case character == '_':
			character = anyCharacter
		}
		last := &compiled[len(compiled)-1]
		last.characters = append(last.characters, character)
	}
	if escaped {
		return nil, errors.New("the pattern ends in its escape character")
	}
	for index := 1; index < len(compiled)-1; index++ {
		if err := compiled[index].prepareSearch(); err != nil {
			return nil, err
		}
	}
	return compiled, nil
}

func (part *stretch) prepareSearch() error {
	if !slices.Contains(part.characters, anyCharacter) {
		part.literal = string(part.characters)
		return nil
	}
	if len(part.characters) > maxSearchCharacters {
		return fmt.Errorf("between two %% signs, a stretch with _ may have %d characters, not %d", maxSearchCharacters, len(part.characters))
	}
	part.positions = map[rune]uint64{}
	for place, character := range part.characters {
		part.positions[character] |= 1 << place
	}
	return nil
}

func (compiled pattern) matches(content string) bool {
	content, found := compiled[0].cutPrefix(content)
	if len(compiled) == 1 {
		return found && content == ""
	}
	for index := 1; found && index < len(compiled)-1; index++ {
		content, found = compiled[index].find(content)
	}
	return found && compiled[len(compiled)-1].isSuffix(content)
}

func (part *stretch) cutPrefix(content string) (rest string, found bool) {
	for _, wanted := range part.characters {
		character, size := utf8.DecodeRuneInString(content)
		if size == 0 || wanted != anyCharacter && wanted != character {
			return "", false
		}
		content = content[size:]
	}
	return content, true
}

func (part *stretch) isSuffix(content string) bool {
	for _, wanted := range slices.Backward(part.characters) {
		character, size := utf8.DecodeLastRuneInString(content)
		if size == 0 || wanted != anyCharacter && wanted != character {
			return false
		}
		content = content[:len(content)-size]
	}
	return true
}

// find returns what follows the leftmost match. With underscores it is the
// shift-and algorithm: bit i says that the first i+1 characters match here.
func (part *stretch) find(content string) (rest string, found bool) {
	if part.positions == nil {
		_, rest, found = strings.Cut(content, part.literal)
		return rest, found
	}
	wild, complete := part.positions[anyCharacter], uint64(1)<<(len(part.characters)-1)
	var state uint64
	for content != "" {
		character, size := utf8.DecodeRuneInString(content)
		content = content[size:]
		if state = (state<<1 | 1) & (part.positions[character] | wild); state&complete != 0 {
			return content, true
		}
	}
	return "", false
}
