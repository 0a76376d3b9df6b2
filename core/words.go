package core

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/report"
)

// maxNamed is how many consumers, groups or selectors a sentence names.
const maxNamed = 3

func plural[Count int | int64](count Count, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func times(count int) string {
	if count == 1 {
		return "once"
	}
	return plural(count, "time")
}

// counted is a number of things with the form of the verb that goes with it.
func counted[Count int | int64](count Count, noun, singular, several string) string {
	if count == 1 {
		return plural(count, noun) + " " + singular
	}
	return plural(count, noun) + " " + several
}

func span(milliseconds int64) string {
	switch length := time.Duration(min(milliseconds, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond; {
	case length < time.Second:
		return "less than a second"
	case length < 2*time.Minute:
		return plural(int(length.Seconds()), "second")
	case length < 2*time.Hour:
		return plural(int(length.Minutes()), "minute")
	case length < 48*time.Hour:
		return plural(int(length.Hours()), "hour")
	default:
		return plural(int(length.Hours()/24), "day")
	}
}

func nameOf(connection report.Connection) string {
	name := strings.ToUpper(connection.Protocol) + " client"
	if connection.ClientID != "" {
		name += fmt.Sprintf(" %.80q", connection.ClientID)
	}
	details := []string{fmt.Sprint("connection ", connection.ID)}
	if connection.RemoteAddress != "" {
		details[0] += " from " + connection.RemoteAddress
	}
	if connection.User != "" {
		details = append(details, fmt.Sprintf("user %.80q", connection.User))
	}
	return name + " (" + strings.Join(details, ", ") + ")"
}

// listOf joins the first few of some items.
func listOf[Item any](items []Item, word func(Item) string) string {
	var words []string
	for _, item := range items[:min(len(items), maxNamed)] {
		words = append(words, word(item))
	}
	if len(items) > maxNamed {
		words = append(words, fmt.Sprint(len(items)-maxNamed, " more"))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

func quoted(text string) string {
	return fmt.Sprintf("%.120q", text)
}
