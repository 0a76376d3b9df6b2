package frame

import "bytes"

// escapes gives the letter that follows the backslash, or zero for a byte that
// goes as it is.
type escapes [256]byte

// 1.0 has no escapes, but a raw line break, or a colon in a name, would let the
// text forge a header. They are spelled as in 1.2, which several clients undo.
var (
	nameEscapes = [...]escapes{
		V10: {'\n': 'n', '\r': 'r', ':': 'c'},
		V11: {'\n': 'n', ':': 'c', '\\': '\\'},
		V12: {'\n': 'n', '\r': 'r', ':': 'c', '\\': '\\'},
	}
	valueEscapes = [...]escapes{V10: {'\n': 'n', '\r': 'r'}, V11: nameEscapes[V11], V12: nameEscapes[V12]}
)

// AppendHeader appends one header line. Neither part may hold a NUL.
func AppendHeader[Name, Value string | []byte](output []byte, version Version, name Name, value Value) []byte {
	output = append(appendEscaped(output, &nameEscapes[version], name), ':')
	return append(AppendValue(output, version, value), '\n')
}

// AppendValue appends a header's value, or a part of one.
func AppendValue[Value string | []byte](output []byte, version Version, value Value) []byte {
	return appendEscaped(output, &valueEscapes[version], value)
}

func appendEscaped[Text string | []byte](output []byte, table *escapes, text Text) []byte {
	start := 0
	for index := range len(text) {
		if letter := table[text[index]]; letter != 0 {
			output = append(append(output, text[start:index]...), '\\', letter)
			start = index + 1
		}
	}
	return append(output, text[start:]...)
}

// AppendLines appends header lines that AppendHeader wrote for 1.2, as it would
// have written them for another version.
func AppendLines(output []byte, version Version, lines []byte) []byte {
	if version == V12 || bytes.IndexByte(lines, '\\') < 0 {
		return append(output, lines...)
	}
	table := &nameEscapes[version]
	for index := 0; index < len(lines); index++ {
		switch character := lines[index]; character {
		case '\\':
			index++
			if plain := unescaped(lines[index], V12); table[plain] == 0 {
				output = append(output, plain)
				continue
			}
			output = append(output, '\\')
		case ':':
			table = &valueEscapes[version]
		case '\n':
			table = &nameEscapes[version]
		}
		output = append(output, lines[index])
	}
	return output
}

// Unescape resolves the escapes of 1.1 or 1.2 in one pass. It reports false for
// one that the version does not define.
func Unescape(output []byte, version Version, text []byte) ([]byte, bool) {
	for {
		plain, rest, found := bytes.Cut(text, []byte{'\\'})
		output = append(output, plain...)
		if !found {
			return output, true
		}
		if len(rest) == 0 || unescaped(rest[0], version) == 0 {
			return output, false
		}
		output, text = append(output, unescaped(rest[0], version)), rest[1:]
	}
}

func unescaped(letter byte, version Version) byte {
	switch {
	case letter == 'n':
		return '\n'
	case letter == 'c':
		return ':'
	case letter == '\\':
		return '\\'
	case letter == 'r' && version == V12:
		return '\r'
	}
	return 0
}
