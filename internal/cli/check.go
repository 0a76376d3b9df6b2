package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
)

type checkStep struct {
	Name    string  `json:"name"`
	Passed  bool    `json:"passed"`
	Seconds float64 `json:"seconds"`
	Problem string  `json:"problem,omitempty"`
}

func checkCommand() *cobra.Command {
	var queue string
	var healthOnly bool
	command := remote(&cobra.Command{
		Use:               "check",
		Short:             "Check that a broker is healthy and ready, and that a message goes through it",
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(broker *client, out *printer, _ []string) (err error) {
		var steps []checkStep
		step := func(name string, try func() error) {
			if err != nil {
				return
			}
			began := time.Now()
			err = try()
			done := checkStep{Name: name, Passed: err == nil, Seconds: time.Since(began).Seconds()}
			if err != nil {
				done.Problem, err = err.Error(), fmt.Errorf("%s: %w", name, err)
			} else if !out.wantsJSON {
				out.paragraph(green, "ok  ", "", fmt.Sprintf("%-10s  %.1f ms", name, done.Seconds*1000))
			}
			steps = append(steps, done)
		}
		step("health", func() error { return broker.get(route{"/healthz", url.Values{}}, nil) })
		step("readiness", func() error { return broker.get(route{"/readyz", url.Values{}}, nil) })
		if !healthOnly {
			step("round trip", func() error { return broker.roundTrip(queue) })
		}
		if out.wantsJSON {
			return errors.Join(err, out.json(map[string]any{"passed": err == nil, "steps": steps}))
		}
		return err
	})
	command.Flags().StringVar(&queue, "queue", "trivium.check", "make the round trip through this `QUEUE`")
	command.Flags().BoolVar(&healthOnly, "health-only", false, "make no round trip, and so need no login")
	return command
}

// roundTrip sends a durable message that only it will take, and that expires if it fails to.
func (c *client) roundTrip(queue string) error {
	token := uuid.NewString()
	header := http.Header{
		"Content-Type": {"text/plain"}, "Trivium-Properties": {`{"triviumCheck":"` + token + `"}`},
		"Trivium-Time-To-Live": {inSeconds(2*c.timeout + time.Minute)},
	}
	err := c.send(namedRoute("/addresses", queue, "/messages").with("routingType", "ANYCAST"), header, strings.NewReader(token), int64(len(token)))
	if err != nil {
		return err
	}
	var body []byte
	came, err := c.receive(queueRoute(queue, "/receive").with("filter", "triviumCheck = '"+token+"'"), c.timeout, func(response *http.Response) (err error) {
		body, err = io.ReadAll(io.LimitReader(response.Body, 1<<10))
		return err
	})
	if err == nil && (!came || string(body) != token) {
		return withStatus(exitFindings, fmt.Errorf("the message did not come back as it was sent within %s; try trivium why %s", c.timeout, queue))
	}
	return err
}
