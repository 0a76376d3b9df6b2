package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

const (
	headerPrefix = "Trivium-"
	// maxAhead bounds a delay and a time to live, well within a time.Duration.
	maxAhead = 100 * 365 * 24 * time.Hour
)

// textFields are the fields that travel as percent-encoded text, by their headers.
func textFields(model *message.Message) map[string]*string {
	return map[string]*string{
		"Trivium-Message-Id": &model.ID, "Trivium-Subject": &model.Subject, "Trivium-Reply-To": &model.ReplyTo.Name,
		"Trivium-Correlation-Id": &model.Correlation, "Trivium-Group": &model.Group,
	}
}

func parseKind(name, text string) (message.Kind, error) {
	routingType, err := parseRoutingType(name, text)
	return map[settings.RoutingType]message.Kind{settings.Anycast: message.Queue, settings.Multicast: message.Topic}[routingType], err
}

// readFields makes a message, without its content, of a send's headers.
func readFields(header http.Header, now time.Time) (*message.Message, error) {
	model := &message.Message{Durable: true, Created: now, ContentType: header.Get("Content-Type")}
	if !utf8.ValidString(model.ContentType) {
		return nil, invalid("Content-Type is not UTF-8")
	}
	if encoding := header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, invalid("a message has no place for Content-Encoding; send the body as it is to be received")
	}
	for name, values := range header {
		if !strings.HasPrefix(name, headerPrefix) {
			continue
		}
		if len(values) > 1 {
			return nil, invalid("the header %.40s is given more than once", name)
		}
		if err := readField(model, name, values[0], now); err != nil {
			return nil, err
		}
	}
	return model, nil
}

func readField(model *message.Message, name, text string, now time.Time) (err error) {
	var span time.Duration
	switch name {
	case "Trivium-Durable":
		model.Durable, err = parseBool(name, text)
	case "Trivium-Priority":
		priority, err := strconv.Atoi(text)
		if err != nil || priority < 0 || priority > 9 {
			return invalid("%s is %.40q; give a number from 0 to 9", name, text)
		}
		model.Priority = &priority
	case "Trivium-Reply-To-Type":
		model.ReplyTo.Kind, err = parseKind(name, text)
	case "Trivium-Group-Sequence":
		sequence, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return invalid("%s is %.40q; give a whole number of 32 bits", name, text)
		}
		model.GroupSequence = int32(sequence)
	case "Trivium-Time-To-Live":
		// As in JMS, zero means for ever.
		if span, err = parseSeconds(name, text, maxAhead); span > 0 {
			model.Expires = now.Add(span)
		}
	case "Trivium-Delay":
		if span, err = parseSeconds(name, text, maxAhead); span > 0 {
			model.DeliverAt = now.Add(span)
		}
	case "Trivium-Properties":
		model.Properties, err = readProperties(text)
	default:
		field := textFields(model)[name]
		if field == nil {
			return invalid("a send takes no header %.40s; your own fields go in Trivium-Properties", name)
		}
		if *field, err = url.PathUnescape(text); err != nil || !utf8.ValidString(*field) {
			return invalid("%s is not percent-encoded UTF-8; write a percent sign as %%25", name)
		}
	}
	return err
}

func readProperties(text string) (properties message.Properties, err error) {
	var values map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if !utf8.ValidString(text) || !json.Valid([]byte(text)) || decoder.Decode(&values) != nil {
		return nil, invalid(`Trivium-Properties is not a JSON object, such as {"region": "eu", "amount": 12}`)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		property := message.Property{Name: name, Value: values[name]}
		switch value := property.Value.(type) {
		case json.Number:
			if strings.ContainsAny(string(value), ".eE") {
				property.Value, err = value.Float64()
			} else {
				property.Value, err = value.Int64()
			}
			if err != nil {
				return nil, invalid("the property %.40q does not fit in 64 bits; make it a string", name)
			}
		case []any, map[string]any:
			return nil, invalid("the property %.40q is not a string, a number, a boolean or null", name)
		}
		properties = append(properties, property)
	}
	return properties, nil
}

// writeFields is readFields reversed, with what only a receiver is told.
func writeFields(header http.Header, model *message.Message, now time.Time) {
	header.Set("Content-Type", contentTypeOf(model))
	header.Set("Trivium-Address", url.PathEscape(model.Address))
	header.Set("Trivium-Durable", strconv.FormatBool(model.Durable))
	for name, field := range textFields(model) {
		if *field != "" {
			header.Set(name, url.PathEscape(*field))
		}
	}
	switch model.ReplyTo.Kind {
	case message.Queue, message.TemporaryQueue:
		header.Set("Trivium-Reply-To-Type", string(settings.Anycast))
	case message.Topic, message.TemporaryTopic:
		header.Set("Trivium-Reply-To-Type", string(settings.Multicast))
	case message.Any:
	}
	if model.Priority != nil {
		header.Set("Trivium-Priority", strconv.Itoa(*model.Priority))
	}
	if model.GroupSequence != 0 {
		header.Set("Trivium-Group-Sequence", strconv.Itoa(int(model.GroupSequence)))
	}
	if created := writable(model.Created); !created.IsZero() {
		header.Set("Trivium-Created", created.Truncate(time.Millisecond).Format(time.RFC3339Nano))
	}
	if !model.Expires.IsZero() {
		left := min(max(model.Expires.Sub(now), time.Millisecond), maxAhead)
		header.Set("Trivium-Time-To-Live", strconv.FormatFloat(left.Seconds(), 'f', 3, 64))
	}
	if len(model.Properties) > 0 {
		header.Set("Trivium-Properties", asciiJSON(propertyValues(model.Properties)))
	}
}

func contentTypeOf(model *message.Message) string {
	unfit := func(character rune) bool { return character < ' ' || character > '~' }
	if _, _, err := mime.ParseMediaType(model.ContentType); err == nil && !strings.ContainsFunc(model.ContentType, unfit) {
		return model.ContentType
	}
	if model.Text {
		return "text/plain; charset=utf-8"
	}
	return "application/octet-stream"
}

// asciiJSON escapes what clients would read in differing encodings in a header.
func asciiJSON(values map[string]any) string {
	encoded, _ := json.Marshal(values) // propertyValues leaves nothing that could fail.
	var text strings.Builder
	for _, character := range string(encoded) {
		if character <= '~' {
			text.WriteRune(character)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, character) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}
