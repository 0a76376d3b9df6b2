package cli

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	// browsePageItems is the most that the API gives in one page.
	browsePageItems = 200
	previewLength   = 60
)

// browsed has the fields of a message that the table shows.
type browsed struct {
	ID, State          string
	Attempts, Priority int
	ArrivedAt          time.Time
	BodyBytes          int64
	Body, BodyEncoding string
	Truncated          bool
}

func browseCommand() *cobra.Command {
	var filter, body string
	var limit int
	var full bool
	command := onQueue(&cobra.Command{
		Use:   "browse QUEUE",
		Short: "Show a queue's messages, and leave them there",
	}, func(broker *client, out *printer, arguments []string) error {
		if limit < 0 {
			return usageError("--limit must not be negative")
		}
		if body != "" {
			return downloadBody(broker, out, arguments[0], body)
		}
		shown := &browseOutput{out: out, full: full}
		from := queueRoute(arguments[0], "/messages").with("filter", filter)
		for after := ""; ; {
			var page struct {
				Items []json.RawMessage
				Next  string
			}
			wanted := browsePageItems
			if limit > 0 {
				wanted = min(wanted, limit-shown.count)
			}
			if err := broker.get(from.with("after", after).with("limit", strconv.Itoa(wanted)), &page); err != nil {
				return err
			}
			if err := shown.page(page.Items); err != nil {
				return err
			}
			if after = page.Next; after == "" || limit > 0 && shown.count >= limit {
				shown.end(after != "")
				return nil
			}
		}
	})
	command.Flags().StringVar(&filter, "filter", "", "only the messages that match this `SELECTOR`")
	command.Flags().IntVar(&limit, "limit", 20, "at most `N` messages, or 0 for all")
	command.Flags().BoolVar(&full, "full", false, "show each message's fields and properties, and up to 4 KiB of its body")
	command.Flags().StringVar(&body, "body", "", "write the whole body of the message with this `ID`")
	command.MarkFlagsMutuallyExclusive("body", "json")
	return command
}

func downloadBody(broker *client, out *printer, queue, id string) error {
	body, err := broker.open(http.MethodGet, queueRoute(queue, "/messages/"+url.PathEscape(id)+"/body"), nil, "*/*")
	if err != nil {
		return err
	}
	defer body.Close()
	return out.body(body, false)
}

// browseOutput prints a page at a time, so that a queue of any length takes little memory.
type browseOutput struct {
	out   *printer
	full  bool
	count int
}

func (b *browseOutput) page(items []json.RawMessage) error {
	rows := [][]string{{"ID", "STATE", "ARRIVED", "PRIORITY", "ATTEMPTS", "SIZE", "BODY"}}
	for _, item := range items {
		var found browsed
		err := json.Unmarshal(item, &found)
		switch b.count++; {
		case err != nil:
		case b.out.wantsJSON:
			err = b.out.json(item)
		case b.full:
			err = b.whole(found, item)
		default:
			preview := "(binary)"
			if found.BodyEncoding != "base64" {
				preview = shortened(plain(found.Body), previewLength)
			}
			rows = append(rows, []string{
				found.ID, found.State, found.ArrivedAt.Local().Format(time.DateTime), number(found.Priority), number(found.Attempts), size(found.BodyBytes), preview,
			})
		}
		if err != nil {
			return err
		}
	}
	if len(rows) > 1 {
		b.out.table(rows)
	}
	return nil
}

func (b *browseOutput) whole(found browsed, item json.RawMessage) error {
	var fields, properties map[string]json.RawMessage
	if err := json.Unmarshal(item, &fields); err != nil {
		return err
	}
	_ = json.Unmarshal(fields["properties"], &properties) // a message may have none
	for _, name := range []string{"id", "properties", "body", "bodyEncoding", "truncated"} {
		delete(fields, name)
	}
	if b.count > 1 {
		b.out.line("")
	}
	b.out.paragraph("", "", bold, "Message "+found.ID)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		b.field(name, fields[name])
	}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		b.field("property "+name, properties[name])
	}
	label := "body"
	if found.BodyEncoding == "base64" {
		label = "body, in base64"
	}
	if found.Truncated {
		found.Body += "…"
	}
	for line := range strings.Lines(cmp.Or(found.Body, "\n")) {
		b.out.line("  %-18s  %s", label, strings.TrimRight(line, "\r\n"))
		label = ""
	}
	return nil
}

func (b *browseOutput) field(name string, value json.RawMessage) {
	text := string(value)
	_ = json.Unmarshal(value, &text) // what is no string reads well as it is
	b.out.line("  %-18s  %s", name, text)
}

func (b *browseOutput) end(more bool) {
	switch {
	case b.out.wantsJSON:
	case b.count == 0:
		b.out.line("No messages.")
	case more:
		b.out.paragraph("", "", faint, "There may be more; --limit 0 shows all.")
	}
}
