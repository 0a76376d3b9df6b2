// Package configfile reads the broker's YAML file. It is a part of the broker
// and not for import.
//
// The library only parses. Decoding is ours, so that every value has a line,
// environment variables are expanded in values alone, and aliases are bounded.
package configfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	maxFileBytes = 2 << 20
	// maxDepth bounds nesting, before the parser recurses into it.
	maxDepth = 32
	// maxKeys bounds one mapping, for which the parser takes quadratic time. No
	// section has a quarter as many settings.
	maxKeys = 256
)

// File is a configuration as a file gave it. Its values have the right types;
// settings.Check, which starting a broker calls, says whether they make sense.
type File struct {
	Config settings.Config

	name string
	// lines has the line of each path that the file sets, as in acceptors[0].url.
	lines map[string]int
}

// Read reads a file, and makes the paths in it relative to that file.
func Read(name string) (*File, error) {
	source, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer source.Close()
	content, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	return parse(name, content, os.LookupEnv)
}

// Locate adds the file and the line to an error about one of its settings.
func (file *File) Locate(err error) error {
	failure, ok := errors.AsType[*settings.Error](err)
	if !ok {
		return err
	}
	// A setting that is missing has the line of the entry that lacks it.
	for path := failure.Path; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, ok := file.lines[path]; ok {
			return file.errorAt(line, "%w", err)
		}
	}
	return err
}

func (file *File) errorAt(line int, format string, arguments ...any) error {
	return fmt.Errorf("%s:%d: %w", file.name, line, fmt.Errorf(format, arguments...))
}

func parse(name string, content []byte, environment func(string) (string, bool)) (*File, error) {
	file := &File{name: name, lines: map[string]int{}}
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	switch {
	case len(content) > maxFileBytes:
		return nil, fmt.Errorf("%s: the file is larger than 2 MiB; wildcard address-settings and auto-created queues make it shorter", name)
	case !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0:
		return nil, fmt.Errorf("%s: the file is not UTF-8 text; save it as UTF-8", name)
	case bytes.HasPrefix(bytes.TrimSpace(content), []byte("<")):
		return nil, fmt.Errorf("%s: the file is XML; write the settings as YAML, under the same names", name)
	}
	// The lexer counts some CRLF line ends twice.
	root, err := file.syntax(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)))
	if err != nil || root == nil {
		return file, err
	}
	if err := newDecoder(file, root, environment).decode(root, "", reflect.ValueOf(&file.Config).Elem()); err != nil {
		return nil, err
	}
	file.resolve(&file.Config.DataDirectory)
	for index := range file.Config.Acceptors {
		file.resolve(&file.Config.Acceptors[index].CertificateFile)
		file.resolve(&file.Config.Acceptors[index].KeyFile)
	}
	return file, nil
}

func (file *File) resolve(path *string) {
	if *path != "" && !filepath.IsAbs(*path) {
		*path = filepath.Join(filepath.Dir(file.name), *path)
	}
}

// syntax returns the file's one document, or nil if it has none.
func (file *File) syntax(text string) (root ast.Node, err error) {
	tokens := lexer.Tokenize(text)
	if err := cmp.Or(file.checkDepth(tokens), file.checkWidth(tokens)); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0)
	if failure, ok := errors.AsType[yaml.Error](err); ok && failure.GetToken() != nil {
		line := failure.GetToken().Position.Line
		return nil, file.errorAt(line, "this is not valid YAML: %s; %s", failure.GetMessage(), syntaxRemedy(text, line))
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

func syntaxRemedy(text string, number int) string {
	lines := strings.Split(text, "\n")
	line := lines[min(max(number, 1), len(lines))-1]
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
