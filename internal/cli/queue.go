package cli

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/report"
)

// sortFields maps the columns of queue stat to the API's fields.
var sortFields = map[string]string{
	"name": "name", "address": "address", "messages": "messages", "ready": "ready", "unacked": "unacked", "scheduled": "scheduled",
	"consumers": "consumers", "added": "added", "acked": "acked", "size": "bytes", "oldest": "oldestReadySeconds",
}

func queueCommand() *cobra.Command {
	command := &cobra.Command{Use: "queue", Short: "Look at queues, and change them"}
	command.AddCommand(statCommand(), createCommand(), deleteCommand(), browseCommand(), purgeCommand(), moveCommand(), replayCommand(),
		switchCommand("pause", "Stop a queue's deliveries; it still takes messages", "Paused"),
		switchCommand("resume", "Let a paused queue deliver again", "Resumed"))
	return command
}

func statCommand() *cobra.Command {
	var search, address, sort string
	command := onQueue(&cobra.Command{
		Use:   "stat [QUEUE]",
		Short: "List the queues, or show one with its consumers",
	}, func(broker *client, out *printer, arguments []string) error {
		if len(arguments) == 1 {
			return statOne(broker, out, arguments[0])
		}
		field, known := sortFields[strings.ToLower(sort)]
		if !known {
			return usageError("--sort: %q is no column; choose one of %s", sort, strings.Join(slices.Sorted(maps.Keys(sortFields)), ", "))
		}
		from := routeTo("/queues").with("search", search).with("address", address).with("sort", field)
		if field != "name" && field != "address" {
			from = from.with("order", "desc")
		}
		queues, err := list[report.Queue](broker, from)
		switch {
		case err != nil:
			return err
		case out.wantsJSON, len(queues) == 0:
			return out.result(queues, "No queues.")
		}
		printQueues(out, queues)
		return nil
	})
	command.Flags().StringVar(&search, "search", "", "only the queues with this `TEXT` in their name or address")
	command.Flags().StringVar(&address, "address", "", "only the queues of this `ADDRESS`")
	command.Flags().StringVar(&sort, "sort", "name", "sort by this `COLUMN`, numbers from the largest")
	_ = command.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(slices.Sorted(maps.Keys(sortFields)), cobra.ShellCompDirectiveNoFileComp))
	return command
}

func printQueues(out *printer, queues []report.Queue) {
	rows := [][]string{{"NAME", "ADDRESS", "TYPE", "MESSAGES", "READY", "UNACKED", "SCHEDULED", "CONSUMERS", "ADDED", "ACKED", "SIZE", "OLDEST"}}
	for _, queue := range queues {
		kind := strings.ToLower(queue.RoutingType)
		if queue.Paused {
			kind += ",paused"
		}
		rows = append(rows, []string{
			queue.Name, queue.Address, kind, number(queue.Messages), number(queue.Ready), number(queue.Unacked), number(queue.Scheduled),
			number(queue.Consumers), number(queue.Added), number(queue.Acked), size(queue.Bytes), age(queue.Ready, queue.OldestReadySeconds),
		})
	}
	out.table(rows)
}

func statOne(broker *client, out *printer, name string) error {
	var queue report.Queue
	if err := broker.get(queueRoute(name, ""), &queue); err != nil {
		return err
	}
	if out.wantsJSON {
		return out.json(queue)
	}
	consumers, err := list[report.Consumer](broker, queueRoute(name, "/consumers"))
	if err != nil {
		return err
	}
	out.paragraph(bold, queue.Name, faint, "  "+kindOfQueue(queue))
	out.paragraph(faint, "Now          ", "", contentOfQueue(queue))
	out.paragraph(faint, "Holding      ", "", fmt.Sprintf("%s · %s paged · %s", size(queue.Bytes), number(queue.Paged), counted(queue.Groups, "group")))
	out.paragraph(faint, "Since start  ", "", fmt.Sprintf("%s added · %s acked · %s redelivered · %s expired · %s dead-lettered · %s dropped",
		number(queue.Added), number(queue.Acked), number(queue.Redelivered), number(queue.Expired), number(queue.DeadLettered), number(queue.Dropped)))
	if len(consumers) == 0 {
		return nil
	}
	rows := [][]string{{"CONSUMER", "CREDIT", "UNACKED", "OLDEST", "SELECTOR"}}
	for _, consumer := range consumers {
		who, credit := describeConnection(consumer.Connection), ""
		if consumer.Browsing {
			who += ", browsing"
		}
		if consumer.Credit != nil {
			credit = number(*consumer.Credit)
		}
		rows = append(rows, []string{who, credit, number(consumer.Unacked), age(int64(consumer.Unacked), consumer.OldestUnackedSeconds), consumer.Selector})
	}
	out.line("")
	out.table(rows)
	return nil
}

func changeQueue(broker *client, out *printer, method, name, rest string, value any, did string) error {
	if err := broker.call(method, queueRoute(name, rest), value, nil); err != nil {
		return err
	}
	return out.result(map[string]any{"queue": name, strings.ToLower(did): true}, "%s queue %s.", did, name)
}

func createCommand() *cobra.Command {
	var address, filter string
	var multicast, nonDurable bool
	command := remote(&cobra.Command{
		Use:               "create QUEUE",
		Short:             "Create a queue",
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(broker *client, out *printer, arguments []string) error {
		wanted := map[string]any{"address": cmp.Or(address, arguments[0]), "filter": filter, "durable": !nonDurable}
		if multicast {
			wanted["routingType"] = "MULTICAST"
		}
		return changeQueue(broker, out, http.MethodPut, arguments[0], "", wanted, "Created")
	})
	command.Flags().StringVar(&address, "address", "", "bind it to this `ADDRESS` (default: its own name)")
	command.Flags().StringVar(&filter, "filter", "", "take only the messages that match this `SELECTOR`")
	command.Flags().BoolVar(&multicast, "multicast", false, "make it a subscription, which gets its own copy of each message")
	command.Flags().BoolVar(&nonDurable, "non-durable", false, "let it end with the broker's process")
	return command
}

func deleteCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{Use: "delete QUEUE", Short: "Delete a queue"}
	onQueue(command, func(broker *client, out *printer, arguments []string) error {
		name := arguments[0]
		err := confirm(command, func() (string, error) {
			var queue report.Queue
			if err := broker.get(queueRoute(name, ""), &queue); err != nil || queue.Messages == 0 || !force {
				return "", err
			}
			return fmt.Sprintf("Delete queue %s and its %s?", name, counted(queue.Messages, "message")), nil
		})
		if err == nil {
			err = broker.call(http.MethodDelete, queueRoute(name, "").with("force", strconv.FormatBool(force)), nil, nil)
		}
		if err != nil {
			return err
		}
		return out.result(map[string]any{"queue": name, "deleted": true}, "Deleted queue %s.", name)
	})
	command.Flags().BoolVar(&force, "force", false, "delete it even if it has messages or consumers")
	addYesFlag(command)
	return command
}

func switchCommand(verb, summary, did string) *cobra.Command {
	return onQueue(&cobra.Command{Use: verb + " QUEUE", Short: summary}, func(broker *client, out *printer, arguments []string) error {
		return changeQueue(broker, out, http.MethodPost, arguments[0], "/"+verb, nil, did)
	})
}
