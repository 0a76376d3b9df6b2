package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// userPlace is the flags that lead to the users file.
type userPlace struct{ file, config, data string }

func userCommand() *cobra.Command {
	var place userPlace
	command := &cobra.Command{
		Use:   "user",
		Short: "Add, remove, list and import users",
		Long: `Edit the users file: users.json in the data directory, unless the settings name
another. A running broker follows the changes by itself.`,
	}
	command.PersistentFlags().StringVar(&place.config, "config", "", "find the users file as a broker with this `FILE` would")
	command.PersistentFlags().StringVar(&place.data, "data", "", "the broker's data is in `DIR` (default ./data)")
	command.PersistentFlags().StringVar(&place.file, "users-file", "", "edit this `FILE`")
	command.AddCommand(place.addCommand(), place.removeCommand(), place.listCommand(), place.importCommand())
	return command
}

func (place *userPlace) path() (string, error) {
	if place.file != "" {
		return place.file, nil
	}
	file, err := loadConfig(place.config, place.data)
	if err != nil {
		return "", err
	}
	return settings.UsersFile(&file.Config), nil
}

func userIndex(users []userfile.User, name string) int {
	return slices.IndexFunc(users, func(user userfile.User) bool { return user.Name == name })
}

func (place *userPlace) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove users, which ends their connections",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, names []string) error {
			path, err := place.path()
			if err != nil {
				return err
			}
			err = userfile.Update(path, func(users []userfile.User) ([]userfile.User, error) {
				for _, name := range names {
					if userIndex(users, name) < 0 {
						return nil, withStatus(exitNotFound, fmt.Errorf("%s has no user %q; see `trivium user list`", path, name))
					}
				}
				return slices.DeleteFunc(users, func(user userfile.User) bool { return slices.Contains(names, user.Name) }), nil
			})
			if err == nil {
				command.PrintErrf("Removed %s from %s.\n", strings.Join(names, ", "), path)
			}
			return err
		},
	}
}

type listedUser struct {
	Name         string   `json:"name"`
	Roles        []string `json:"roles"`
	HashScheme   string   `json:"hashScheme"`
	Certificates []string `json:"certificates"`
}

func (place *userPlace) listCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "list",
		Short: "List the users in the users file",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			path, err := place.path()
			if err != nil {
				return err
			}
			if file, err := loadConfig(place.config, ""); err == nil && file.Config.Logins.UsersProperties != "" {
				command.PrintErrf("The users of %s log in too, and are not listed.\n", file.Config.Logins.UsersProperties)
			}
			users, err := userfile.Read(path)
			if errors.Is(err, fs.ErrNotExist) {
				command.PrintErrf("There is no %s yet; `trivium user add` makes it.\n", path)
			} else if err != nil {
				return err
			}
			listed := make([]listedUser, len(users))
			for index, user := range users {
				listed[index] = listedUser{Name: user.Name, Roles: append([]string{}, user.Roles...), Certificates: append([]string{}, user.Certificates...)}
				if hash, err := password.Parse(user.Password); err == nil {
					listed[index].HashScheme = hash.Scheme
				}
			}
			out := newPrinter(command)
			if out.wantsJSON {
				return out.json(listed)
			}
			rows := [][]string{{"NAME", "ROLES", "PASSWORD", "CERTIFICATES"}}
			for _, user := range listed {
				rows = append(rows, []string{user.Name, cmp.Or(strings.Join(user.Roles, ","), "-"), cmp.Or(user.HashScheme, "-"), cmp.Or(strings.Join(user.Certificates, "; "), "-")})
			}
			out.table(rows)
			return nil
		},
	}
	addJSONFlag(command)
	return command
}

// hashCost is the flag --cost.
type hashCost string

const (
	highCost hashCost = "high"
	lowCost  hashCost = "low"
)

func (cost *hashCost) String() string { return string(*cost) }
func (*hashCost) Type() string        { return "high|low" }

func (cost *hashCost) Set(text string) error {
	if *cost = hashCost(strings.ToLower(text)); *cost != highCost && *cost != lowCost {
		return errors.New("choose high or low")
	}
	return nil
}

func hashAt(cost hashCost, plain string) string {
	if cost == lowCost {
		return password.Cheap(plain)
	}
	return password.Strong(plain)
}
