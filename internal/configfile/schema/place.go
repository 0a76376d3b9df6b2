package schema

import (
	"fmt"
	"io"
	"os"
)

// MaxFileBytes bounds each file of a configuration.
const MaxFileBytes = 2 << 20

// ReadFile reads at most one byte past MaxFileBytes.
func ReadFile(name string) ([]byte, error) {
	source, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return io.ReadAll(io.LimitReader(source, MaxFileBytes+1))
}

// Place is where something is written.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (place Place) String() string { return fmt.Sprintf("%s:%d", place.File, place.Line) }

// Errorf returns an error that starts with the place.
func (place Place) Errorf(format string, arguments ...any) error {
	return fmt.Errorf("%s: %w", place, fmt.Errorf(format, arguments...))
}

// Difference is one way in which the broker does not do what Artemis does with
// the same file. One that no line causes has no place.
type Difference struct {
	Place
	Subject string `json:"subject"`
	Text    string `json:"text"`
}
