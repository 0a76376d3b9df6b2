package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
)

const maxJSONBytes = 1 << 20

// call is one request on its way through a route.
type call struct {
	server   *Server
	ctx      context.Context
	request  *http.Request
	response *answer
	query    url.Values
	// identity is nil on a route that needs no login.
	identity *access.Identity
	// fromConsole says that a cookie gave the identity.
	fromConsole bool
	// These are unset on a route that needs no core.
	active   *Active
	tenure   *tenure
	operator core.Operator
	// The rest is for the audit log. A preview changes nothing, and work that is
	// under way may have changed something even if it fails.
	action            string
	preview, underWay bool
	notes             []any
}

// name is the path's name, or the parameter's where no path could carry it.
func (c *call) name() string {
	name := c.request.PathValue("name")
	if name == "-" && c.query.Has("name") {
		return c.query.Get("name")
	}
	return name
}

func (c *call) id() (uint64, error) {
	return parseID(c.request.PathValue("id"))
}

func parseID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, invalid("%.40q is not an id", text)
	}
	return id, nil
}

func (c *call) count(parameter string, fallback, least, most int) (int, error) {
	if !c.query.Has(parameter) {
		return fallback, nil
	}
	count, err := strconv.Atoi(c.query.Get(parameter))
	if err != nil || count < least || count > most {
		return 0, invalid("%s is %.40q; give a whole number from %d to %d", parameter, c.query.Get(parameter), least, most)
	}
	return count, nil
}

func (c *call) duration(parameter string, fallback, most time.Duration) (time.Duration, error) {
	if !c.query.Has(parameter) {
		return fallback, nil
	}
	return parseSeconds(parameter, c.query.Get(parameter), most)
}

func parseSeconds(name, text string, most time.Duration) (time.Duration, error) {
	seconds, err := strconv.ParseFloat(text, 64)
	if within := seconds >= 0 && seconds <= most.Seconds(); err != nil || !within {
		return 0, invalid("%s is %.40q; give a number of seconds from 0 to %.0f", name, text, most.Seconds())
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

func parseBool(name, text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, invalid("%s is %.40q; give true or false", name, text)
	}
	return value, nil
}

// read fills into from the JSON body. No body changes nothing. An unknown field is
// an error, or a misspelt filter would purge a whole queue.
func (c *call) read(into any) error {
	body, err := io.ReadAll(io.LimitReader(c.request.Body, maxJSONBytes+1))
	if err != nil {
		return invalid("cannot read the body: %v", err)
	}
	if len(body) > maxJSONBytes {
		return fmt.Errorf("%w: a JSON body may have %d bytes", core.ErrTooLarge, maxJSONBytes)
	}
	return decodeJSON(body, into)
}

func decodeJSON(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if errors.Is(err, io.EOF) {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("the body has a JSON %s for %.40q, which is the wrong type; see /api/v1/openapi.json", wrong.Value, wrong.Field)
	}
	if err != nil {
		return invalid("the body is not the JSON object that this route takes: %.200s", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("the body goes on after its JSON object")
	}
	return nil
}

func (c *call) note(attributes ...any) {
	c.notes = append(c.notes, attributes...)
}

// reply answers with value, unless there is an error to return.
func (c *call) reply(value any, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(c.response, http.StatusOK, value)
}

func writeJSON(response http.ResponseWriter, status int, value any) error {
	// Not escaped for HTML: the type and nosniff see to that, and selectors stay readable.
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(status)
	_, err := response.Write(body.Bytes())
	return err
}

// attach marks the answer as a file to save, whatever it holds.
func (c *call) attach(fileName string) {
	c.response.Header().Set("Content-Type", "application/octet-stream")
	c.response.Header().Set("Content-Disposition", `attachment; filename="`+fileName+`"`)
}
