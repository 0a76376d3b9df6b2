// Package convert holds the rules that the protocols must agree on for a message
// to pass between them. It is a part of the broker and not for import.
package convert

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The names under which a field travels as a STOMP header or an MQTT user
// property, where the protocol has no place of its own for it.
const (
	PriorityName      = "priority"
	GroupName         = "JMSXGroupID"
	GroupSequenceName = "JMSXGroupSeq"
	MessageIDName     = "NATIVE_MESSAGE_ID"
	SubjectName       = "type"
	// CreatedName and DeliverAtName take Unix milliseconds; DelayName milliseconds.
	CreatedName   = "timestamp"
	DeliverAtName = "AMQ_SCHEDULED_TIME"
	DelayName     = "AMQ_SCHEDULED_DELAY"
)

// MaxUnixMilliseconds is the end of the year 9999. Times stop there, which keeps sums and conversions in range.
const MaxUnixMilliseconds = 253_402_300_799_999

// Textual reports whether a content type says that the body is text.
func Textual(contentType string) bool {
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	switch mediaType {
	case "application/json", "application/xml", "application/xml-dtd", "application/javascript", "application/ecmascript":
		return true
	}
	return strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "+json") || strings.HasSuffix(mediaType, "+xml")
}

// PropertyText returns a property's value for a protocol that has only text.
func PropertyText(value any) string {
	switch typed := value.(type) {
	case nil:
		return ""
	case string:
		return typed
	case []byte:
		return base64.StdEncoding.EncodeToString(typed)
	case time.Time:
		return strconv.FormatInt(typed.UnixMilli(), 10)
	}
	return fmt.Sprint(value)
}
