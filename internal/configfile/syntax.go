package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	// maxDepth bounds nesting, before the parser recurses into it.
	maxDepth = 32
	// maxKeys bounds one mapping, for which the parser takes quadratic time. No
	// section has a quarter as many settings.
	maxKeys = 256
)

var secretLine = regexp.MustCompile(`(?i)password|secret`)

// syntax returns the file's one document, or nil if it has none.
func (file *File) syntax(text string) (root ast.Node, err error) {
	tokens := lexer.Tokenize(text)
	if err := cmp.Or(file.checkDepth(tokens), file.checkWidth(tokens)); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0)
	if failure, ok := errors.AsType[yaml.Error](err); ok && failure.GetToken() != nil {
		line := failure.GetToken().Position.Line
		return nil, file.syntaxError(text, line, failure.GetMessage())
	} else if err != nil {
		return nil, fmt.Errorf("%s: this is not valid YAML: %w", file.name, err)
	}
	for _, document := range parsed.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		if root != nil {
			return nil, file.errorAt(lineOf(document.Body), "a second document starts here; remove the --- before it")
		}
		root = document.Body
	}
	return root, nil
}

func (file *File) syntaxError(text string, number int, message string) error {
	lines := strings.Split(text, "\n")
	line := lines[min(max(number, 1), len(lines))-1]
	// The parser's message may quote the line.
	if secretLine.MatchString(line) {
		return file.errorAt(number, "this is not valid YAML; put the secret in quotes, and %s", syntaxRemedy(line))
	}
	return file.errorAt(number, "this is not valid YAML: %s; %s", message, syntaxRemedy(line))
}

func syntaxRemedy(line string) string {
	switch {
	case strings.Contains(line, "\t"):
		return "indent with spaces, not tabs"
	case strings.Contains(line, "\u00a0"):
		return "replace the no-break space on this line with an ordinary one"
	case strings.HasPrefix(line, "```"):
		return "remove the Markdown fence around the settings"
	case strings.Contains(line, "${"):
		return "inside brackets or braces, put ${...} in quotes"
	}
	return "check the indentation, give each key once, and quote a value that has * # : or brackets"
}

func (file *File) checkDepth(tokens token.Tokens) error {
	brackets, dashes, line := 0, 0, 0
	for _, next := range tokens {
		if next.Position.Line != line {
			dashes, line = 0, next.Position.Line
		}
		switch next.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(brackets-1, 0)
		case token.SequenceEntryType, token.MappingKeyType:
			dashes++
		default:
		}
		if brackets+dashes > maxDepth {
			return file.errorAt(line, "the nesting is deeper than %d levels; look for a bracket that is not closed", maxDepth)
		}
	}
	return nil
}

// checkWidth counts the keys that start lines in one column, until a line starts
// further left.
func (file *File) checkWidth(tokens token.Tokens) error {
	type level struct{ column, lines int }
	var levels []level
	line := 0
	for _, next := range tokens {
		if next.Position.Line == line || next.Type == token.CommentType {
			continue
		}
		line = next.Position.Line
		column := next.Position.Column
		for len(levels) > 0 && levels[len(levels)-1].column > column {
			levels = levels[:len(levels)-1]
		}
		if next.Type != token.MappingKeyType && next.NextType() != token.MappingValueType {
			continue
		}
		if len(levels) == 0 || levels[len(levels)-1].column < column {
			levels = append(levels, level{column: column})
		}
		last := &levels[len(levels)-1]
		if last.lines++; last.lines > maxKeys {
			return file.errorAt(line, "one section has more than %d keys; start each entry of a list with a dash", maxKeys)
		}
	}
	return nil
}

func lineOf(node ast.Node) int {
	if start := node.GetToken(); start != nil && start.Position != nil {
		return start.Position.Line
	}
	return 1
}
