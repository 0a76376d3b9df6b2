package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// fleetSize is the number of passwords past which an import is taken for a fleet's, which must be able to log in at once.
const fleetSize = 100

type userImport struct {
	format, rolesFile string
	roles             []string
	update            bool
	cost              hashCost
}

func (place *userPlace) importCommand() *cobra.Command {
	var job userImport
	command := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the users of an Artemis, Mosquitto or CSV file",
		Long: `Add all the users of a file, or none. Hashes are kept, and plain passwords are hashed.

  artemis    artemis-users.properties, with the artemis-roles.properties beside it
  mosquitto  a file from mosquitto_passwd
  csv        name, password, roles and certificate, or as a first line of those words says`,
		Args: named,
		RunE: func(command *cobra.Command, files []string) error {
			path, err := place.path()
			if err != nil {
				return err
			}
			return job.run(command, path, files[0])
		},
	}
	flags := command.Flags()
	flags.StringVar(&job.format, "format", "", "the file's `FORMAT`: artemis, mosquitto or csv (default artemis for *.properties, csv for *.csv, else mosquitto)")
	flags.StringVar(&job.rolesFile, "roles-file", "", "read Artemis's roles from this `FILE`")
	flags.StringSliceVar(&job.roles, "role", nil, "give every imported user this `ROLE` too; may be repeated")
	flags.Var(&job.cost, "cost", fmt.Sprintf("the hashes' cost (default high; low for more than %d plain passwords)", fleetSize))
	flags.BoolVar(&job.update, "update", false, "replace the users who exist already")
	return command
}

func (job *userImport) read(file string) ([]userfile.User, error) {
	format := strings.ToLower(job.format)
	if format == "" {
		format = map[string]string{".properties": "artemis", ".csv": "csv"}[strings.ToLower(filepath.Ext(file))]
	}
	if job.rolesFile != "" && format != "artemis" {
		return nil, usageError("--roles-file is for Artemis's files; pass --format artemis, or leave it out")
	}
	switch format {
	case "artemis":
		beside := filepath.Join(filepath.Dir(file), strings.Replace(filepath.Base(file), "users", "roles", 1))
		if _, err := os.Stat(beside); err == nil && job.rolesFile == "" && beside != filepath.Clean(file) {
			return userfile.ReadArtemis(file, beside)
		}
		return userfile.ReadArtemis(file, job.rolesFile)
	case "csv":
		return userfile.ReadCSV(file)
	case "mosquitto", "":
		return userfile.ReadMosquitto(file)
	}
	return nil, usageError("--format: %q is not known; choose artemis, mosquitto or csv", job.format)
}

func (job *userImport) run(command *cobra.Command, path, file string) error {
	imported, err := job.read(file)
	if err != nil {
		return err
	}
	if len(imported) == 0 {
		return fmt.Errorf("%s has no users", file)
	}
	plain := len(slices.DeleteFunc(slices.Clone(imported), func(user userfile.User) bool { return user.Plain == "" }))
	fleet := job.cost == "" && plain > fleetSize
	if fleet {
		job.cost = lowCost
	}
	names := map[string]bool{}
	for index := range imported {
		if err := command.Context().Err(); err != nil {
			return err
		}
		user := &imported[index]
		if user.Plain != "" {
			user.Password = hashAt(job.cost, user.Plain)
		}
		user.Roles = slices.Compact(slices.Sorted(slices.Values(slices.Concat(user.Roles, job.roles))))
		names[user.Name] = true
	}
	err = userfile.Update(path, func(users []userfile.User) ([]userfile.User, error) {
		replaced := func(user userfile.User) bool { return names[user.Name] }
		if index := slices.IndexFunc(users, replaced); index >= 0 && !job.update {
			return nil, fmt.Errorf("%s has a user %q already, so nothing was imported; pass --update to replace such users", path, users[index].Name)
		}
		return append(slices.DeleteFunc(users, replaced), imported...), nil
	})
	if err != nil {
		return err
	}
	command.PrintErrf("Imported %s into %s.\n", counted(len(imported), "user"), path)
	if fleet {
		command.PrintErrln("So that this many can log in at once, their hashes have the low cost, which suits long random passwords.\nIf people chose them, import again with --update --cost high.")
	}
	return nil
}
