package admin

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const (
	defaultPageMessages = 50
	maxPageMessages     = 200
	listedBodyBytes     = 4 << 10
)

var errMessageGone = fmt.Errorf("%w: the message is not in the queue", core.ErrNotFound)

type messageView struct {
	// ID is text, since JavaScript's numbers cannot hold it.
	ID            string         `json:"id"`
	State         string         `json:"state"`
	Attempts      int            `json:"attempts"`
	Address       string         `json:"address"`
	ArrivedAt     time.Time      `json:"arrivedAt"`
	Durable       bool           `json:"durable"`
	Priority      int            `json:"priority"`
	MessageID     string         `json:"messageId,omitempty"`
	Subject       string         `json:"subject,omitempty"`
	ReplyTo       string         `json:"replyTo,omitempty"`
	CorrelationID string         `json:"correlationId,omitempty"`
	Group         string         `json:"group,omitempty"`
	GroupSequence int32          `json:"groupSequence,omitempty"`
	CreatedAt     time.Time      `json:"createdAt,omitzero"`
	ExpiresAt     time.Time      `json:"expiresAt,omitzero"`
	DeliverAt     time.Time      `json:"deliverAt,omitzero"`
	ContentType   string         `json:"contentType,omitempty"`
	Properties    map[string]any `json:"properties"`
	BodyBytes     int64          `json:"bodyBytes"`
	Body          string         `json:"body"`
	BodyEncoding  string         `json:"bodyEncoding"`
	Truncated     bool           `json:"truncated"`
}

func browse(c *call) error {
	limit, err := c.count("limit", defaultPageMessages, 1, maxPageMessages)
	if err != nil {
		return err
	}
	found, next, err := c.operator.Browse(c.ctx, c.name(), c.query.Get("filter"), c.query.Get("after"), limit)
	if err != nil {
		return err
	}
	var views []messageView
	for _, browsed := range found {
		err := withContent(browsed.Envelope, func(model *message.Message) error {
			view, err := viewOf(browsed, model)
			views = append(views, view)
			return err
		})
		if err != nil && err != errMessageGone { //nolint:errorlint // It is never wrapped.
			return err
		}
	}
	return c.reply(newCursorPage(views, next), nil)
}

// withContent lends out a message's model, with its content as a Stream.
func withContent(held *envelope.Envelope, use func(*message.Message) error) error {
	if held.Large == nil {
		model := held.Model()
		model.Stream, model.StreamBytes = bytes.NewReader(model.Body), int64(len(model.Body))
		return use(&model)
	}
	if !held.Large.Hold() {
		return errMessageGone
	}
	defer held.Large.Release()
	model, err := held.OpenModel()
	if err != nil {
		return err
	}
	return use(&model)
}

func viewOf(browsed core.Browsed, model *message.Message) (messageView, error) {
	held := browsed.Envelope
	view := messageView{
		ID: strconv.FormatUint(held.ID, 10), State: browsed.State, Attempts: int(browsed.Attempts),
		Address: model.Address, ArrivedAt: time.UnixMilli(held.ArrivedAt).UTC(), Durable: model.Durable, Priority: int(held.Priority),
		MessageID: model.ID, Subject: model.Subject, ReplyTo: model.ReplyTo.Name, CorrelationID: model.Correlation,
		Group: model.Group, GroupSequence: model.GroupSequence,
		CreatedAt: writable(model.Created), ExpiresAt: writable(model.Expires), DeliverAt: writable(model.DeliverAt),
		ContentType: model.ContentType, Properties: propertyValues(model.Properties),
		BodyBytes: model.StreamBytes, Truncated: model.StreamBytes > listedBodyBytes,
	}
	start, err := io.ReadAll(io.LimitReader(model.Stream, listedBodyBytes))
	view.Body, view.BodyEncoding = showBody(start, model.Text, view.Truncated)
	return view, err
}

// showBody gives as text whatever reads as text, since devices seldom say so.
func showBody(start []byte, marked, truncated bool) (body, encoding string) {
	text := string(start)
	for cut := 1; truncated && cut < utf8.UTFMax && !utf8.ValidString(text); cut++ {
		text = text[:len(text)-1]
	}
	control := func(character rune) bool { return character < ' ' && !strings.ContainsRune("\t\n\r", character) }
	if utf8.ValidString(text) && (marked || !strings.ContainsFunc(text, control)) {
		return text, "text"
	}
	return base64.StdEncoding.EncodeToString(start), "base64"
}

// writable brings a sender's time into the years that RFC 3339 can write.
func writable(moment time.Time) time.Time {
	switch moment = moment.UTC(); {
	case moment.Year() > 9999:
		return time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
	case moment.Year() < 1:
		return time.Time{}
	}
	return moment
}

// propertyValues gives as text what JSON has no type for. Of a repeated name the first counts, as in a selector.
func propertyValues(properties message.Properties) map[string]any {
	values := make(map[string]any, len(properties))
	finite := func(number float64) bool { return !math.IsNaN(number) && !math.IsInf(number, 0) }
	for _, property := range properties {
		if _, repeated := values[property.Name]; repeated {
			continue
		}
		native := false
		switch value := property.Value.(type) {
		case nil, bool, string, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
			native = true
		case float32:
			native = finite(float64(value))
		case float64:
			native = finite(value)
		}
		if values[property.Name] = property.Value; !native {
			values[property.Name] = convert.PropertyText(property.Value)
		}
	}
	return values
}

func downloadMessage(c *call) error {
	id, err := c.id()
	if err != nil {
		return err
	}
	for after := c.query.Get("after"); ; {
		found, next, err := c.operator.Browse(c.ctx, c.name(), "", after, maxPageMessages)
		if err != nil {
			return err
		}
		for _, browsed := range found {
			if browsed.Envelope.ID == id {
				return c.download(browsed.Envelope, fmt.Sprintf("message-%d.bin", id))
			}
		}
		if after = next; next == "" {
			return errMessageGone
		}
	}
}

func (c *call) download(held *envelope.Envelope, fileName string) error {
	return withContent(held, func(model *message.Message) error {
		c.attach(fileName)
		return c.writeContent(model)
	})
}

func (c *call) writeContent(model *message.Message) error {
	c.response.Header().Set("Content-Length", strconv.FormatInt(model.StreamBytes, 10))
	c.response.WriteHeader(http.StatusOK)
	if _, err := io.Copy(c.response, model.Stream); err != nil {
		return err
	}
	return c.response.flush()
}
