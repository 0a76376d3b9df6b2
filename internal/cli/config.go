package cli

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

func configCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "config",
		Short: "Check or convert a configuration, in YAML or an Artemis broker.xml",
	}
	command.AddCommand(configCheckCommand(), configConvertCommand())
	return command
}

// onConfigFile lets a command take its file as an argument, or with --config as run does.
func onConfigFile(command *cobra.Command, action func(name string) error) *cobra.Command {
	flag := command.Flags().String("config", "", "the `FILE`, in the place of the argument")
	command.Args = func(command *cobra.Command, arguments []string) error {
		if len(arguments) > 1 || (len(arguments) == 1) == (*flag != "") {
			return errors.New("name one file")
		}
		return nil
	}
	command.RunE = func(_ *cobra.Command, arguments []string) error {
		return action(cmp.Or(*flag, strings.Join(arguments, "")))
	}
	return command
}

// configReport is the output of config check --json.
type configReport struct {
	File        string              `json:"file"`
	Valid       bool                `json:"valid"`
	Errors      []string            `json:"errors"`
	Warnings    []string            `json:"warnings"`
	Differences []schema.Difference `json:"differences"`
}

func configCheckCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check FILE",
		Short: "Say whether the broker would start with a file, and how it would differ from Artemis",
		Long: `Check a file as trivium run would, its certificates, secrets and users too, without
opening a port or the data. For a broker.xml, list every difference from Artemis.

The exit status is 0 if the file is good, with or without warnings, and 6 if not.`,
	}
	addJSONFlag(command)
	return onConfigFile(command, func(name string) error {
		report := configReport{File: name, Errors: []string{}, Warnings: []string{}, Differences: []schema.Difference{}}
		file, err := configfile.Read(name)
		if err == nil {
			report.Warnings = append(report.Warnings, file.Warnings...)
			report.Differences = append(report.Differences, file.Differences...)
			err = file.Locate(checkAsRunWould(file.Config))
		}
		if report.Valid = err == nil; err != nil {
			report.Errors, err = strings.Split(err.Error(), "\n"), withStatus(exitFindings, err)
		}
		if out := newPrinter(command); out.wantsJSON {
			return errors.Join(err, out.json(report))
		} else if report.Valid {
			report.print(out)
		}
		return err
	})
}

func (report configReport) print(out *printer) {
	for _, warning := range report.Warnings {
		out.paragraph(yellow, "Warning: ", "", warning)
		out.line("")
	}
	if len(report.Differences) > 0 {
		out.line("Differences from Artemis:")
		for _, difference := range report.Differences {
			text := difference.Subject + ": " + difference.Text
			if difference.Line > 0 {
				text = difference.String() + ": " + text
			}
			out.paragraph("", "- ", "", text)
		}
		out.line("")
	}
	out.line("%s is good.", report.File)
}

func configConvertCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "convert FILE",
		Short: "Print a broker.xml as YAML",
		Long: `Print the settings of a file as YAML, with absolute paths and with its variables filled in.

Each password becomes an environment variable, unless --with-secrets is given.`,
		Example: "  trivium config convert etc/broker.xml > trivium.yaml",
	}
	withSecrets := command.Flags().Bool("with-secrets", false, "write the passwords, masked ones too, in the clear")
	return onConfigFile(command, func(name string) error {
		file, err := configfile.Read(name)
		if err != nil {
			return err
		}
		text, variables := configfile.Write(file.Config, *withSecrets)
		for _, warning := range file.Warnings {
			command.PrintErrln("Warning:", plain(warning))
		}
		// Not an error, since the files that it names may be on another machine.
		if _, err := settings.Check(file.Config); err != nil {
			command.PrintErrln("Warning:", plain(file.Locate(err).Error()))
		}
		if variables != nil {
			command.PrintErrf("The passwords are left out. Set %s, or use --with-secrets.\n", strings.Join(variables, ", "))
		}
		_, err = io.WriteString(command.OutOrStdout(), text)
		return err
	})
}
