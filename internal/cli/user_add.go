package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

type userAddition struct {
	roles, certificates []string
	passwordFile        string
	generate, update    bool
	cost                hashCost
}

func (place *userPlace) addCommand() *cobra.Command {
	var addition userAddition
	command := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a user, or change one",
		Long: `Add a user. The password is asked for, or read from a pipe, unless a flag gives
it or the user logs in with a certificate.`,
		Example: `  trivium user add alice --role admin
  trivium user add pump-7 --role devices --generate
  trivium user add pump-8 --role devices --certificate CN=pump-8,O=Acme
  trivium user add alice --update`,
		Args: named,
		RunE: func(command *cobra.Command, names []string) error {
			path, err := place.path()
			if err != nil {
				return err
			}
			return addition.run(command, path, names[0])
		},
	}
	flags := command.Flags()
	flags.StringSliceVar(&addition.roles, "role", nil, "give the user this `ROLE`; may be repeated")
	flags.StringArrayVar(&addition.certificates, "certificate", nil, "log in a client certificate with this `SUBJECT` as the user; may be repeated")
	flags.StringVar(&addition.passwordFile, "password-file", "", "read the password from this `FILE`")
	flags.BoolVar(&addition.generate, "generate", false, "make a random password, and print it")
	flags.Var(&addition.cost, "cost", "the hash's cost: high for a password that a person chose, low for a long random one (default high; low with --generate)")
	flags.BoolVar(&addition.update, "update", false, "change an existing user: what the other flags give, or else the password")
	command.MarkFlagsMutuallyExclusive("password-file", "generate")
	return command
}

func (addition *userAddition) run(command *cobra.Command, path, name string) error {
	var hash string
	apply := func(users []userfile.User) ([]userfile.User, error) {
		index := userIndex(users, name)
		switch {
		case index >= 0 && !addition.update:
			return nil, fmt.Errorf("%s has a user %q already; pass --update to change that user", path, name)
		case index < 0 && addition.update:
			return nil, withStatus(exitNotFound, fmt.Errorf("%s has no user %q; leave out --update to add one", path, name))
		case index < 0:
			index, users = len(users), append(users, userfile.User{Name: name})
		}
		user := &users[index]
		user.Password = cmp.Or(hash, user.Password)
		if command.Flags().Changed("role") {
			user.Roles = addition.roles
		}
		if command.Flags().Changed("certificate") {
			user.Certificates = slices.DeleteFunc(slices.Clone(addition.certificates), func(subject string) bool { return subject == "" && addition.update })
		}
		return users, user.Check()
	}
	// A trial first, so that nobody types a password in vain.
	users, err := userfile.Read(path)
	if err == nil || errors.Is(err, os.ErrNotExist) {
		_, err = apply(users)
	}
	if err != nil {
		return err
	}
	var plain string
	if addition.setsPassword(command) {
		if plain, err = addition.readPassword(command); err != nil {
			return err
		}
		if plain == "" || len(plain) > password.MaxBytes || strings.ContainsAny(plain, "\r\n\x00") {
			return usageError("a password is one line of 1 to %d bytes; type or pipe one, or pass --password-file, --generate or --certificate", password.MaxBytes)
		}
		if addition.generate {
			addition.cost = cmp.Or(addition.cost, lowCost)
		}
		hash = hashAt(addition.cost, plain)
	}
	if err := userfile.Update(path, apply); err != nil {
		return err
	}
	command.PrintErrf("Saved %s in %s.\n", name, path)
	if addition.generate {
		_, err = fmt.Fprintln(command.OutOrStdout(), plain)
	}
	return err
}

func (addition *userAddition) setsPassword(command *cobra.Command) bool {
	otherwise := command.Flags().Changed("certificate") || (addition.update && command.Flags().Changed("role"))
	return addition.generate || addition.passwordFile != "" || !otherwise
}

func (addition *userAddition) readPassword(command *cobra.Command) (string, error) {
	if addition.generate {
		return rand.Text(), nil
	}
	if addition.passwordFile != "" {
		return settings.Secret{File: addition.passwordFile}.Read()
	}
	input := command.InOrStdin()
	if !isTerminal(input) {
		content, err := interruptible(command.Context(), func() ([]byte, error) { return io.ReadAll(io.LimitReader(input, 2*password.MaxBytes)) })
		return strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"), err
	}
	first, err := readPassword(command, "Password: ")
	if err != nil {
		return "", err
	}
	second, err := readPassword(command, "Again: ")
	if err == nil && first != second {
		err = errors.New("the two passwords differ")
	}
	return first, err
}
