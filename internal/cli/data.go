package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/internal/archive"
)

func dataCommand() *cobra.Command {
	command := &cobra.Command{Use: "data", Short: "Back up, restore, check and repair a broker's data"}
	command.AddCommand(backupCommand(), dataCheckCommand(), salvageCommand(), exportCommand(),
		restoreCommand("restore", "Make a new data directory from a backup"),
		restoreCommand("import", "Make a new data directory from an export"))
	return command
}

func describeTotals(totals archive.Totals) string {
	return fmt.Sprintf("%s (%s) in %s", counted(totals.Messages, "message"), size(totals.Bytes), counted(totals.Queues, "queue"))
}

// writeWhole gives a file its name only once it is complete and safe. The name "-"
// is standard output, and out then moves to standard error.
func writeWhole(command *cobra.Command, out *printer, name string, write func(io.Writer) error) error {
	if name == "-" {
		if out.width > 0 {
			return usageError("this is not for a terminal; name a file, or use a pipe")
		}
		out.output = command.ErrOrStderr()
		return write(command.OutOrStdout())
	}
	if _, err := os.Lstat(name); err == nil {
		return fmt.Errorf("%s exists, and nothing is ever overwritten; choose another name", name)
	}
	file, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.partial")
	if err != nil {
		return err
	}
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return archive.SyncDirectory(filepath.Dir(name))
}

// archiveProgress stops the work too, once the command is interrupted.
func archiveProgress(command *cobra.Command, label string) (archive.Progress, func()) {
	bar := newProgress(command, label, true)
	return func(doneBytes, totalBytes int64) error {
		bar.update(doneBytes, totalBytes)
		return command.Context().Err()
	}, bar.clear
}

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy a running broker's durable data as it is at one moment",
		Example: "  trivium data backup monday.backup\n  trivium data backup - | gzip > monday.backup.gz",
	}
	return remote(command, func(broker *client, out *printer, arguments []string) error {
		var totals archive.Totals
		err := writeWhole(command, out, arguments[0], func(output io.Writer) error {
			body, err := broker.open(http.MethodGet, routeTo("/backup"), nil, "application/octet-stream")
			if err != nil {
				return err
			}
			defer body.Close()
			report, clear := archiveProgress(command, "Backing up")
			defer clear()
			if totals, err = archive.Verify(io.TeeReader(body, output), report); errors.Is(err, archive.ErrDamaged) {
				return fmt.Errorf("%w; the broker's log may say why", err)
			}
			return err
		})
		if err != nil {
			return err
		}
		defer command.PrintErrln("Users are not in the backup. Keep a copy of the broker's users file too: users.json in its data directory, unless users-file names another.")
		return out.result(totals, "Backed up %s.", describeTotals(totals))
	})
}

// readArchive passes a file, or for "-" standard input, to read.
func readArchive(command *cobra.Command, name, label string, read func(io.Reader, archive.Progress) (archive.Totals, error)) (archive.Totals, error) {
	input := command.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return archive.Totals{}, err
		}
		defer file.Close()
		input = file
	}
	stream := untilInterrupted(command.Context(), input)
	defer stream.Close()
	report, clear := archiveProgress(command, label)
	defer clear()
	totals, err := read(stream, report)
	if err != nil {
		// An archive that Ctrl-C has cut short is not damaged.
		err = cmp.Or(command.Context().Err(), err)
	}
	return totals, err
}

// remindOfUsers follows the making of a data directory, on which a broker would let everyone in.
func remindOfUsers(command *cobra.Command, directory string) {
	if _, err := os.Lstat(filepath.Join(directory, "users.json")); err != nil {
		command.PrintErrln(plain("Users are not copied. If the original has a users.json, put it into " + directory + " before the start: a broker with no users lets everyone in."))
	}
}

func restoreCommand(verb, summary string) *cobra.Command {
	return offline(&cobra.Command{Use: verb + " FILE", Short: summary}, func(command *cobra.Command, directory string, arguments []string) error {
		totals, err := readArchive(command, arguments[0], "Restoring", func(input io.Reader, report archive.Progress) (archive.Totals, error) {
			return archive.Restore(input, directory, report)
		})
		if err != nil {
			return fmt.Errorf("nothing was restored from %s: %w", arguments[0], err)
		}
		defer remindOfUsers(command, directory)
		return newPrinter(command).result(totals, "Restored %s to %s, as of %s.", describeTotals(totals), directory, totals.TakenAt.Format(time.RFC3339))
	})
}
