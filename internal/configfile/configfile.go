// Package configfile reads the broker's configuration, from YAML or from an
// Artemis broker.xml, and writes it as YAML. It is a part of the broker and not
// for import.
//
// The YAML library only parses. Decoding is ours, so that every value has a line,
// environment variables are expanded in values alone, and aliases are bounded.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokerxml"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

var startsAsXML = regexp.MustCompile(`^\s*<[^<]`)

// File is a configuration as a file gave it. Its values have the right types;
// settings.Check, which starting a broker calls, says whether they make sense.
type File struct {
	Config settings.Config
	// Warnings are for the log of a broker that starts with the file.
	Warnings []string
	// Differences say where the broker will not do what Artemis does with the file.
	Differences []schema.Difference

	name string
	// places has the place of each path that the file sets, as in acceptors[0].url.
	places map[string]schema.Place
}

// Read reads a file of either format, and resolves the paths in it. The error
// has a line for each fault.
func Read(name string) (*File, error) {
	content, err := schema.ReadFile(name)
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
		if place, ok := file.places[path]; ok {
			return place.Errorf("%w", err)
		}
	}
	return err
}

func (file *File) line(number int) schema.Place { return schema.Place{File: file.name, Line: number} }

func (file *File) errorAt(line int, format string, arguments ...any) error {
	return file.line(line).Errorf(format, arguments...)
}

func parse(name string, content []byte, environment func(string) (string, bool)) (*File, error) {
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	// The name counts too, or an emptied broker.xml would pass for YAML that asks for no security.
	if strings.EqualFold(filepath.Ext(name), ".xml") || startsAsXML.Match(content) {
		result, err := brokerxml.Read(name, content, environment)
		if err != nil {
			return nil, err
		}
		return &File{result.Config, result.Warnings, result.Differences, name, result.Places}, nil
	}
	switch {
	case len(content) > schema.MaxFileBytes:
		return nil, fmt.Errorf("%s: the file is larger than 2 MiB; wildcard address-settings and auto-created queues make it shorter", name)
	case !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0:
		return nil, fmt.Errorf("%s: the file is not UTF-8 text; save it as UTF-8", name)
	}
	file := &File{name: name, places: map[string]schema.Place{}}
	// The lexer counts some CRLF line ends twice.
	root, err := file.syntax(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)))
	if err == nil && root != nil {
		err = newDecoder(file, root, environment).decode(root, "", reflect.ValueOf(&file.Config).Elem())
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}
