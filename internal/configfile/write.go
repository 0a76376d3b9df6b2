package configfile

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

var (
	// plain is text that YAML reads as itself without quotes, in brackets too.
	plain      = regexp.MustCompile(`^-?[\w/]([\w./:-]*[\w./])?$`)
	notLetters = regexp.MustCompile(`[^A-Z0-9]+`)
)

// Write returns the settings that are set, as YAML that Read takes from any
// directory. Unless withSecrets, each secret becomes a variable, and those are listed.
func Write(config settings.Config, withSecrets bool) (text string, variables []string) {
	w := writer{withSecrets: withSecrets}
	lines := w.section(reflect.ValueOf(config), "")
	return strings.Join(append(lines, ""), "\n"), w.variables
}

type writer struct {
	withSecrets bool
	variables   []string
}

func (w *writer) section(section reflect.Value, path string) (lines []string) {
	for _, key := range schema.Keys(section.Type()) {
		value, _, _ := schema.Field(section, key)
		if value.IsZero() {
			continue
		}
		inner := schema.Join(path, key)
		secret, isSecret := value.Interface().(settings.Secret)
		switch {
		case isSecret:
			lines = append(lines, key+": "+w.secret(secret, inner))
		case value.Kind() == reflect.Struct:
			lines = append(lines, key+":")
			lines = append(lines, indent(w.section(value, inner), "  ", "  ")...)
		case value.Kind() != reflect.Slice:
			lines = append(lines, key+": "+scalar(value, key))
		case value.Len() > 0 && value.Type().Elem().Kind() == reflect.Struct:
			lines = append(lines, key+":")
			for index := range value.Len() {
				lines = append(lines, indent(w.section(value.Index(index), fmt.Sprint(inner, index)), "  - ", "    ")...)
			}
		default:
			words := make([]string, value.Len())
			for index := range words {
				words[index] = scalar(value.Index(index), "")
			}
			lines = append(lines, key+": ["+strings.Join(words, ", ")+"]")
		}
	}
	return lines
}

func indent(lines []string, first, others string) []string {
	if lines == nil {
		return []string{first + "{}"}
	}
	for index := range lines {
		lines[index], first = first+lines[index], others
	}
	return lines
}

func (w *writer) secret(secret settings.Secret, path string) string {
	switch {
	case secret.File != "":
		return "{file: " + scalar(reflect.ValueOf(secret.File), "file") + "}"
	case w.withSecrets:
		return scalar(reflect.ValueOf(secret.Value), "")
	}
	name := "TRIVIUM_" + notLetters.ReplaceAllString(strings.ToUpper(path), "_")
	w.variables = append(w.variables, name)
	return "${" + name + "}"
}

func scalar(value reflect.Value, key string) string {
	text := schema.FormatScalar(value, key)
	if value.Kind() == reflect.String && schema.IsPath(key) {
		if absolute, err := filepath.Abs(text); err == nil {
			text = absolute
		}
	}
	if plain.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	// YAML has all of Go's escapes.
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}
