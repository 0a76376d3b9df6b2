package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/report"
)

// selection picks the messages of a purge, a move or a replay.
type selection struct {
	Filter    string   `json:"filter,omitempty"`
	IDs       []string `json:"ids,omitempty"`
	Limit     int64    `json:"limit,omitempty"`
	PerSecond float64  `json:"perSecond,omitempty"`
	Preview   bool     `json:"preview,omitempty"`
	To        string   `json:"to,omitempty"`
}

func (s *selection) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&s.Filter, "filter", "", "only the messages that match this `SELECTOR`")
	flags.StringSliceVar(&s.IDs, "id", nil, "only the message with this `ID`, as queue browse shows it; may be repeated")
	flags.Int64Var(&s.Limit, "limit", 0, "at most `N` messages")
	flags.Float64Var(&s.PerSecond, "rate", 0, "at most `N` messages a second")
	flags.BoolVar(&s.Preview, "preview", false, "count the messages, and change nothing")
	command.PreRunE = func(command *cobra.Command, arguments []string) error {
		switch {
		case flags.Changed("id") && len(s.IDs) == 0:
			return errors.New("--id is empty; leave it out to choose every message")
		case flags.Changed("limit") && s.Limit <= 0, flags.Changed("rate") && !(s.PerSecond > 0 && s.PerSecond <= math.MaxFloat64):
			return errors.New("--limit and --rate must be above zero")
		}
		return refuseEmptyFilter(command, arguments)
	}
}

// refuseEmptyFilter keeps a variable that a script left unset from choosing everything.
func refuseEmptyFilter(command *cobra.Command, _ []string) error {
	if filter := command.Flag("filter"); filter.Changed && filter.Value.String() == "" {
		return errors.New("--filter is empty; leave it out to choose every message")
	}
	return nil
}

// work has the broker do something long, and follows its progress. After a failure
// it says how far the work came.
func (c *client) work(command *cobra.Command, label string, to route, value any) (done report.Progress, err error) {
	body, err := c.open(http.MethodPost, to, value, linesType)
	if err != nil {
		return done, err
	}
	defer body.Close()
	bar := newProgress(command, label, false)
	defer bar.clear()
	for lines := json.NewDecoder(body); ; {
		var line struct {
			report.Progress
			Done  bool
			Error *problem
		}
		if err = lines.Decode(&line); err != nil {
			err = c.unreachable(err)
		} else if done = line.Progress; line.Error != nil {
			err = line.Error.asError()
		}
		if err != nil && done.Matched > 0 {
			bar.clear()
			fmt.Fprintf(command.ErrOrStderr(), "trivium: stopped after at least %s; what was done stays done\n", counted(done.Matched, "message"))
		}
		if err != nil || line.Done {
			return done, err
		}
		bar.update(done.Scanned, done.Total)
	}
}

// printWork says what became of the messages: did is the verb's past, as in "Moved".
func printWork(out *printer, done report.Progress, did, source string) error {
	if out.wantsJSON {
		return out.json(done)
	}
	targets := slices.SortedFunc(maps.Keys(done.Destinations), func(a, b string) int {
		return cmp.Or(cmp.Compare(done.Destinations[b], done.Destinations[a]), cmp.Compare(a, b))
	})
	switch text := fmt.Sprintf("%s %s from %s", did, counted(done.Matched, "message"), source); len(targets) {
	case 0:
		out.line("%s.", text)
	case 1:
		out.line("%s to %s.", text, targets[0])
	default:
		out.line("%s:", text)
		for _, target := range targets {
			out.line("  %*s to %s", len(number(done.Matched)), number(done.Destinations[target]), target)
		}
	}
	if done.Skipped > 0 {
		out.line("Left in %s, with nowhere to go: %s.", source, counted(done.Skipped, "message"))
	}
	return nil
}

// verb is one kind of work on a queue, in the forms that its output needs.
type verb struct{ plain, doing, did string }

func workCommand(command *cobra.Command, action verb, prepare func(*client, *selection, []string) error) *cobra.Command {
	var chosen selection
	chosen.addFlags(command)
	return onQueue(command, func(broker *client, out *printer, arguments []string) error {
		if prepare != nil {
			if err := prepare(broker, &chosen, arguments); err != nil {
				return err
			}
		}
		if chosen.Preview {
			action.doing, action.did = "Counting", "Would "+action.plain
		}
		done, err := broker.work(command, action.doing, queueRoute(arguments[0], "/"+action.plain), chosen)
		if err != nil {
			return err
		}
		return printWork(out, done, action.did, arguments[0])
	})
}

func purgeCommand() *cobra.Command {
	command := &cobra.Command{Use: "purge QUEUE", Short: "Remove the messages that no consumer holds"}
	addYesFlag(command)
	return workCommand(command, verb{"purge", "Purging", "Purged"}, func(broker *client, chosen *selection, arguments []string) error {
		if chosen.Preview {
			return nil
		}
		return confirm(command, func() (string, error) {
			preview := *chosen
			preview.Preview, preview.PerSecond = true, 0
			found, err := broker.work(command, "Counting", queueRoute(arguments[0], "/purge"), preview)
			return fmt.Sprintf("Remove %s from %s for good?", counted(found.Matched, "message"), arguments[0]), err
		})
	})
}

func moveCommand() *cobra.Command {
	command := &cobra.Command{Use: "move QUEUE TARGET", Short: "Move messages to another queue"}
	return workCommand(command, verb{"move", "Moving", "Moved"}, func(_ *client, chosen *selection, arguments []string) error {
		chosen.To = arguments[1]
		return nil
	})
}

func replayCommand() *cobra.Command {
	return workCommand(&cobra.Command{
		Use:     "replay QUEUE",
		Short:   "Move dead letters back, each to the queue that it came from",
		Example: "  trivium queue replay DLQ --filter \"_AMQ_ORIG_QUEUE = 'orders'\" --preview",
	}, verb{"replay", "Replaying", "Replayed"}, nil)
}
