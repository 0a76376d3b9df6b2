// Package cli is the trivium command. It is a part of the broker and not for import.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/perf"
)

// Main runs one command line and returns the exit status.
func Main(arguments []string, output, diagnostics io.Writer) int {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer restore()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, restore)

	root := &cobra.Command{
		Use:           "trivium",
		Short:         "A message broker for AMQP 1.0, MQTT and STOMP",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})
	root.AddCommand(runCommand(), versionCommand(), perf.Command())
	root.SetArgs(arguments)
	root.SetOut(output)
	root.SetErr(diagnostics)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(diagnostics, "trivium:", err)
		return 1
	}
	return 0
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			command.Printf("trivium %s (%s, %s/%s)\n", assembly.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
