package selector

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken tokenKind = iota
	// symbolToken is an operator or, in upper case, a keyword.
	symbolToken
	nameToken
	stringToken
	numberToken
)

type token struct {
	kind   tokenKind
	text   string
	offset int
}

type scanner struct {
	text    string
	offset  int
	hyphens bool
	// lastLineBytes is the length of what follows the last line break.
	lastLineBytes int
}

func (scanner *scanner) next() (token, error) {
	if err := scanner.skipBlanks(); err != nil {
		return token{}, err
	}
	start := scanner.offset
	rest := scanner.text[start:]
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
		return token{endToken, "", start}, nil
	case first == '\'':
		return scanner.quoted(stringToken)
	case first == '"':
		return scanner.quoted(nameToken)
	case isDigit(rest[0]) || first == '.' && len(rest) > 1 && isDigit(rest[1]):
		return scanner.number(), nil
	case startsName(first):
		return scanner.word(), nil
	case strings.HasPrefix(rest, "!="):
		return token{}, errorAt(scanner.text, start, "write <> in place of !=")
	case strings.HasPrefix(rest, "<>"), strings.HasPrefix(rest, "<="), strings.HasPrefix(rest, ">="):
		scanner.offset += 2
	case strings.ContainsRune("=<>+-*/%(),", first):
		scanner.offset++
	default:
		return token{}, errorAt(scanner.text, start, "unexpected %q; a name with such a character goes in double quotes", first)
	}
	return token{symbolToken, scanner.text[start:scanner.offset], start}, nil
}

func (scanner *scanner) skipBlanks() error {
	for {
		rest := strings.TrimLeftFunc(scanner.text[scanner.offset:], unicode.IsSpace)
		scanner.offset = len(scanner.text) - len(rest)
		switch {
		// JMS has no comments, so 5--1 is a subtraction.
		case strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || len(rest) > scanner.lastLineBytes):
			end := strings.IndexAny(rest, "\r\n")
			if end < 0 {
				end = len(rest)
			}
			scanner.offset += end
		case strings.HasPrefix(rest, "/*"):
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				return errorAt(scanner.text, scanner.offset, "this comment is never closed")
			}
			scanner.offset += end + len("/**/")
		default:
			return nil
		}
	}
}

// quoted reads up to the closing quote. Two quotes in a row stand for one.
func (scanner *scanner) quoted(kind tokenKind) (token, error) {
	start := scanner.offset
	quote := scanner.text[start : start+1]
	for end := start + 1; ; end++ {
		length := strings.Index(scanner.text[end:], quote)
		if length < 0 {
			return token{}, errorAt(scanner.text, start, "this %s is never closed", quote)
		}
		end += length + 1
		if !strings.HasPrefix(scanner.text[end:], quote) {
			scanner.offset = end
			return token{kind, strings.ReplaceAll(scanner.text[start+1:end-1], quote+quote, quote), start}, nil
		}
	}
}

// number takes all that could belong to one, and leaves the judging to parseLiteral.
func (scanner *scanner) number() token {
	start := scanner.offset
	hexadecimal := isHexadecimal(scanner.text[start:])
	for scanner.offset++; scanner.offset < len(scanner.text); scanner.offset++ {
		current, previous := scanner.text[scanner.offset], scanner.text[scanner.offset-1]
		exponentSign := (current == '+' || current == '-') && (previous == 'e' || previous == 'E') && !hexadecimal
		letter := current < utf8.RuneSelf && unicode.IsLetter(rune(current))
		if !isDigit(current) && !letter && current != '.' && !exponentSign {
			break
		}
	}
	return token{numberToken, scanner.text[start:scanner.offset], start}
}

func (scanner *scanner) word() token {
	start := scanner.offset
	rest := strings.TrimLeftFunc(scanner.text[start:], func(character rune) bool {
		return startsName(character) || unicode.In(character, unicode.Nd, unicode.Mn, unicode.Mc) || scanner.hyphens && character == '-'
	})
	scanner.offset = len(scanner.text) - len(rest)
	word := scanner.text[start:scanner.offset]
	// Equal lengths keep out letters such as the dotless i, whose upper case is ASCII.
	if upper := strings.ToUpper(word); len(upper) == len(word) {
		switch upper {
		case "AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE":
			return token{symbolToken, upper, start}
		}
	}
	return token{nameToken, word, start}
}

// startsName follows Java's Character.isJavaIdentifierStart, as JMS asks.
func startsName(character rune) bool {
	return unicode.In(character, unicode.L, unicode.Nl, unicode.Sc, unicode.Pc)
}

func isDigit(character byte) bool { return '0' <= character && character <= '9' }

func isHexadecimal(text string) bool {
	return strings.HasPrefix(text, "0x") || strings.HasPrefix(text, "0X")
}
