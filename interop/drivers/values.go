package drivers

import (
	"encoding/hex"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	binaryPrefix = "ID:AMQP_BINARY:"
	ulongPrefix  = "ID:AMQP_ULONG:"
)

// BinaryCorrelation returns the line protocol's form of a correlation that is bytes.
func BinaryCorrelation(data []byte) string {
	return fmt.Sprintf("%s%X", binaryPrefix, data)
}

func correlationBytes(correlation string) (data []byte, binary bool) {
	digits, binary := strings.CutPrefix(correlation, binaryPrefix)
	if data, err := hex.DecodeString(digits); binary && err == nil {
		return data, true
	}
	return []byte(correlation), false
}

// correlationText is for MQTT, where every correlation is bytes.
func correlationText(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	return BinaryCorrelation(data)
}

// nativeValue makes a whole number an integer again, which JSON had made a float.
func nativeValue(value any) any {
	if number, isNumber := value.(float64); isNumber && number == float64(int64(number)) {
		return int64(number)
	}
	return value
}

// toTime and fromTime map the line protocol's zero, which means none, to the zero time.
func toTime(milliseconds int64) time.Time {
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}

func fromTime(moment time.Time) int64 {
	if moment.IsZero() {
		return 0
	}
	return moment.UnixMilli()
}

func orZero[Value any](pointer *Value) (value Value) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
