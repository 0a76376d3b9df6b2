package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// maxTextBytes is the largest body that --json holds in memory to see whether it is text.
const maxTextBytes = 1 << 20

type receiveFlags struct {
	count       int
	wait, lease time.Duration
	filter      string
}

func receiveCommand() *cobra.Command {
	var given receiveFlags
	command := onQueue(&cobra.Command{
		Use:   "receive QUEUE",
		Short: "Take messages from a queue, and write their bodies",
		Long: `Take messages from a queue, and write their bodies to standard output.

Each message is acked once it has been written. A file or a pipe gets the exact
bytes, with a line end after each message unless --count is 1.`,
	}, func(broker *client, out *printer, arguments []string) error {
		return given.receive(broker, out, arguments[0])
	})
	command.Flags().IntVar(&given.count, "count", 1, "take `N` messages, or with 0 all that come")
	command.Flags().DurationVar(&given.wait, "wait", 5*time.Second, "how long to wait for each message")
	command.Flags().DurationVar(&given.lease, "lease", time.Minute, "how long writing a message may take before the queue takes it back")
	command.Flags().StringVar(&given.filter, "filter", "", "only the messages that match this `SELECTOR`")
	command.PreRunE = refuseEmptyFilter
	return command
}

func (given receiveFlags) receive(broker *client, out *printer, queue string) error {
	if given.count < 0 || given.wait < 0 {
		return usageError("--count and --wait must not be negative")
	}
	// Otherwise a closed pipe would end the process with a message still held.
	signal.Ignore(syscall.SIGPIPE)
	from := queueRoute(queue, "/receive").with("filter", given.filter).with("lease", inSeconds(given.lease))
	for received := 0; given.count == 0 || received < given.count; received++ {
		came, err := broker.receive(from, given.wait, func(response *http.Response) error {
			if out.wantsJSON {
				return errors.Join(out.messageJSON(response), out.sync())
			}
			return errors.Join(out.body(response.Body, given.count != 1), out.sync())
		})
		switch {
		case err != nil:
			return err
		case came:
		case given.count == 0:
			return nil
		case received == 0:
			return withStatus(exitFindings, fmt.Errorf("no message came from %s in %s", queue, given.wait))
		default:
			return withStatus(exitFindings, fmt.Errorf("only %d of %d messages came from %s", received, given.count, queue))
		}
	}
	return nil
}

// receive passes one message to use, and acks it unless use fails.
func (c *client) receive(from route, wait time.Duration, use func(*http.Response) error) (came bool, err error) {
	for deadline := time.Now().Add(wait); ; {
		poll := min(max(time.Until(deadline), 0), c.longestWait())
		request, err := c.newRequest(http.MethodPost, from.with("wait", inSeconds(poll)), nil)
		if err != nil {
			return false, err
		}
		response, err := c.do(request)
		if err != nil {
			return false, err
		}
		if came = response.StatusCode != http.StatusNoContent; came {
			err = use(response)
		}
		_ = response.Body.Close()
		if came {
			return true, c.settle(response.Header.Get("Trivium-Lease"), err)
		}
		if poll < c.longestWait() {
			return false, nil
		}
	}
}

func (c *client) settle(lease string, failure error) error {
	// An interrupt must not leave a message that was written in its queue.
	steady, path := *c, "/leases/"+url.PathEscape(lease)
	steady.ctx = context.WithoutCancel(c.ctx)
	if failure != nil {
		_ = steady.call(http.MethodPost, routeTo(path+"/nack"), nil, nil) // or else the lease runs out
		return fmt.Errorf("%w; the message goes back to its queue", failure)
	}
	if err := steady.call(http.MethodPost, routeTo(path+"/ack"), nil, nil); err != nil {
		return fmt.Errorf("a message was received but not acked, and may come again: %w", err)
	}
	return nil
}

// body writes a message's exact bytes, except to a terminal.
func (out *printer) body(content io.Reader, endLine bool) error {
	if out.width == 0 {
		_, err := io.Copy(out.output, content)
		if err == nil && endLine {
			_, err = fmt.Fprintln(out.output)
		}
		return err
	}
	shown, runes := bufio.NewWriter(out.output), bufio.NewReader(content)
	for last := byte(0); ; {
		next, err := runes.Peek(utf8.UTFMax)
		if len(next) == 0 && errors.Is(err, io.EOF) {
			if last != '\n' {
				_ = shown.WriteByte('\n')
			}
			return shown.Flush()
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		_, length := utf8.DecodeRune(next)
		_, _ = shown.WriteString(plainLines(string(next[:length]))) // Flush reports a failure
		last = next[0]
		_, _ = runes.Discard(length)
	}
}

// sync makes what went to a file safe, since the broker is about to forget it.
func (out *printer) sync() error {
	if file, ok := fileOf(out.output); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file.Sync()
		}
	}
	return nil
}

// messageJSON writes a message as one line, with the field names of queue browse.
func (out *printer) messageJSON(response *http.Response) error {
	start, err := io.ReadAll(io.LimitReader(response.Body, maxTextBytes+1))
	if err != nil {
		return err
	}
	fields := messageFields(response.Header)
	if len(start) <= maxTextBytes && utf8.Valid(start) {
		fields["body"], fields["bodyEncoding"] = string(start), "text"
		return out.json(fields)
	}
	fields["bodyEncoding"] = "base64"
	text, err := plainJSON(fields, "")
	if err != nil {
		return err
	}
	line := bufio.NewWriter(out.output)
	fmt.Fprint(line, strings.TrimSuffix(text, "}"), `,"body":"`)
	encoder := base64.NewEncoder(base64.StdEncoding, line)
	if _, err := io.Copy(encoder, io.MultiReader(bytes.NewReader(start), response.Body)); err != nil {
		return err
	}
	_ = encoder.Close() // Flush reports a failure
	fmt.Fprintln(line, `"}`)
	return line.Flush()
}

func messageFields(header http.Header) map[string]any {
	fields := map[string]any{}
	text := func(field, name string) {
		if value, err := url.PathUnescape(header.Get(name)); err == nil && value != "" {
			fields[field] = value
		}
	}
	for _, known := range textHeaders {
		text(known.field, known.header)
	}
	text("address", "Trivium-Address")
	text("createdAt", "Trivium-Created")
	fields["contentType"] = header.Get("Content-Type")
	for field, name := range map[string]string{
		"durable": "Trivium-Durable", "priority": "Trivium-Priority", "attempts": "Trivium-Attempts",
		"groupSequence": "Trivium-Group-Sequence", "properties": "Trivium-Properties",
	} {
		if value := json.RawMessage(header.Get(name)); json.Valid(value) {
			fields[field] = value
		}
	}
	return fields
}
