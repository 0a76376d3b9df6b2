package convert

import (
	"encoding/hex"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// The shared model keeps a correlation as text. What is not plain text takes the
// forms that JMS shows for it, so that a responder in any protocol can echo it
// and the requester gets back the type and the bytes that it sent.
const (
	formPrefix   = "ID:AMQP_"
	binaryPrefix = formPrefix + "BINARY:"
	uuidPrefix   = formPrefix + "UUID:"
	ulongPrefix  = formPrefix + "ULONG:"
	stringPrefix = formPrefix + "STRING:"
)

// IdentifierText returns the model's form of an AMQP message id or correlation:
// a string, a []byte, a uuid.UUID or a uint64. Anything else gives "".
func IdentifierText(identifier any) string {
	switch value := identifier.(type) {
	case string:
		if _, same := IdentifierValue(value).(string); !same || strings.HasPrefix(value, stringPrefix) || !isText(value) {
			return stringPrefix + url.PathEscape(value)
		}
		return value
	case []byte:
		return binaryPrefix + strings.ToUpper(hex.EncodeToString(value))
	case uuid.UUID:
		return uuidPrefix + value.String()
	case uint64:
		return ulongPrefix + strconv.FormatUint(value, 10)
	}
	return ""
}

// IdentifierValue reverses IdentifierText. Text that is not exactly one of the
// forms is a string like any other.
func IdentifierValue(text string) any {
	if !strings.HasPrefix(text, formPrefix) {
		return text
	}
	var value any
	var err error
	switch {
	case strings.HasPrefix(text, binaryPrefix):
		value, err = hex.DecodeString(text[len(binaryPrefix):])
	case strings.HasPrefix(text, uuidPrefix):
		value, err = uuid.Parse(text[len(uuidPrefix):])
	case strings.HasPrefix(text, ulongPrefix):
		value, err = strconv.ParseUint(text[len(ulongPrefix):], 10, 64)
	case strings.HasPrefix(text, stringPrefix):
		value, err = url.PathUnescape(text[len(stringPrefix):])
	}
	if err != nil || value == nil || IdentifierText(value) != text {
		return text
	}
	return value
}

// CorrelationText returns the model's form of MQTT correlation data.
func CorrelationText(data []byte) string {
	if text := string(data); standsForItself(text) {
		return text
	}
	return IdentifierText(data)
}

// CorrelationData reverses CorrelationText.
func CorrelationData(text string) []byte {
	if data, binary := IdentifierValue(text).([]byte); binary && !standsForItself(string(data)) {
		return data
	}
	return []byte(text)
}

// standsForItself reports whether correlation data is text that CorrelationData
// would not take for the form of some other data.
func standsForItself(data string) bool {
	if !isText(data) {
		return false
	}
	inner, binary := IdentifierValue(data).([]byte)
	return !binary || standsForItself(string(inner))
}

func isText(text string) bool {
	return utf8.ValidString(text) && !strings.Contains(text, "\x00")
}
