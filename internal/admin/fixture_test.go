package admin_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/leakcheck"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

const patience = time.Minute

func TestMain(m *testing.M) { leakcheck.Main(m) }

// caller calls one broker's admin port, with the same headers each time.
type caller struct {
	t       *testing.T
	broker  *brokertest.Broker
	client  *http.Client
	headers []string
}

func start(t *testing.T, config settings.Config) caller {
	t.Helper()
	return startOn(t, nil, config)
}

func startOn(t *testing.T, files filesystem.FileSystem, config settings.Config) caller {
	t.Helper()
	config.Admin.Listen = "127.0.0.1:0"
	broker := brokertest.StartOn(t, files, config,
		brokertest.Protocol{New: amqp.New, Codec: amqp.Codec},
		brokertest.Protocol{New: mqtt.New, Codec: mqtt.Codec},
		brokertest.Protocol{New: stomp.New, Codec: stomp.Codec})
	client := &http.Client{Transport: new(http.Transport), Timeout: patience}
	t.Cleanup(client.CloseIdleConnections)
	return caller{t: t, broker: broker, client: client}
}

// user has the password "secret".
func user(name string, roles ...string) userfile.User {
	return userfile.User{Name: name, Password: password.Cheap("secret"), Roles: roles}
}

func usersFile(t *testing.T, users ...userfile.User) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "users.json")
	must(t, userfile.Write(path, users...))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value comparable](t *testing.T, what string, got, want Value) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %.300v, want %.300v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %.3000q", part, text)
		}
	}
}

// with takes names and values in turn.
func (c caller) with(headers ...string) caller {
	c.headers = append(headers, c.headers...)
	return c
}

func (c caller) as(name string) caller { return c.withPassword(name, "secret") }

func (c caller) withPassword(name, secret string) caller {
	request := http.Request{Header: http.Header{}}
	request.SetBasicAuth(name, secret)
	return c.with("Authorization", request.Header.Get("Authorization"))
}

// request takes a path beneath /api/v1, or one that starts with a slash.
func (c caller) request(method, path string, body io.Reader) *http.Request {
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.broker.AdminURL+path, body)
	if err != nil {
		panic(err)
	}
	for index := 0; index < len(c.headers); index += 2 {
		request.Header.Set(c.headers[index], c.headers[index+1])
	}
	request.Host = request.Header.Get("Host")
	return request
}

type reply struct {
	status int
	header http.Header
	body   string
}

// try may be called from any goroutine. A failure to get an answer has the status 0.
func (c caller) try(request *http.Request) reply {
	response, err := c.client.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{response.StatusCode, response.Header, string(body)}
}

// call takes a line such as "GET queues".
func (c caller) call(line, body string) reply {
	method, path, _ := strings.Cut(line, " ")
	return c.try(c.request(method, path, strings.NewReader(body)))
}

func (c caller) later(line, body string) <-chan reply {
	replies := make(chan reply, 1)
	go func() { replies <- c.call(line, body) }()
	return replies
}

// expect also holds each failure to the one shape.
func (c caller) expect(status int, line, body string) reply {
	c.t.Helper()
	got := c.call(line, body)
	if got.status != status {
		c.t.Fatalf("%.200s: got %d %.500s, want %d", line, got.status, got.body, status)
	}
	if status >= http.StatusBadRequest {
		if failure := decode[struct {
			Error struct{ Code, Message string }
		}](c.t, got).Error; failure.Code == "" || failure.Message == "" {
			c.t.Errorf("%s: the failure %s lacks its code or its message", line, got.body)
		}
	}
	return got
}

func decode[Value any](t *testing.T, got reply) (value Value) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.body), &value); err != nil {
		t.Fatalf("%v in %.500q", err, got.body)
	}
	return value
}

func get[Value any](c caller, path string) Value {
	c.t.Helper()
	return decode[Value](c.t, c.expect(http.StatusOK, "GET "+path, ""))
}

type page[Item any] struct {
	Total int
	Items []Item
	Next  string
}

type listed struct {
	ID, State, Body, BodyEncoding, Group string
	BodyBytes                            int
	Truncated                            bool
	Properties                           map[string]any
}

func (c caller) send(address string, bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		c.expect(http.StatusNoContent, "POST addresses/"+url.PathEscape(address)+"/messages", body)
	}
}

func (c caller) queue(name string) report.Queue {
	c.t.Helper()
	return get[report.Queue](c, "queues/"+url.PathEscape(name))
}

// awaitQueue bears with a queue that does not exist yet.
func (c caller) awaitQueue(name, what string, condition func(report.Queue) bool) {
	c.t.Helper()
	brokertest.Eventually(c.t, what, func() bool {
		got := c.call("GET queues/"+url.PathEscape(name), "")
		return got.status == http.StatusOK && condition(decode[report.Queue](c.t, got))
	})
}

func (c caller) bodies(queue string) (bodies []string) {
	c.t.Helper()
	for after := ""; ; {
		found := get[page[listed]](c, "queues/"+queue+"/messages?limit=200&after="+after)
		for _, one := range found.Items {
			bodies = append(bodies, one.Body)
		}
		if after = found.Next; after == "" {
			return bodies
		}
	}
}

func (c caller) settle(delivery reply, outcome string) {
	c.t.Helper()
	c.expect(http.StatusNoContent, "POST leases/"+delivery.header.Get("Trivium-Lease")+"/"+outcome, "")
}

// awaitLog waits for one line that has all the parts.
func (c caller) awaitLog(parts ...string) {
	c.t.Helper()
	brokertest.Eventually(c.t, "a log line with "+strings.Join(parts, " and "), func() bool {
		for line := range strings.Lines(c.broker.Log()) {
			all := true
			for _, part := range parts {
				all = all && strings.Contains(line, part)
			}
			if all {
				return true
			}
		}
		return false
	})
}
