package schema

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

// quantity matches a number, and the unit that may follow it.
var quantity = regexp.MustCompile(`^([0-9][0-9_]*(?:\.[0-9]+)?)\s*([a-zµ]*)\s*`)

var sizeUnits = map[string]float64{
	"": 1, "b": 1, "byte": 1, "bytes": 1,
	"k": 1 << 10, "kb": 1 << 10, "ki": 1 << 10, "kib": 1 << 10,
	"m": 1 << 20, "mb": 1 << 20, "mi": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gi": 1 << 30, "gib": 1 << 30,
	"t": 1 << 40, "tb": 1 << 40, "ti": 1 << 40, "tib": 1 << 40,
}

var durationUnits = map[string]time.Duration{
	"us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
}

var truths = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// In Go, zero in a field that is no pointer means its default. In a file it must
// not, so it is refused, apart from these keys: here is what it stands for.
var zeroMeans = map[string]int64{
	"min-disk-free":                  settings.Unlimited,
	"address-queue-scan-period":      settings.Unlimited,
	"message-expiry-scan-period":     settings.Unlimited,
	"critical-analyzer-check-period": 0,
}

// SetScalar reads text into the field of a key. Its errors end with a remedy.
func SetScalar(target reflect.Value, key, text string) error {
	optional := target.Kind() == reflect.Pointer
	if optional {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch target.Kind() {
	case reflect.String:
		if text == "" && !optional && key != "filter" {
			return errors.New("is empty; give a value, or remove the key")
		}
		target.SetString(text)
	case reflect.Bool:
		truth, ok := truths[word]
		if !ok {
			return fmt.Errorf("%q is not a truth value; write true or false", Clip(text))
		}
		target.SetBool(truth)
	case reflect.Float64:
		number, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return fmt.Errorf("%q is not a number; write it as in 2 or 1.5", Clip(text))
		}
		target.SetFloat(number)
	default:
		number, remedy := parseInteger(target, key, word)
		if remedy != "" {
			return fmt.Errorf("%q is not %s", Clip(text), remedy)
		}
		if number == 0 && !optional {
			var ok bool
			if number, ok = zeroMeans[key]; !ok {
				return errors.New("cannot be 0; give more, or remove the key for the default")
			}
		}
		target.SetInt(number)
	}
	return nil
}

func parseInteger(target reflect.Value, key, word string) (number int64, remedy string) {
	var ok bool
	switch target.Interface().(type) {
	case settings.Size:
		number, ok = parseSize(word)
		remedy = "a size; write bytes, or a number with K, M, G or T, as in 64MiB"
	case time.Duration:
		number, ok = parseDuration(word, bareUnit(key))
		remedy = "a duration; write a number with ms, s, m, h or d, as in 30s or 1h30m"
	default:
		count, err := strconv.Atoi(strings.ReplaceAll(word, "_", ""))
		number, ok = int64(count), err == nil
		remedy = "a whole number; write digits alone, as in 1000"
	}
	if ok {
		return number, ""
	}
	return 0, remedy
}

// cutQuantity takes a number and its unit from the front of text.
func cutQuantity(text string) (number float64, unit, rest string, ok bool) {
	parts := quantity.FindStringSubmatch(text)
	if parts == nil {
		return 0, "", "", false
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
	return number, parts[2], text[len(parts[0]):], err == nil
}

func parseSize(text string) (int64, bool) {
	if text == "-1" {
		return settings.Unlimited, true
	}
	number, unit, rest, ok := cutQuantity(text)
	factor, known := sizeUnits[unit]
	// A point in a count of bytes is more likely a separator of thousands.
	if !ok || !known || rest != "" || number*factor > 1<<62 || (factor == 1 && strings.Contains(text, ".")) {
		return 0, false
	}
	return int64(number * factor), true
}

func parseDuration(text string, bare time.Duration) (int64, bool) {
	rest, negative := strings.CutPrefix(text, "-")
	total := 0.0
	for first := true; first || rest != ""; first = false {
		number, unit, after, ok := cutQuantity(rest)
		factor, known := durationUnits[unit]
		if first && unit == "" && after == "" && !strings.Contains(rest, ".") {
			factor, known = bare, true
		}
		if total += number * float64(factor); !ok || !known || total > 1<<62 {
			return 0, false
		}
		rest = after
	}
	if negative {
		total = -total
	}
	return int64(math.Round(total)), true
}

// bareUnit is the unit that Artemis gives a duration.
func bareUnit(key string) time.Duration {
	if key == "slow-consumer-check-period" {
		return time.Second
	}
	return time.Millisecond
}

// Words splits a list in Artemis's form, with commas.
func Words(text string) []string {
	words := []string{}
	for word := range strings.SplitSeq(text, ",") {
		if word = strings.TrimSpace(word); word != "" {
			words = append(words, word)
		}
	}
	return words
}

// FormatScalar is the inverse of SetScalar.
func FormatScalar(value reflect.Value, key string) string {
	switch value := reflect.Indirect(value).Interface().(type) {
	case settings.Size:
		for _, unit := range []string{"TiB", "GiB", "MiB", "KiB"} {
			if factor := settings.Size(sizeUnits[strings.ToLower(unit)]); value > 0 && value%factor == 0 {
				return fmt.Sprint(int64(value/factor), unit)
			}
		}
		return fmt.Sprint(int64(value))
	case time.Duration:
		switch value {
		case 0, settings.Unlimited:
			return "0"
		case -bareUnit(key):
			return "-1"
		}
		return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(value.String())
	default:
		return fmt.Sprint(value)
	}
}
