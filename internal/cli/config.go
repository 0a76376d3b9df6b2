package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(configCheckCommand(), configConvertCommand())
	return command
}

// onConfigFile lets a command take its file as an argument, or with --config as run does.
func onConfigFile(command *cobra.Command, action func(name string) error) *cobra.Command {
	flag := command.Flags().String("config", "", "the `FILE`, in the place of the argument")
	command.Args = func(command *cobra.Command, arguments []string) error {
		if len(arguments) > 1 || (len(arguments) == 1) == (*flag != "") {
			return fmt.Errorf("name one file, as in %s broker.xml", command.CommandPath())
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

The exit status is 0 if the file is good, with or without warnings, and 1 if not.`,
	}
	asJSON := command.Flags().Bool("json", false, "print the result as JSON")
	return onConfigFile(command, func(name string) error {
		report := configReport{File: name, Errors: []string{}, Warnings: []string{}, Differences: []schema.Difference{}}
		file, err := configfile.Read(name)
		if err == nil {
			report.Warnings = append(report.Warnings, file.Warnings...)
			report.Differences = append(report.Differences, file.Differences...)
			err = file.Locate(checkAsRunWould(file.Config))
		}
		if report.Valid = err == nil; err != nil {
			report.Errors = strings.Split(err.Error(), "\n")
		}
		if *asJSON {
			encoder := json.NewEncoder(command.OutOrStdout())
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			return errors.Join(err, encoder.Encode(report))
		}
		if report.Valid {
			report.print(command.OutOrStdout())
		}
		return err
	})
}

func (report configReport) print(output io.Writer) {
	for _, warning := range report.Warnings {
		fmt.Fprintf(output, "Warning: %s\n\n", warning)
	}
	if len(report.Differences) > 0 {
		fmt.Fprintln(output, "Differences from Artemis:")
		for _, difference := range report.Differences {
			place := ""
			if difference.Line > 0 {
				place = difference.Place.String() + ": "
			}
			fmt.Fprintf(output, "  %s%s: %s\n", place, difference.Subject, difference.Text)
		}
		fmt.Fprintln(output)
	}
	fmt.Fprintf(output, "%s is good.\n", report.File)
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
			command.PrintErrln("Warning:", warning)
		}
		// Not an error, since the files that it names may be on another machine.
		if _, err := settings.Check(file.Config); err != nil {
			command.PrintErrln("Warning:", file.Locate(err))
		}
		if variables != nil {
			command.PrintErrf("The passwords are left out. Set %s, or use --with-secrets.\n", strings.Join(variables, ", "))
		}
		_, err = io.WriteString(command.OutOrStdout(), text)
		return err
	})
}
