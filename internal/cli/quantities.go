package cli

import (
	"fmt"
	"time"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

var english = message.NewPrinter(language.English)

func number[Number int | int64](count Number) string { return english.Sprint(count) }

func counted[Number int | int64](count Number, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return number(count) + " " + noun + "s"
}

func size(count int64) string {
	scaled, unit := float64(count), 0
	for ; scaled >= 1024; unit++ {
		scaled /= 1024
	}
	if unit == 0 {
		return fmt.Sprint(count, " B")
	}
	return fmt.Sprintf("%.1f %ciB", scaled, " KMGTPE"[unit])
}

// duration gives the two largest units of a time.
func duration(seconds float64) string {
	whole := int64(seconds)
	switch {
	case seconds < 1:
		return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
	case whole < 60:
		return fmt.Sprintf("%ds", whole)
	case whole < 3600:
		return fmt.Sprintf("%dm %ds", whole/60, whole%60)
	case whole < 86400:
		return fmt.Sprintf("%dh %dm", whole/3600, whole%3600/60)
	}
	return fmt.Sprintf("%dd %dh", whole/86400, whole%86400/3600)
}

// shortened cuts a text to a number of characters.
func shortened(text string, length int) string {
	if utf8.RuneCountInString(text) <= length {
		return text
	}
	return fmt.Sprintf("%.*s…", length-1, text)
}

func age(count int64, seconds float64) string {
	if count == 0 {
		return "-"
	}
	return duration(seconds)
}
