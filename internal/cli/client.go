package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	apiPrefix = "/api/v1"
	linesType = "application/x-ndjson"
	// pageItems is the most that the API gives in one page.
	pageItems = 10_000
	// maxAnswerBytes is far above the largest page.
	maxAnswerBytes = 256 << 20
)

// client calls the admin API for the length of one command.
type client struct {
	ctx           context.Context
	http          *http.Client
	base          string
	authorization string
	timeout       time.Duration
}

// route is a path of the API with its query.
type route struct {
	path  string
	query url.Values
}

func routeTo(path string) route { return route{apiPrefix + path, url.Values{}} }

// namedRoute keeps out of the path the names that a server would read as steps.
func namedRoute(collection, name, rest string) route {
	if name == "." || name == ".." || name == "/" || name == "-" {
		return routeTo(collection+"/-"+rest).with("name", name)
	}
	return routeTo(collection + "/" + url.PathEscape(name) + rest)
}

func queueRoute(name, rest string) route { return namedRoute("/queues", name, rest) }

// with adds a parameter, unless it is empty.
func (r route) with(name, value string) route {
	if value != "" {
		r.query = maps.Clone(r.query)
		r.query.Set(name, value)
	}
	return r
}

func inSeconds(span time.Duration) string { return strconv.FormatFloat(span.Seconds(), 'f', -1, 64) }

// problem is the API's account of a failure.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *problem) asError() error {
	err := errors.New(p.Message)
	switch p.Code {
	case "unauthorized":
		// For a missing login the API has a remedy of its own, which names no flags.
		reason, _, _ := strings.Cut(p.Message, "; ")
		return withStatus(exitRefused, fmt.Errorf("%s; log in with --user and a password, or with --token-file", reason))
	case "forbidden":
		return withStatus(exitRefused, err)
	case "not-found":
		return withStatus(exitNotFound, err)
	case "unavailable":
		return withStatus(exitUnreachable, err)
	}
	return err
}

func (c *client) newRequest(method string, to route, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(c.ctx, method, c.base+to.path, body)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = to.query.Encode()
	if c.authorization != "" {
		request.Header.Set("Authorization", c.authorization)
	}
	return request, nil
}

// do returns a successful response, which the caller closes.
func (c *client) do(request *http.Request) (*http.Response, error) {
	var sent atomic.Bool
	trace := &httptrace.ClientTrace{WroteRequest: func(outcome httptrace.WroteRequestInfo) { sent.Store(outcome.Err == nil) }}
	response, err := c.http.Do(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil {
		if err = c.unreachable(err); sent.Load() && request.Method != http.MethodGet {
			err = fmt.Errorf("%w. The request was sent and may take effect, so look before you repeat it", err)
		}
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		// Work on a queue may rightly wait for long, such as for room in an address.
		if request.Header.Get("Accept") != linesType {
			response.Body = patientBody{response.Body, c.timeout}
		}
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	var answer struct{ Error *problem }
	switch {
	case json.Unmarshal(text, &answer) == nil && answer.Error != nil:
		return nil, answer.Error.asError()
	case response.StatusCode == http.StatusRequestHeaderFieldsTooLarge:
		return nil, errors.New("the name, filter and properties are too long: the admin port takes 64 KiB of them, once they are encoded")
	case bytes.Contains(text, []byte("HTTP request to an HTTPS server")):
		err = fmt.Errorf("%s speaks HTTPS; write --admin %s", c.base, strings.Replace(c.base, "http://", "https://", 1))
	case response.StatusCode == http.StatusServiceUnavailable:
		err = fmt.Errorf("%s says: %.200s", c.base, bytes.TrimSpace(text))
	default:
		err = fmt.Errorf("%s answers %q, as Trivium's admin port would not; check --admin", c.base, response.Status)
	}
	return nil, withStatus(exitUnreachable, err)
}

// patientBody gives up on a broker that stops in the middle of an answer.
type patientBody struct {
	io.ReadCloser
	patience time.Duration
}

func (b patientBody) Read(target []byte) (int, error) {
	timer := time.AfterFunc(b.patience, func() { _ = b.Close() })
	read, err := b.ReadCloser.Read(target)
	if !timer.Stop() && !errors.Is(err, io.EOF) {
		err = withStatus(exitUnreachable, fmt.Errorf("the broker has sent nothing for %s; raise --timeout, or see its log", b.patience))
	}
	return read, err
}

func (c *client) unreachable(err error) error {
	if c.ctx.Err() != nil {
		return c.ctx.Err()
	}
	if errors.As(err, new(statusError)) {
		return err
	}
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	operation, onSocket := errors.AsType[*net.OpError](err)
	slow, timed := errors.AsType[net.Error](err)
	switch {
	case untrusted:
		err = fmt.Errorf("%s is not trusted (%w); name its authority with --ca-file, and a host that its certificate has", c.base, err)
	case errors.Is(err, http.ErrSchemeMismatch):
		err = fmt.Errorf("%s does not speak HTTPS; write --admin with http://", c.base)
	case onSocket && operation.Op == "dial":
		err = fmt.Errorf("no broker answers at %s (%w); start one with trivium run, or name its admin port with --admin or TRIVIUM_ADMIN", c.base, operation.Err)
	case timed && slow.Timeout():
		err = fmt.Errorf("%s has not answered in %s; raise --timeout, or see the broker's log", c.base, c.timeout)
	default:
		err = fmt.Errorf("%s broke off (%w); check that this is a broker's admin port, and see its log", c.base, err)
	}
	return withStatus(exitUnreachable, err)
}

// open sends a value, unless nil, as JSON, and returns the answer's body.
func (c *client) open(method string, to route, value any, accept string) (io.ReadCloser, error) {
	var body []byte
	if value != nil {
		body, _ = json.Marshal(value) // ours always encode
	}
	request, err := c.newRequest(method, to, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", cmp.Or(accept, "application/json"))
	if value != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.do(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// call fills answer, unless it is nil.
func (c *client) call(method string, to route, value, answer any) error {
	body, err := c.open(method, to, value, "")
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxAnswerBytes))
	if err == nil && answer != nil {
		err = json.Unmarshal(text, answer)
	}
	if err != nil {
		return c.unreachable(err)
	}
	return nil
}

func (c *client) get(from route, answer any) error { return c.call(http.MethodGet, from, nil, answer) }

// list returns the items of all pages.
func list[Item any](c *client, from route) ([]Item, error) {
	all := []Item{}
	for {
		var page struct {
			Items []Item
			Total int
		}
		err := c.get(from.with("offset", strconv.Itoa(len(all))).with("limit", strconv.Itoa(pageItems)), &page)
		if all = append(all, page.Items...); err != nil || len(page.Items) == 0 || len(all) >= page.Total {
			return all, err
		}
	}
}
