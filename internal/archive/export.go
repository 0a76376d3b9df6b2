package archive

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// An export is one JSON object a line; docs/backup.md describes them.
const (
	exportFormat  = "trivium-export"
	exportVersion = 1
)

// line has the fields of every type of line.
type line struct {
	Type string `json:"type"`

	Version int       `json:"version,omitempty"`
	TakenAt time.Time `json:"takenAt,omitzero"`
	Bytes   int64     `json:"bytes,omitempty"`

	Space store.Space `json:"space,omitempty"`
	Holds string      `json:"holds,omitempty"`
	Key   blob        `json:"key,omitempty"`
	Value blob        `json:"value,omitempty"`

	ID   store.QueueID                `json:"id,omitempty"`
	Name string                       `json:"name,omitempty"`
	Next [store.Priorities + 1]uint64 `json:"next,omitzero"`

	Queues []place `json:"queues,omitempty"`
	About  any     `json:"about,omitempty"`
	// Head and Body are the stored form of a message, cut where its body starts.
	Head       []byte `json:"head,omitempty"`
	Body       blob   `json:"body,omitempty"`
	LargeBytes *int64 `json:"largeBytes,omitempty"`
}

type place struct {
	ID       store.QueueID `json:"id"`
	Name     string        `json:"name,omitempty"`
	Rank     uint64        `json:"rank"`
	Sequence uint64        `json:"sequence"`
	Attempts uint32        `json:"attempts,omitempty"`
}

// about is a message decoded for a reader. An import ignores it.
type about struct {
	ID            uint64         `json:"id,string"`
	Protocol      string         `json:"protocol"`
	Address       string         `json:"address"`
	ArrivedAt     time.Time      `json:"arrivedAt"`
	ExpiresAt     time.Time      `json:"expiresAt,omitzero"`
	DeliverAt     time.Time      `json:"deliverAt,omitzero"`
	Priority      uint8          `json:"priority"`
	MessageID     string         `json:"messageId,omitempty"`
	Subject       string         `json:"subject,omitempty"`
	ReplyTo       string         `json:"replyTo,omitempty"`
	CorrelationID string         `json:"correlationId,omitempty"`
	Group         string         `json:"group,omitempty"`
	ContentType   string         `json:"contentType,omitempty"`
	Properties    map[string]any `json:"properties,omitempty"`
	// Text is there when the body's own bytes are not simply the text.
	Text string `json:"text,omitempty"`
}

var protocolNames = map[envelope.CodecID]string{envelope.AMQP: "AMQP", envelope.MQTT: "MQTT", envelope.STOMP: "STOMP"}

var spaceNames = map[store.Space]string{
	store.QueueSpace: "queue definitions", store.AddressSpace: "addresses", store.DuplicateSpace: "duplicate ids",
	store.NodeSpace: "the node id", store.MQTTSessionSpace: "MQTT sessions and subscriptions",
	store.MQTTFlightSpace: "MQTT packets in flight", store.MQTTRetainedSpace: "MQTT retained messages",
	store.LinkSpace: "link state", store.MirrorSpace: "mirror state", store.ClusterSpace: "cluster state",
}

// blob is a JSON string if it is plain text, and otherwise {"base64": ...}.
type blob []byte

type encodedBlob struct {
	Base64 []byte `json:"base64"`
}

func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

func (b blob) MarshalJSON() ([]byte, error) {
	if !isText(b) {
		return json.Marshal(encodedBlob{b})
	}
	var text bytes.Buffer
	err := newEncoder(&text).Encode(string(b))
	return text.Bytes(), err
}

func (b *blob) UnmarshalJSON(data []byte) error {
	if text := ""; json.Unmarshal(data, &text) == nil {
		*b = blob(text)
		return nil
	}
	var encoded encodedBlob
	err := json.Unmarshal(data, &encoded)
	*b = encoded.Base64
	return err
}

func newEncoder(output io.Writer) *json.Encoder {
	encoder := json.NewEncoder(output)
	encoder.SetEscapeHTML(false)
	return encoder
}

type exportWriter struct {
	output *bufio.Writer
	lines  *json.Encoder
	loader envelope.Loader
	names  queueNames
}

func newExportWriter(output io.Writer, codecs []envelope.Codec) *exportWriter {
	buffered := bufio.NewWriterSize(output, chunkBytes)
	return &exportWriter{output: buffered, lines: newEncoder(buffered), loader: envelope.Loader{Codecs: codecs}, names: queueNames{}}
}

func (w *exportWriter) begin(head header) error {
	return w.lines.Encode(line{Type: exportFormat, Version: exportVersion, TakenAt: head.TakenAt, Bytes: head.Bytes})
}

func (w *exportWriter) record(record store.Record) error {
	w.names.learn(record)
	return w.lines.Encode(line{Type: "record", Space: record.Space, Holds: spaceNames[record.Space], Key: blob(record.Key), Value: record.Value})
}

func (w *exportWriter) queue(described queue) error {
	return w.lines.Encode(line{Type: "queue", ID: described.id, Name: w.names[described.id], Next: described.next})
}

func (w *exportWriter) message(m message) error {
	out := line{Type: "message", Head: m.data}
	for _, p := range m.placements {
		out.Queues = append(out.Queues, place{p.Queue, w.names[p.Queue], p.Key.Rank, p.Key.Sequence, p.Attempts})
	}
	// What is not in the stored form of a message is still carried whole.
	if loaded, err := w.loader.Load(m.data); err == nil && bytes.HasSuffix(m.data, loaded.Body) {
		out.About, out.Head, out.Body = describe(loaded, m.body != nil), m.data[:len(m.data)-len(loaded.Body)], loaded.Body
	}
	if m.body != nil {
		out.LargeBytes = &m.bodyBytes
	}
	if err := w.lines.Encode(out); err != nil {
		return err
	}
	return m.eachChunk(func(chunk []byte) error { return w.lines.Encode(line{Type: "chunk", Body: chunk}) })
}

func (w *exportWriter) end() error {
	if err := w.lines.Encode(line{Type: "end"}); err != nil {
		return err
	}
	return w.output.Flush()
}

func describe(loaded *envelope.Envelope, large bool) about {
	model := loaded.Fields()
	if !large {
		model = loaded.Model()
	}
	described := about{
		ID: loaded.ID, Protocol: "native", Address: loaded.Address, Priority: loaded.Priority,
		ArrivedAt: printable(time.UnixMilli(loaded.ArrivedAt)), ExpiresAt: printable(model.Expires), DeliverAt: printable(model.DeliverAt),
		MessageID: model.ID, Subject: model.Subject, ReplyTo: model.ReplyTo.Name, CorrelationID: model.Correlation,
		Group: model.Group, ContentType: model.ContentType, Properties: map[string]any{},
	}
	if loaded.Codec != nil {
		described.Protocol = protocolNames[loaded.Codec.ID()]
	}
	if isText(model.Body) && !bytes.Equal(model.Body, loaded.Body) {
		described.Text = string(model.Body)
	}
	for _, property := range model.Properties {
		described.Properties[property.Name] = printableValue(property.Value)
	}
	return described
}

// printable leaves out the years that JSON's times cannot have.
func printable(moment time.Time) time.Time {
	if moment = moment.UTC(); moment.Year() < 0 || moment.Year() > 9999 {
		return time.Time{}
	}
	return moment
}

func printableValue(value any) any {
	switch typed := value.(type) {
	case time.Time:
		return printable(typed)
	case float32:
		return printableValue(float64(typed))
	case float64:
		if math.IsNaN(typed) || math.IsInf(typed, 0) {
			return fmt.Sprint(typed)
		}
	}
	return value
}
