package brokerxml

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// instance is the folder that `artemis create` made.
type instance struct {
	// home is what relative paths start from, and etc has broker.xml.
	home, etc string
	// properties are Java's system properties.
	properties  map[string]string
	environment func(string) (string, bool)
}

var (
	propertyFlag = regexp.MustCompile(`[\s"']-D([\w.-]+)=([^\s"']*)`)
	variable     = regexp.MustCompile(`\$\{([^}:]*)(:[^}]*)?\}`)
)

func (r *reader) findInstance(name string, environment func(string) (string, bool)) (err error) {
	if r.etc, err = filepath.Abs(filepath.Dir(name)); err != nil {
		return err
	}
	if r.home = r.etc; filepath.Base(r.etc) == "etc" {
		r.home = filepath.Dir(r.etc)
	}
	if home, _ := environment("ARTEMIS_INSTANCE"); home != "" {
		r.home = resolve(home, r.home)
	}
	r.environment = environment
	r.properties = map[string]string{"artemis.instance": r.home, "artemis.instance.etc": r.etc, "artemis.URI.instance": (&url.URL{Scheme: "file", Path: r.home + "/"}).String()}
	for _, line := range r.lines("artemis.profile") {
		for _, flag := range propertyFlag.FindAllStringSubmatch(line.text, -1) {
			if strings.HasPrefix(flag[1], "brokerconfig.") || flag[1] == "broker.properties" {
				overridesRefused(r, target{}, line)
			}
			r.properties[flag[1]] = os.Expand(flag[2], r.shellVariable)
		}
	}
	return nil
}

func (r *reader) shellVariable(name string) string {
	value, _ := r.environment(name)
	return cmp.Or(map[string]string{"ARTEMIS_INSTANCE": r.home, "ARTEMIS_INSTANCE_ETC": r.etc}[name], value)
}

var overridesRefused = refused("Artemis lays broker properties over broker.xml, its security settings included; write them into broker.xml, and remove them here")

// optional returns the content of a file beside broker.xml, or nil if there is none.
func (r *reader) optional(name string) []byte {
	content, err := schema.ReadFile(filepath.Join(r.etc, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.report(schema.Place{File: filepath.Join(r.etc, name), Line: 1}.Errorf("%w; let the broker's user read it", err))
	}
	return content
}

// lines returns the lines of such a file that are neither empty nor comments.
func (r *reader) lines(name string) (lines []*element) {
	for index, line := range strings.Split(strings.TrimPrefix(string(r.optional(name)), "\uFEFF"), "\n") {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' && line[0] != '!' {
			lines = append(lines, &element{Place: schema.Place{File: filepath.Join(r.etc, name), Line: index + 1}, name: name, text: line})
		}
	}
	return lines
}

// readSurroundings reads the files that Artemis takes together with broker.xml.
func (r *reader) readSurroundings(top target) {
	if overrides := r.lines("broker.properties"); overrides != nil {
		overridesRefused(r, top, overrides[0])
	}
	var bootstrap *element
	if content := r.optional("bootstrap.xml"); content != nil {
		var err error
		if bootstrap, err = r.parse(filepath.Join(r.etc, "bootstrap.xml"), content, nil); err != nil {
			r.report(err)
			return
		}
	}
	// Only the port: two instances on one machine need two, and the network is the operator's choice.
	web := bootstrap.child("web")
	if console, err := url.Parse(cmp.Or(web.child("binding").value("uri"), web.value("bind"))); err == nil && console.Port() != "" {
		r.set(top.field("admin"), "listen", web.with(net.JoinHostPort("127.0.0.1", console.Port())))
	}
	r.readLogins(top, bootstrap)
}

// expand replaces ${name} and ${name:default} by a system property, or else an environment variable.
func (r *reader) expand(text string, place schema.Place) (expanded string, err error) {
	expanded = variable.ReplaceAllStringFunc(text, func(reference string) string {
		name, fallback, hasFallback := strings.Cut(reference[2:len(reference)-1], ":")
		name = strings.TrimSpace(name)
		value, found := r.properties[name]
		if !found {
			value, found = r.environment(name)
		}
		switch r.budget -= len(value); {
		case r.budget < 0:
			err = place.Errorf("the variables and includes come to more than 8 MiB; shorten them")
			return ""
		case !found && !hasFallback:
			err = place.Errorf("the variable %q is not set; set it in the environment or with -D in artemis.profile, or give a default as in ${NAME:default}", schema.Clip(name))
		case !found:
			return strings.TrimSpace(fallback)
		}
		return value
	})
	return expanded, err
}

// resolve makes a path or a file: URL absolute, in the first directory that has it, or else in the first.
func resolve(path string, directories ...string) string {
	if parsed, err := url.Parse(path); err == nil && parsed.Scheme == "file" {
		path = cmp.Or(parsed.Path, parsed.Opaque)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	for _, directory := range directories {
		if _, err := os.Stat(filepath.Join(directory, path)); err == nil {
			return filepath.Join(directory, path)
		}
	}
	return filepath.Join(directories[0], path)
}

// file sets a path. Artemis looks in its working directory and on its class path, which has etc.
func file(keys ...string) rule {
	return func(r *reader, to target, e *element) {
		for _, key := range keys {
			r.set(to, key, e.with(resolve(e.text, r.etc, r.home, filepath.Join(r.home, "bin"))))
		}
	}
}
