// Package cli is the trivium command. It is a part of the broker and not for import.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/internal/assembly"
)

// The exit statuses, which docs/commands.md lists.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitRefused     = 4
	exitNotFound    = 5
	exitFindings    = 6
	exitInterrupted = 130
)

type statusError struct {
	status int
	error
}

func (e statusError) Unwrap() error { return e.error }

func withStatus(status int, err error) error { return statusError{status, err} }

func usageError(format string, arguments ...any) error {
	return withStatus(exitUsage, fmt.Errorf(format, arguments...))
}

// Main runs one command line and returns the exit status.
func Main(arguments []string, output, diagnostics io.Writer) int {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restore()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, restore)
	return execute(ctx, arguments, os.Stdin, output, diagnostics)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "trivium",
		Short:         "A message broker for AMQP 1.0, MQTT and STOMP",
		Version:       fmt.Sprintf("%s (%s, %s/%s)", assembly.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().Bool("version", false, "print the version")
	root.AddCommand(runCommand(), whyCommand(), queueCommand(), sendCommand(), receiveCommand(), checkCommand())
	root.AddCommand(clusterCommand(), dataCommand(), configCommand(), userCommand(), versionCommand(), perfCommand())
	return root
}

func execute(ctx context.Context, arguments []string, input io.Reader, output, diagnostics io.Writer) int {
	root, began := rootCommand(), false
	// What fails before a command begins is a mistake in the command line.
	eachCommand(root, func(command *cobra.Command) {
		if run := command.RunE; run != nil {
			command.RunE = func(command *cobra.Command, arguments []string) error {
				began = true
				return run(command, arguments)
			}
		} else if command != root && !command.Runnable() {
			// Otherwise a misspelt subcommand would print the help and succeed.
			command.Args, command.RunE = cobra.NoArgs, func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	})
	root.SetArgs(arguments)
	root.SetIn(input)
	results := &checkedOutput{writer: output}
	root.SetOut(results)
	root.SetErr(diagnostics)
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil && (results.failed == nil || command.Name() == "run"):
		return 0
	case err == nil:
		err = fmt.Errorf("the command was carried out, but its output is lost: %w", results.failed)
	case !began:
		err = usageError("%s; see %s --help", strings.Join(strings.Fields(err.Error()), " "), command.CommandPath())
	case ctx.Err() != nil && errors.Is(err, context.Cause(ctx)), errors.Is(err, context.Canceled):
		err = withStatus(exitInterrupted, errors.New("interrupted"))
	}
	fmt.Fprintln(diagnostics, "trivium:", plainLines(err.Error()))
	if known, ok := errors.AsType[statusError](err); ok {
		return known.status
	}
	return exitFailure
}

func eachCommand(command *cobra.Command, visit func(*cobra.Command)) {
	visit(command)
	for _, child := range command.Commands() {
		eachCommand(child, visit)
	}
}

// named checks that a command has the arguments that its Use names.
func named(command *cobra.Command, arguments []string) error {
	wanted := strings.Fields(command.Use)[1:]
	switch {
	case len(arguments) > len(wanted):
		return fmt.Errorf("%q is one argument too many", arguments[len(wanted)])
	case len(arguments) < len(wanted) && !strings.HasPrefix(wanted[len(arguments)], "["):
		return fmt.Errorf("%s is missing", wanted[len(arguments)])
	case len(arguments) > 0 && arguments[0] == "":
		return fmt.Errorf("%s is empty", strings.Trim(wanted[0], "[]"))
	}
	return nil
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			newPrinter(command).line("trivium version %s", command.Root().Version)
		},
	}
}
