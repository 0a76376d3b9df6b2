package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/archive"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

// offline makes a command one that works on the data directory of a stopped broker.
func offline(command *cobra.Command, run func(command *cobra.Command, directory string, arguments []string) error) *cobra.Command {
	config := command.Flags().String("config", "", "find the data directory in this configuration `FILE`")
	data := command.Flags().String("data", "", "the data directory `DIR` (default ./data)")
	_ = command.MarkFlagDirname("data")
	addJSONFlag(command)
	command.Args = named
	command.RunE = func(command *cobra.Command, arguments []string) error {
		file, err := loadConfig(*config, *data)
		if err != nil {
			return err
		}
		if file.Config.DatabaseStore != (settings.DatabaseStore{}) {
			return fmt.Errorf("%s keeps the data in PostgreSQL; use pg_dump and pg_restore", *config)
		}
		return run(command, settings.WithDefaults(file.Config).DataDirectory, arguments)
	}
	return command
}

// inspect reads a data directory, and prints what is wrong with it and then the outcome.
func inspect(command *cobra.Command, out *printer, path, label string, read func(archive.Directory) (archive.Findings, error)) (archive.Findings, error) {
	report, clear := archiveProgress(command, label)
	found, err := read(archive.Directory{Path: path, Codecs: []envelope.Codec{amqp.Codec, mqtt.Codec, stomp.Codec}, Progress: report})
	clear()
	switch {
	case err != nil:
		return found, err
	case out.wantsJSON:
		return found, out.json(found)
	case found.Refusal != "":
		out.paragraph(yellow, "Damaged  ", "", "A broker would not start on this directory.")
		out.paragraph("", "         ", faint, found.Refusal)
	}
	for _, loss := range found.Losses {
		out.paragraph(yellow, "Lost     ", "", loss.Text)
		out.paragraph("", "         ", faint, loss.Cause)
	}
	for _, name := range found.Renamed {
		out.paragraph(yellow, "Renamed  ", "", "A queue whose definition is lost is called "+name+" in a copy.")
	}
	return found, nil
}

// conclude ends a copy, whose status tells a script whether anything was left behind.
func conclude(out *printer, found archive.Findings, format string, arguments ...any) error {
	if !out.wantsJSON {
		out.line(format, arguments...)
	}
	if len(found.Losses) > 0 {
		return withStatus(exitFindings, errors.New("the copy lacks what is listed as lost"))
	}
	return nil
}

func dataCheckCommand() *cobra.Command {
	return offline(&cobra.Command{
		Use:   "check [FILE]",
		Short: "Read all of a stopped broker's data, or of a backup or an export, and report damage",
	}, func(command *cobra.Command, directory string, arguments []string) error {
		out := newPrinter(command)
		if len(arguments) == 1 {
			return checkArchive(command, out, arguments[0])
		}
		found, err := inspect(command, out, directory, "Checking", archive.Directory.Check)
		switch {
		case err != nil:
			return err
		case !found.Sound():
			return withStatus(exitFindings, fmt.Errorf("%s is damaged; trivium data salvage copies what can be read: %s", directory, describeTotals(found.Totals)))
		case !out.wantsJSON:
			out.line("%s is sound: %s.", directory, describeTotals(found.Totals))
		}
		return nil
	})
}

func checkArchive(command *cobra.Command, out *printer, name string) error {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return usageError("%s is a directory; write --data %[1]s", name)
	}
	totals, err := readArchive(command, name, "Checking", archive.Verify)
	if errors.Is(err, archive.ErrDamaged) {
		return withStatus(exitFindings, fmt.Errorf("%s: %w", name, err))
	} else if err != nil {
		return err
	}
	return out.result(totals, "%s is whole: %s, as of %s.", name, describeTotals(totals), totals.TakenAt.Format(time.RFC3339))
}

func salvageCommand() *cobra.Command {
	return offline(&cobra.Command{
		Use:   "salvage NEW-DIR",
		Short: "Copy what can be read of damaged data to a new directory, and say what is lost",
	}, func(command *cobra.Command, directory string, arguments []string) error {
		out := newPrinter(command)
		found, err := inspect(command, out, directory, "Salvaging", func(damaged archive.Directory) (archive.Findings, error) {
			return damaged.Salvage(arguments[0])
		})
		if err != nil {
			return err
		}
		defer remindOfUsers(command, arguments[0])
		return conclude(out, found, "Copied %s to %s. %s is unchanged.", describeTotals(found.Totals), arguments[0], directory)
	})
}

func exportCommand() *cobra.Command {
	return offline(&cobra.Command{
		Use:   "export FILE",
		Short: "Write a stopped broker's data as lines of JSON",
	}, func(command *cobra.Command, directory string, arguments []string) error {
		out := newPrinter(command)
		found, err := inspect(command, out, directory, "Exporting", func(stopped archive.Directory) (found archive.Findings, err error) {
			err = writeWhole(command, out, arguments[0], func(output io.Writer) (err error) {
				found, err = stopped.Export(output)
				return err
			})
			return found, err
		})
		if err != nil {
			return err
		}
		return conclude(out, found, "Exported %s.", describeTotals(found.Totals))
	})
}
