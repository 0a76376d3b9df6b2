// Package clientcheck holds the checks that both connectors make, so that a
// program meets the same refusals on each. It is a part of the broker and not for import.
package clientcheck

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/message"
)

const (
	defaultPrefetch = 1000
	maxPrefetch     = 1<<16 - 1
	// maxFieldBytes bounds a message's fields and properties together, which
	// unlike its body always stay in memory.
	maxFieldBytes = 128 << 10
	// propertyBytes is what a property counts for beyond its name and its text.
	propertyBytes  = 16
	maxReasonBytes = 1024
)

// ReceiverOptions has the fields of connectors.ReceiverOptions, which converts to it.
type ReceiverOptions struct {
	Selector     string
	Browse       bool
	Subscription string
	Durable      bool
	Shared       bool
	Prefetch     int
}

// Window is the prefetch with its default.
func (options ReceiverOptions) Window() int {
	return cmp.Or(options.Prefetch, defaultPrefetch)
}

// Check says why the options do not go together, and returns the destination
// with the kind that they imply.
func (options ReceiverOptions) Check(from message.Destination, clientID string) (message.Destination, error) {
	named := options.Subscription != ""
	if from.Kind == message.Any && named {
		from.Kind = message.Topic
	}
	if from.Kind == message.Any && options.Browse {
		from.Kind = message.Queue
	}
	topic := from.Kind == message.Topic || from.Kind == message.TemporaryTopic
	switch {
	case options.Prefetch < 0 || options.Prefetch > maxPrefetch:
		return from, fmt.Errorf("the prefetch is %d and must be from 0 to %d", options.Prefetch, maxPrefetch)
	case options.Browse && topic:
		return from, errors.New("only a queue can be browsed")
	case named && !topic:
		return from, errors.New("only a topic has subscriptions")
	case named != (options.Durable || options.Shared):
		return from, errors.New("a Subscription name goes with Durable or Shared, and they with it")
	case named && !options.Shared && clientID == "":
		return from, errors.New("a subscription that is not Shared needs a ClientID")
	case !utf8.ValidString(options.Selector) || !utf8.ValidString(options.Subscription):
		return from, errors.New("the selector or the subscription name is not UTF-8")
	case strings.Contains(options.Subscription, "|"):
		return from, errors.New(`a subscription name may not hold "|"`)
	}
	return from, checkDestination(from)
}

// Message says why a message cannot be sent.
func Message(to message.Destination, outgoing *message.Message) error {
	if outgoing.Priority != nil && (*outgoing.Priority < 0 || *outgoing.Priority > 9) {
		return fmt.Errorf("the priority is %d and must be from 0 to 9", *outgoing.Priority)
	}
	if outgoing.Stream != nil && len(outgoing.Body) > 0 {
		return errors.New("the message has both a Body and a Stream")
	}
	if outgoing.ReplyTo.Kind > message.TemporaryTopic {
		return fmt.Errorf("the reply address has the unknown kind %d", outgoing.ReplyTo.Kind)
	}
	size := 0
	for _, text := range [...]string{outgoing.ContentType, outgoing.ID, outgoing.Subject, outgoing.ReplyTo.Name, outgoing.Correlation, outgoing.Group} {
		if !utf8.ValidString(text) {
			return fmt.Errorf("the field %.40q is not UTF-8", text)
		}
		size += len(text)
	}
	for _, property := range outgoing.Properties {
		valueBytes, err := checkProperty(property)
		if err != nil {
			return err
		}
		size += propertyBytes + len(property.Name) + valueBytes
	}
	if size > maxFieldBytes {
		return fmt.Errorf("the fields and properties take %d bytes, and the limit is %d", size, maxFieldBytes)
	}
	return checkDestination(to)
}

// ErrNotText refuses content that is marked as text and is not.
var ErrNotText = errors.New("the message is marked as Text and is not UTF-8")

func checkProperty(property message.Property) (valueBytes int, err error) {
	if !utf8.ValidString(property.Name) {
		return 0, fmt.Errorf("the property name %.40q is not UTF-8", property.Name)
	}
	switch value := property.Value.(type) {
	case string:
		if !utf8.ValidString(value) {
			return 0, fmt.Errorf("property %.40q is not UTF-8; make it a []byte", property.Name)
		}
		return len(value), nil
	case []byte:
		return len(value), nil
	case nil, bool, time.Time, float32, float64, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
		return 0, nil
	}
	return 0, fmt.Errorf("property %.40q is a %T, which no protocol carries", property.Name, property.Value)
}

func checkDestination(destination message.Destination) error {
	switch {
	case destination.Name == "" || !utf8.ValidString(destination.Name):
		return fmt.Errorf("the destination's name %.40q is empty or not UTF-8", destination.Name)
	case destination.Kind > message.TemporaryTopic:
		return fmt.Errorf("the destination has the unknown kind %d", destination.Kind)
	}
	return nil
}

// Reason returns the reason for a rejection as text that fits any frame.
func Reason(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "")
}

// Refusal returns an error with the broker's text and the identity of one of the API's errors.
func Refusal(text string, kind error) error { return refusal{text, kind} }

type refusal struct {
	text string
	kind error
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }
