package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// Work that ends within progressDelay gets no bar.
const progressDelay = 300 * time.Millisecond

// progress is a bar on standard error, if that is a terminal.
type progress struct {
	output  io.Writer // nil if there is to be no bar
	label   string
	inBytes bool
	began   time.Time
	bar     *progressbar.ProgressBar
}

func newProgress(command *cobra.Command, label string, inBytes bool) *progress {
	shown := &progress{label: label, inBytes: inBytes, began: time.Now()}
	if isTerminal(command.ErrOrStderr()) {
		shown.output = command.ErrOrStderr()
	}
	return shown
}

func (p *progress) update(done, total int64) {
	if p.output == nil || total <= 0 || p.bar == nil && time.Since(p.began) < progressDelay {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.output), progressbar.OptionSetDescription(p.label), progressbar.OptionSetWidth(20),
			progressbar.OptionShowBytes(p.inBytes), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	// A bar that cannot be drawn is no reason to stop the work.
	_ = p.bar.Set64(min(done, p.bar.GetMax64()-1))
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// interruptible waits for a call that no context can stop, such as a read of the keyboard.
func interruptible[Value any](ctx context.Context, call func() (Value, error)) (none Value, err error) {
	var value Value
	finished := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		finished <- err
	}()
	select {
	case err := <-finished:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// confirm asks a person, and lets a script go ahead.
func confirm(command *cobra.Command, question func() (string, error)) error {
	if yes, _ := command.Flags().GetBool("yes"); yes || !isTerminal(command.InOrStdin()) {
		return nil
	}
	text, err := question()
	if err != nil || text == "" {
		return err
	}
	fmt.Fprint(command.ErrOrStderr(), plain(text), " [y/N] ")
	answer, _ := interruptible(command.Context(), func() (string, error) { return bufio.NewReader(command.InOrStdin()).ReadString('\n') })
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

func addYesFlag(command *cobra.Command) {
	command.Flags().BoolP("yes", "y", false, "do not ask first on a terminal")
}

// readPassword asks on the terminal that the command's input must be.
func readPassword(command *cobra.Command, prompt string) (string, error) {
	if !isTerminal(command.InOrStdin()) {
		return "", usageError("there is no terminal to ask for a password on")
	}
	descriptor := int(command.InOrStdin().(*os.File).Fd())
	before, err := term.GetState(descriptor)
	if err != nil {
		return "", err
	}
	fmt.Fprint(command.ErrOrStderr(), plain(prompt))
	password, err := interruptible(command.Context(), func() ([]byte, error) { return term.ReadPassword(descriptor) })
	fmt.Fprintln(command.ErrOrStderr())
	// An interrupted read would leave the echo off.
	return string(password), errors.Join(err, term.Restore(descriptor, before))
}
