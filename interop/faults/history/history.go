// Package history records what clients saw while their brokers failed, and judges it.
// It is a part of the broker's tests and not for import.
//
// An event's place in the history is its only clock. A request is recorded before it is
// written and an answer after it is read, so what the broker did lies between the two,
// however long a client stalls.
package history

import (
	"encoding/json"
	"sync"
	"time"
)

// Kind says what happened.
type Kind string

// The kinds of event.
const (
	// Opened follows the broker's answer to a connect.
	Opened Kind = "opened"
	// Sending precedes a send. No message is sent twice, so no client makes a duplicate.
	Sending   Kind = "sending"
	Confirmed Kind = "confirmed"
	Delivered Kind = "delivered"
	// Damaged is a delivery whose body is not the one that was sent.
	Damaged Kind = "damaged"
	// Acking precedes an ack, and Acked follows its receipt.
	Acking Kind = "acking"
	Acked  Kind = "acked"
	// Aborting precedes a rollback. A commit shows as Confirmed and Acked for its parts.
	Aborting Kind = "aborting"
	// Fault precedes a fault, and Healed follows its end.
	Fault  Kind = "fault"
	Healed Kind = "healed"
)

// Event is one thing that a client did or saw.
type Event struct {
	Kind Kind `json:"kind"`
	// Session numbers a connection, and Broker names its other end.
	Session int    `json:"session,omitempty"`
	Broker  string `json:"broker,omitempty"`
	Message string `json:"message,omitempty"`
	// Owed, on Sending, are the queues and subscriptions that must get the message once it is confirmed.
	Owed []string `json:"owed,omitempty"`
	// Queue is where a delivery came from.
	Queue string `json:"queue,omitempty"`
	// Copy, on Delivered, is the broker's own id of the message.
	Copy        string `json:"copy,omitempty"`
	Group       string `json:"group,omitempty"`
	Transaction string `json:"transaction,omitempty"`
	Note        string `json:"note,omitempty"`
	// Time is for finding the place in a broker's log. No check reads it.
	Time time.Time `json:"time,omitzero"`
}

func (event Event) String() string {
	text, _ := json.Marshal(event)
	return string(text)
}

// Recorder puts the events of all clients in one order.
type Recorder struct {
	mutex  sync.Mutex
	events []Event
}

// Add appends events as the given kind.
func (r *Recorder) Add(kind Kind, events ...Event) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, event := range events {
		event.Kind, event.Time = kind, time.Now()
		r.events = append(r.events, event)
	}
}

// Events returns the history so far, which the caller must not change.
func (r *Recorder) Events() []Event {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.events
}

// Route is the way from the broker that took a message to a queue that gave it out.
type Route struct{ Broker, Queue string }

// Progress is what was both asked and answered within a stretch of history.
type Progress struct {
	// Confirmed counts sends by broker.
	Confirmed map[string]int
	// Passed counts the messages that were sent and then acked.
	Passed map[Route]int
}

// Measure leaves out answers to earlier requests, which say nothing of the brokers' present state.
func Measure(stretch []Event) Progress {
	progress := Progress{Confirmed: map[string]int{}, Passed: map[Route]int{}}
	origins := map[string]string{}
	for _, event := range stretch {
		switch origin, known := origins[event.Message]; {
		case event.Kind == Sending:
			origins[event.Message] = event.Broker
		case event.Kind == Confirmed && known:
			progress.Confirmed[origin]++
		case event.Kind == Acked && known:
			progress.Passed[Route{origin, event.Queue}]++
		}
	}
	return progress
}

// Totals adds up the confirmed and the passed messages.
func (progress Progress) Totals() (confirmed, passed int) {
	for _, count := range progress.Confirmed {
		confirmed += count
	}
	for _, count := range progress.Passed {
		passed += count
	}
	return confirmed, passed
}
