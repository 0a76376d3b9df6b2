package userfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

// Pattern maps every subject that it matches, as SubjectText prints it, to a user.
type Pattern struct {
	Subjects *regexp.Regexp
	User     string
}

// ReadArtemis reads Artemis's "user = password" file, and its "role = users" file unless that path is empty.
func ReadArtemis(usersPath, rolesPath string) ([]User, error) {
	return readArtemis(usersPath, rolesPath, func(user *User, value string) error {
		if trimmed := strings.TrimSpace(value); strings.HasPrefix(trimmed, "ENC(") && strings.HasSuffix(trimmed, ")") {
			user.Password = trimmed
		} else {
			user.Plain = value
		}
		return nil
	})
}

// ReadArtemisCertificates is ReadArtemis for a file of "user = subject" and "user = /pattern/".
func ReadArtemisCertificates(usersPath, rolesPath string) (users []User, patterns []Pattern, err error) {
	users, err = readArtemis(usersPath, rolesPath, func(user *User, value string) error {
		value = strings.TrimSpace(value)
		if len(value) < 2 || value[0] != '/' || value[len(value)-1] != '/' {
			user.Certificates = []string{value}
			return nil
		}
		source := value[1 : len(value)-1]
		// Alone first, since a stray bracket could otherwise escape the anchors.
		subjects, err := regexp.Compile(source)
		if err == nil {
			subjects, err = regexp.Compile(`^(?:` + source + `)$`)
		}
		patterns = append(patterns, Pattern{subjects, user.Name})
		return err
	})
	return users, patterns, err
}

func readArtemis(usersPath, rolesPath string, fill func(user *User, value string) error) ([]User, error) {
	roles := map[string][]string{}
	if rolesPath != "" {
		members, err := readWith(rolesPath, parseProperties)
		if err != nil {
			return nil, err
		}
		for _, role := range members.Keys() {
			list, _ := members.Get(role)
			for name := range strings.SplitSeq(list, ",") {
				if name = strings.TrimSpace(name); !slices.Contains(roles[name], role) {
					roles[name] = append(roles[name], role)
				}
			}
		}
	}
	return readWith(usersPath, func(content []byte) ([]User, error) {
		entries, err := parseProperties(content)
		if err != nil {
			return nil, err
		}
		var users []User
		for _, name := range entries.Keys() {
			user := User{Name: name, Roles: roles[name]}
			value, _ := entries.Get(name)
			if err := fill(&user, value); err != nil {
				return nil, fmt.Errorf("user %q: %w", name, err)
			}
			users = append(users, user)
		}
		return users, check(users)
	})
}

func parseProperties(content []byte) (*properties.Properties, error) {
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	if utf8.Valid(content) {
		loader.Encoding = properties.UTF8
	}
	// The loader needs an end to a last line that has only a key.
	return loader.LoadBytes(append(content, '\n'))
}
