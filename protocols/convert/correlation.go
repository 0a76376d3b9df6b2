package convert

import (
	"encoding/hex"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
)

// The shared model keeps a correlation as UTF-8 text without NUL. What is not
// such text takes the forms that JMS shows for it. Each protocol's mapping is one
// to one, in both directions, so that a responder in any protocol can echo a
// correlation and the requester gets back the type and the bytes that it sent.
const (
	formPrefix   = "ID:AMQP_"
	binaryPrefix = formPrefix + "BINARY:"
	uuidPrefix   = formPrefix + "UUID:"
	ulongPrefix  = formPrefix + "ULONG:"
	// hexStringPrefix is ours, for a string that the model cannot hold.
	hexStringPrefix = formPrefix + "STRING_HEX:"
	// shieldPrefix goes before a string that would be taken for a form.
	shieldPrefix = formPrefix + "STRING:"
)

// IdentifierText returns the model's form of an AMQP message id or correlation:
// a string, a []byte, a uuid.UUID or a uint64. Anything else gives "".
func IdentifierText(identifier any) string {
	switch value := identifier.(type) {
	case string:
		if !isText(value) {
			return hexStringPrefix + upperHex(value)
		}
		if parseForm(withoutShields(value)) != nil {
			return shieldPrefix + value
		}
		return value
	case []byte:
		return binaryPrefix + upperHex(string(value))
	case uuid.UUID:
		return uuidPrefix + value.String()
	case uint64:
		return ulongPrefix + strconv.FormatUint(value, 10)
	}
	return ""
}

// IdentifierValue reverses IdentifierText. Text that is not exactly one of the
// forms is a string like any other. Bytes that are not UTF-8, which only a Go
// program can put in the model, are binary.
func IdentifierValue(text string) any {
	if !utf8.ValidString(text) {
		return []byte(text)
	}
	value := parseForm(withoutShields(text))
	if value == nil {
		return text
	}
	if inner, shielded := strings.CutPrefix(text, shieldPrefix); shielded {
		return inner
	}
	return value
}

func withoutShields(text string) string {
	for strings.HasPrefix(text, shieldPrefix) {
		text = text[len(shieldPrefix):]
	}
	return text
}

// parseForm returns nil unless text is spelled exactly as IdentifierText would.
func parseForm(text string) any {
	if data, found := cutHex(text, binaryPrefix); found {
		return []byte(data)
	}
	if content, found := cutHex(text, hexStringPrefix); found && !isText(content) {
		return content
	}
	if digits, found := strings.CutPrefix(text, uuidPrefix); found {
		if value, err := uuid.Parse(digits); err == nil && value.String() == digits {
			return value
		}
	}
	if digits, found := strings.CutPrefix(text, ulongPrefix); found {
		if value, err := strconv.ParseUint(digits, 10, 64); err == nil && strconv.FormatUint(value, 10) == digits {
			return value
		}
	}
	return nil
}

// CorrelationText returns the model's form of MQTT correlation data. Data with
// control characters counts as binary, because a one-byte counter passes through
// CR and LF, which not every STOMP client can echo.
func CorrelationText(data []byte) string {
	text := string(data)
	inner, isForm := cutHex(text, binaryPrefix)
	switch {
	case hasControls(text) || standsForBytes(text):
		return IdentifierText(data)
	case isForm && hasControls(inner):
		// Text with control characters and its binary form trade places.
		return inner
	}
	return text
}

// CorrelationData reverses CorrelationText.
func CorrelationData(text string) []byte {
	inner, isForm := cutHex(text, binaryPrefix)
	switch {
	case isForm && (hasControls(inner) || standsForBytes(inner)):
		return []byte(inner)
	case isText(text) && hasControls(text):
		return []byte(binaryPrefix + upperHex(text))
	}
	return []byte(text)
}

// standsForBytes reports whether data is not text, or is the binary form of such
// data, at any depth. Each step halves it, so the time is linear.
func standsForBytes(data string) bool {
	for isText(data) {
		var isForm bool
		if data, isForm = cutHex(data, binaryPrefix); !isForm {
			return false
		}
	}
	return true
}

func upperHex(data string) string { return strings.ToUpper(hex.EncodeToString([]byte(data))) }

func cutHex(text, prefix string) (data string, found bool) {
	digits, found := strings.CutPrefix(text, prefix)
	if !found || strings.ContainsAny(digits, "abcdef") {
		return "", false
	}
	decoded, err := hex.DecodeString(digits)
	return string(decoded), err == nil
}

func isText(text string) bool {
	return utf8.ValidString(text) && !strings.Contains(text, "\x00")
}

func hasControls(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }
