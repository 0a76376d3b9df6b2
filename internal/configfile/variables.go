package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// maxValueBytes bounds one value, once its variables are expanded.
const maxValueBytes = 1 << 20

var errUnset = errors.New("is not set")

// expand replaces ${NAME} and ${NAME:default}. What a variable holds is not
// expanded again, and $${ stands for ${.
func expand(text string, environment func(string) (string, bool)) (string, error) {
	var result strings.Builder
	for result.Len() <= maxValueBytes {
		before, after, found := strings.Cut(text, "${")
		result.WriteString(before)
		if !found {
			return result.String(), nil
		}
		if strings.HasSuffix(before, "$") {
			result.WriteByte('{')
			text = after
			continue
		}
		reference, rest, closed := strings.Cut(after, "}")
		name, fallback, hasFallback := strings.Cut(reference, ":")
		if !closed || name == "" || strings.Contains(reference, "${") {
			return "", errors.New("a variable is malformed; write ${NAME} or ${NAME:default}, not nested, or $${ for the characters ${")
		}
		// The shell's form would silently give a default that starts with a dash.
		if len(fallback) > 1 && fallback[0] == '-' && fallback != "-1" {
			return "", fmt.Errorf("%q has the shell's :- before its default; write ${NAME:default}", schema.Clip(reference))
		}
		value, ok := environment(name)
		if !ok && !hasFallback {
			return "", fmt.Errorf("the environment variable %q %w; set it, or give a default as in ${NAME:default}", schema.Clip(name), errUnset)
		}
		result.WriteString(cmp.Or(value, fallback))
		text = rest
	}
	return "", errors.New("is longer than 1 MiB; shorten it")
}
