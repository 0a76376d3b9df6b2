package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/report"
)

// shownConnections is how many connections a cause names before it counts the rest.
const shownConnections = 5

func whyCommand() *cobra.Command {
	return onQueue(&cobra.Command{
		Use:   "why QUEUE",
		Short: "Say why a queue's messages are not moving, and what to do",
	}, func(broker *client, out *printer, arguments []string) error {
		var why report.Why
		if err := broker.get(queueRoute(arguments[0], "/why"), &why); err != nil {
			return err
		}
		if out.wantsJSON {
			return out.json(why)
		}
		printWhy(out, why)
		return nil
	})
}

func printWhy(out *printer, why report.Why) {
	// The answer about an address has no queue.
	if why.Queue.RoutingType != "" {
		out.paragraph(bold, why.Queue.Name, faint, "  "+kindOfQueue(why.Queue))
		out.paragraph("", "", "", contentOfQueue(why.Queue))
		out.line("")
	}
	out.paragraph("", "", bold, why.Summary)
	for index, cause := range why.Causes {
		out.line("")
		printCause(out, fmt.Sprintf("%d. ", index+1), cause)
	}
}

func printCause(out *printer, label string, cause report.Cause) {
	detail := func(name string, look style, text string) {
		out.paragraph(faint, fmt.Sprintf("%*s%-5s", len(label), "", name), look, text)
	}
	out.paragraph(yellow, label, "", cause.Text)
	// The text names the worst offenders itself.
	others := slices.DeleteFunc(slices.Clone(cause.Connections), func(holder report.Connection) bool {
		return strings.Contains(cause.Text, fmt.Sprintf("connection %d ", holder.ID))
	})
	name := "Who"
	if len(others) < len(cause.Connections) {
		name = "Also"
	}
	for index, holder := range others {
		if index == shownConnections {
			detail("", "", fmt.Sprintf("and %s more (--json lists them)", number(len(others)-index)))
			break
		}
		detail(name, "", describeConnection(holder))
		name = ""
	}
	if cause.Remedy != "" {
		detail("Fix", green, cause.Remedy)
	}
}

func kindOfQueue(queue report.Queue) string {
	kind := "non-durable"
	if queue.Temporary {
		kind = "temporary"
	} else if queue.Durable {
		kind = "durable"
	}
	kind += " " + strings.ToLower(queue.RoutingType) + " queue"
	if queue.Address != queue.Name {
		kind += " of address " + queue.Address
	}
	if queue.Filter != "" {
		kind += ", for " + queue.Filter
	}
	if queue.Paused {
		kind += ", paused"
	}
	return kind
}

func contentOfQueue(queue report.Queue) string {
	var parts []string
	for _, part := range []struct {
		count   int64
		state   string
		seconds float64
	}{{queue.Ready, "ready", queue.OldestReadySeconds}, {queue.Unacked, "unacked", queue.OldestUnackedSeconds}, {queue.Scheduled, "scheduled", 0}} {
		switch {
		case part.count == 0:
		case part.seconds >= 1:
			parts = append(parts, fmt.Sprintf("%s %s (the oldest for %s)", number(part.count), part.state, duration(part.seconds)))
		default:
			parts = append(parts, number(part.count)+" "+part.state)
		}
	}
	if len(parts) == 0 {
		parts = []string{counted(queue.Messages, "message")}
	}
	return strings.Join(append(parts, counted(queue.Consumers, "consumer")), " · ")
}

func describeConnection(holder report.Connection) string {
	text := strings.ToUpper(holder.Protocol) + " client"
	if holder.ClientID != "" {
		text += fmt.Sprintf(" %q", shortened(holder.ClientID, 80))
	}
	if holder.RemoteAddress != "" {
		text += " at " + holder.RemoteAddress
	}
	if holder.User != "" {
		text += ", user " + holder.User
	}
	if holder.ID != 0 {
		text += fmt.Sprintf(" (connection %d)", holder.ID)
	}
	return text
}
