package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
)

// completionPatience keeps a shell from hanging on a broker that does not answer.
const completionPatience = 3 * time.Second

// names returns one page of the names in a collection, or none if that fails.
func (c *client) names(collection, search string) (names []string) {
	var page struct{ Items []struct{ Name string } }
	_ = c.get(routeTo(collection).with("search", search).with("limit", strconv.Itoa(pageItems)), &page)
	for _, item := range page.Items {
		names = append(names, item.Name)
	}
	return names
}

// completeNames offers a collection's names for a command's first few arguments.
func completeNames(collection string, places int) cobra.CompletionFunc {
	return func(command *cobra.Command, arguments []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		broker, err := connect(command, false)
		if err != nil || len(arguments) >= places {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer broker.http.CloseIdleConnections()
		if !command.Flags().Changed("timeout") {
			var cancel func()
			broker.ctx, cancel = context.WithTimeout(broker.ctx, completionPatience)
			defer cancel()
		}
		for _, name := range broker.names(collection, typed) {
			// Clients choose names, and a shell may expand what it is offered.
			if strings.HasPrefix(name, typed) && name == plain(name) && !strings.ContainsAny(name, "$`\\\"'()<>") {
				offers = append(offers, name)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// onQueue is remote for a command whose first argument is a queue.
func onQueue(command *cobra.Command, run func(broker *client, out *printer, arguments []string) error) *cobra.Command {
	command.ValidArgsFunction = completeNames("/queues", strings.Count(command.Use, " "))
	return remote(command, func(broker *client, out *printer, arguments []string) error {
		err := run(broker, out, arguments)
		if known, ok := errors.AsType[statusError](err); ok && known.status == exitNotFound && len(arguments) > 0 {
			if nearest := nearestName(arguments[0], broker.names("/queues", "")); nearest != "" && nearest != arguments[0] {
				return fmt.Errorf("%w; did you mean %q?", err, nearest)
			}
		}
		return err
	})
}

func nearestName(typed string, names []string) (nearest string) {
	least := min(len(typed)/3+1, 3) + 1
	for _, name := range names {
		if name == typed {
			return name
		}
		if distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(name)); distance < least {
			nearest, least = name, distance
		}
	}
	return nearest
}
