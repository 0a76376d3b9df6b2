// Package userfile reads and writes the users file, and reads the files that
// other brokers keep their users in. It is a part of the broker and not for import.
//
// The users file is JSON with one user on each line:
//
//	{"version": 1, "users": [
//	{"name":"alice","password":"$argon2id$...","roles":["admin"]},
//	{"name":"pump-7","certificates":["CN=pump-7,O=Acme"],"roles":["devices"]}
//	]}
package userfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/internal/login/password"
)

const (
	version = 1
	// MaxNameBytes bounds the name of a user or a role.
	MaxNameBytes = 256
)

// User is one entry of a file.
type User struct {
	Name string `json:"name"`
	// Password is a hash, or empty for a user who has none.
	Password string `json:"password,omitempty"`
	// Certificates are the subjects that log in as this user.
	Certificates []string `json:"certificates,omitempty"`
	Roles        []string `json:"roles,omitempty"`

	// Plain is a password that another broker's file has in clear. It is never written.
	Plain string `json:"-"`
}

// Read returns the users in a users file.
func Read(path string) ([]User, error) { return readWith(path, parse) }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readWith[Result any](path string, parse func([]byte) (Result, error)) (result Result, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return result, err
	}
	if bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff")) {
		return result, fmt.Errorf("%s is in UTF-16; save it as UTF-8", path)
	}
	if result, err = parse([]byte(lineEnds.Replace(strings.TrimPrefix(string(content), "\ufeff")))); err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	return result, nil
}

func parse(content []byte) ([]User, error) {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(content, &head); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(content[:syntax.Offset], []byte("\n")), err)
		}
		return nil, fmt.Errorf("%w; a users file is JSON, as `trivium user add` writes it", err)
	}
	if head.Version != version {
		return nil, fmt.Errorf("its format has version %d, and this release reads version %d", head.Version, version)
	}
	var whole struct {
		Version int    `json:"version"`
		Users   []User `json:"users"`
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&whole); err != nil {
		return nil, err
	}
	return whole.Users, check(whole.Users)
}

func format(users []User) []byte {
	content := fmt.Appendf(nil, `{"version": %d, "users": [`, version)
	for index, user := range users {
		if index > 0 {
			content = append(content, ',')
		}
		line, _ := json.Marshal(user)
		content = append(append(content, '\n'), line...)
	}
	return append(content, "\n]}\n"...)
}

func check(users []User) error {
	names, owners := map[string]bool{}, map[Subject]string{}
	for _, user := range users {
		if err := user.Check(); err != nil {
			return err
		}
		if names[user.Name] {
			return fmt.Errorf("user %q is listed twice", user.Name)
		}
		names[user.Name] = true
		for _, text := range user.Certificates {
			subject, _ := ParseSubject(text)
			if owner, taken := owners[subject]; taken && owner != user.Name {
				return fmt.Errorf("the certificate %q belongs to both %q and %q", text, owner, user.Name)
			}
			owners[subject] = user.Name
		}
	}
	return nil
}

// Check reports what is wrong with one entry.
func (user *User) Check() error {
	for _, name := range slices.Concat([]string{user.Name}, user.Roles) {
		if err := CheckName(name); err != nil {
			return err
		}
	}
	if len(user.Plain) > password.MaxBytes {
		return fmt.Errorf("user %q: the password is longer than %d bytes", user.Name, password.MaxBytes)
	}
	if user.Password != "" {
		if _, err := password.Parse(user.Password); err != nil {
			return fmt.Errorf("user %q: %w", user.Name, err)
		}
	}
	for _, text := range user.Certificates {
		if _, err := ParseSubject(text); err != nil {
			return fmt.Errorf("user %q: %w", user.Name, err)
		}
	}
	return nil
}

// CheckName reports whether a user or a role can have this name.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name {
		return fmt.Errorf("%.40q cannot name a user or a role; give 1 to %d bytes of UTF-8, with no control character and no space at either end", name, MaxNameBytes)
	}
	return nil
}
