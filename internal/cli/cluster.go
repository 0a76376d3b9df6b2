package cli

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/report"
)

func clusterCommand() *cobra.Command {
	command := &cobra.Command{Use: "cluster", Short: "Look at a cluster or a pair, and drain a node"}
	command.AddCommand(clusterStatusCommand(), drainCommand(), rejoinCommand(), removeMemberCommand())
	return command
}

func clusterStatusCommand() *cobra.Command {
	return remote(&cobra.Command{
		Use:               "status",
		Short:             "Show the brokers of the cluster or pair, and this one's links",
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(broker *client, out *printer, _ []string) error {
		members, err := list[report.Member](broker, routeTo("/cluster/members"))
		if err != nil {
			return err
		}
		// A standby has members and no links.
		links, err := list[report.Link](broker, routeTo("/links"))
		if known, _ := errors.AsType[statusError](err); err != nil && known.status != exitUnreachable {
			return err
		}
		if out.wantsJSON {
			return out.json(map[string]any{"members": members, "links": links})
		}
		printMembers(out, members)
		if len(links) > 0 {
			out.line("")
			printLinks(out, links)
		}
		return nil
	})
}

func printMembers(out *printer, members []report.Member) {
	rows := [][]string{{"BROKER", "STATE", "ROLE", "URL", "NODE ID"}}
	for _, member := range members {
		if member.Self {
			member.Name += " (this one)"
		}
		rows = append(rows, []string{member.Name, member.State, cmp.Or(member.Role, "-"), cmp.Or(member.URL, "-"), cmp.Or(member.NodeID, "-")})
	}
	out.table(rows)
}

func printLinks(out *printer, links []report.Link) {
	rows := [][]string{{"LINK", "KIND", "PEER", "STATE", "FORWARDED", "BACKLOG", "LAG", "PROBLEM"}}
	for _, link := range links {
		state := "down"
		if link.Connected {
			state = "up"
		}
		if !link.Since.IsZero() {
			state += " for " + duration(max(time.Since(link.Since).Seconds(), 0))
		}
		rows = append(rows, []string{
			link.Name, link.Kind, link.Peer, state, number(link.Forwarded), number(link.Backlog), age(link.Backlog, link.LagSeconds), cmp.Or(link.Problem, "-"),
		})
	}
	out.table(rows)
}

func drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "drain",
		Short:             "Move this node's messages to the other nodes; run it again to resume",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	addYesFlag(command)
	return remote(command, func(broker *client, out *printer, _ []string) error {
		err := confirm(command, func() (string, error) { return "Take the broker at " + broker.base + " out of its cluster?", nil })
		if err != nil {
			return err
		}
		done, err := broker.work(command, "Draining", routeTo("/cluster/drain"), nil)
		if err != nil {
			return err
		}
		return printWork(out, done, "Moved", "this node")
	})
}

func rejoinCommand() *cobra.Command {
	return remote(&cobra.Command{
		Use:               "rejoin",
		Short:             "End a drain, finished or not, so that this node serves again",
		ValidArgsFunction: cobra.NoFileCompletions,
	}, func(broker *client, out *printer, _ []string) error {
		if err := broker.call(http.MethodPost, routeTo("/cluster/rejoin"), nil, nil); err != nil {
			return err
		}
		return out.result(map[string]any{"rejoined": true}, "This node serves its cluster again.")
	})
}

func removeMemberCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "remove MEMBER",
		Short:             "Give up an unreachable node for good, by its name, node id or URL",
		ValidArgsFunction: completeNames("/cluster/members", 1),
	}
	addYesFlag(command)
	return remote(command, func(broker *client, out *printer, arguments []string) error {
		member := arguments[0]
		err := confirm(command, func() (string, error) {
			return "Give up " + member + "? Its groups go to other nodes, and its messages stay on its own disk.", nil
		})
		if err == nil {
			err = broker.call(http.MethodDelete, namedRoute("/cluster/members", member, ""), nil, nil)
		}
		if err != nil {
			return err
		}
		return out.result(map[string]any{"member": member, "removed": true}, "Removed %s from the cluster.", member)
	})
}
