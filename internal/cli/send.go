package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// maxWait is the longest that the API holds a request.
const maxWait = 5 * time.Minute

// textHeaders are the fields of a message that travel as percent-encoded text.
var textHeaders = []struct{ flag, header, field, usage string }{
	{"message-id", "Trivium-Message-Id", "messageId", "give the message this `ID`"},
	{"subject", "Trivium-Subject", "subject", "set the subject, which is JMSType, to `TEXT`"},
	{"reply-to", "Trivium-Reply-To", "replyTo", "ask for replies at this `ADDRESS`"},
	{"correlation-id", "Trivium-Correlation-Id", "correlationId", "set the correlation `ID`"},
	{"group", "Trivium-Group", "group", "put the message in the group of this `NAME`"},
}

type sendFlags struct {
	file, contentType              string
	count, priority                int
	timeToLive, delay              time.Duration
	anycast, multicast, nonDurable bool
	properties, typedProperties    []string
}

func sendCommand() *cobra.Command {
	var given sendFlags
	command := &cobra.Command{
		Use:               "send ADDRESS [TEXT]",
		Short:             "Send a message: the text, a file, or standard input",
		Example:           "  trivium send orders 'one pizza' --property region=eu --typed-property amount=12\n  trivium send scans --file scan.pdf --content-type application/pdf",
		ValidArgsFunction: completeNames("/addresses", 1),
	}
	remote(command, func(broker *client, out *printer, arguments []string) error {
		return given.send(command, broker, out, arguments)
	})
	flags := command.Flags()
	flags.StringVar(&given.file, "file", "", "stream the body from `FILE`")
	flags.StringVar(&given.contentType, "content-type", "", "the body's media `TYPE` (default: text/plain for TEXT, otherwise none)")
	flags.IntVar(&given.count, "count", 1, "send the message `N` times")
	flags.IntVar(&given.priority, "priority", 4, "the priority `N`, from 0 to 9")
	flags.DurationVar(&given.timeToLive, "ttl", 0, "let the message expire after this time")
	flags.DurationVar(&given.delay, "delay", 0, "hold the message back for this time")
	flags.BoolVar(&given.anycast, "anycast", false, "send to the address's queue")
	flags.BoolVar(&given.multicast, "multicast", false, "send to the address's subscriptions")
	flags.BoolVar(&given.nonDurable, "non-durable", false, "do not write the message to disk")
	flags.StringArrayVar(&given.properties, "property", nil, "set a text property, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVar(&given.typedProperties, "typed-property", nil, "set a property to a number, true or false, as `NAME=VALUE`; may be repeated")
	for _, text := range textHeaders {
		flags.String(text.flag, "", text.usage)
	}
	command.MarkFlagsMutuallyExclusive("anycast", "multicast")
	return command
}

func (given sendFlags) header(command *cobra.Command) (http.Header, error) {
	header := http.Header{"Trivium-Durable": {strconv.FormatBool(!given.nonDurable)}, "Trivium-Priority": {strconv.Itoa(given.priority)}}
	for _, text := range textHeaders {
		if value := command.Flag(text.flag).Value.String(); !utf8.ValidString(value) {
			return nil, usageError("--%s: %q is not UTF-8", text.flag, value)
		} else if value != "" {
			header.Set(text.header, url.PathEscape(value))
		}
	}
	for name, span := range map[string]time.Duration{"Trivium-Time-To-Live": given.timeToLive, "Trivium-Delay": given.delay} {
		if span != 0 {
			header.Set(name, inSeconds(span))
		}
	}
	if given.contentType != "" {
		header.Set("Content-Type", given.contentType)
	}
	properties := map[string]any{}
	for index, pair := range slices.Concat(given.properties, given.typedProperties) {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" || !utf8.ValidString(pair) {
			return nil, usageError("the property %q is not NAME=VALUE in UTF-8", pair)
		}
		if properties[name] = value; index < len(given.properties) {
			continue
		}
		if properties[name] = json.RawMessage(value); !json.Valid([]byte(value)) || strings.ContainsAny(value, `"[{`) {
			return nil, usageError("--typed-property: %q is not a number, true or false", value)
		}
	}
	text, err := plainJSON(properties, "")
	if len(properties) > 0 {
		header.Set("Trivium-Properties", text)
	}
	return header, err
}

// body returns the message's body, which can be read again unless it is a stream.
func (given *sendFlags) body(command *cobra.Command, arguments []string) (body io.Reader, length int64, err error) {
	switch {
	case len(arguments) == 2 && given.file != "":
		return nil, 0, usageError("give either TEXT or --file")
	case len(arguments) == 2:
		given.contentType = cmp.Or(given.contentType, "text/plain; charset=utf-8")
		return strings.NewReader(arguments[1]), int64(len(arguments[1])), nil
	case given.file == "" && isTerminal(command.InOrStdin()):
		return nil, 0, usageError("there is nothing to send; give TEXT or --file, or pipe the body in")
	case given.file == "" || given.file == "-":
		return command.InOrStdin(), -1, nil
	}
	file, err := os.Open(given.file)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a directory", given.file)
	case info.Mode().IsRegular() && info.Size() > 0:
		return file, info.Size(), nil
	default:
		return file, -1, nil
	}
	return nil, 0, errors.Join(err, file.Close())
}

func (given sendFlags) send(command *cobra.Command, broker *client, out *printer, arguments []string) error {
	body, length, err := given.body(command, arguments)
	if err != nil {
		return err
	}
	if file, ok := body.(*os.File); ok {
		defer file.Close()
	}
	header, err := given.header(command)
	if err != nil {
		return err
	}
	if given.count < 1 || given.count > 1 && length < 0 {
		return usageError("--count must be 1 or more, and a body from a pipe can be sent only once")
	}
	to := namedRoute("/addresses", arguments[0], "/messages")
	if given.anycast {
		to = to.with("routingType", "ANYCAST")
	} else if given.multicast {
		to = to.with("routingType", "MULTICAST")
	}
	if length < 0 {
		stream := untilInterrupted(command.Context(), body)
		defer stream.Close()
		body = stream
	}
	bar := newProgress(command, "Sending", true)
	for sent := range int64(given.count) {
		content := body
		if length >= 0 {
			content = &watchedReader{io.NewSectionReader(body.(io.ReaderAt), 0, length), func(read int64) { bar.update(sent*length+read, int64(given.count)*length) }, 0}
		}
		if err := broker.send(to, header, content, length); err != nil {
			if bar.clear(); sent > 0 {
				fmt.Fprintf(command.ErrOrStderr(), "trivium: stopped after %s\n", counted(sent, "message"))
			}
			return err
		}
	}
	bar.clear()
	return out.result(map[string]any{"address": arguments[0], "sent": given.count}, "Sent %s to %s.", counted(given.count, "message"), arguments[0])
}

// send returns once the broker has confirmed the message. A length of -1 is unknown.
func (c *client) send(to route, header http.Header, body io.Reader, length int64) error {
	// The broker gives up first, since it can say why the address has no room.
	request, err := c.newRequest(http.MethodPost, to.with("wait", inSeconds(c.longestWait())), io.NopCloser(body))
	if err != nil {
		return err
	}
	maps.Copy(request.Header, header)
	if request.ContentLength = length; length < 0 || length > 1<<20 {
		// A refusal then comes before the body, and not as a broken connection.
		request.Header.Set("Expect", "100-continue")
	}
	response, err := c.do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// longestWait is how long the broker may hold a request without its timing out here.
func (c *client) longestWait() time.Duration { return min(c.timeout/2, maxWait) }

// watchedReader tells how much has been read.
type watchedReader struct {
	reader io.Reader
	tell   func(read int64)
	read   int64
}

func (w *watchedReader) Read(target []byte) (int, error) {
	count, err := w.reader.Read(target)
	w.read += int64(count)
	w.tell(w.read)
	return count, err
}
