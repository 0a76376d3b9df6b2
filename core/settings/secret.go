package settings

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
)

// Secret is a password or the like. In a file it is the text itself, or {file: PATH}.
type Secret struct {
	Value string `yaml:"-"`
	// File holds the value, and is read each time that it is needed.
	File string `yaml:"file"`
}

// Read returns the value, without the line end or the byte order mark of a file.
func (secret Secret) Read() (string, error) {
	if secret.File == "" {
		return secret.Value, nil
	}
	content, err := os.ReadFile(secret.File)
	if err != nil {
		return "", fmt.Errorf("cannot read a secret: %w", err)
	}
	return strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"), nil
}

// Format keeps the value out of whatever is printed.
func (Secret) Format(state fmt.State, _ rune) { _, _ = state.Write([]byte("(secret)")) }

// LogValue keeps the value out of the log.
func (Secret) LogValue() slog.Value { return slog.StringValue("(secret)") }

// MarshalJSON keeps the value out of a JSON log when it is part of something else.
func (Secret) MarshalJSON() ([]byte, error) { return []byte(`"(secret)"`), nil }
