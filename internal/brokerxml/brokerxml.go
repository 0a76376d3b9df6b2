// Package brokerxml reads an Artemis broker.xml, and the files beside it, into the
// broker's settings. It is a part of the broker and not for import.
//
// Elements, attributes, URL parameters and login options all become one kind of
// tree. A table for each section has a rule for every name that Artemis allows
// there, so nothing is passed over without a decision, and any other name is a mistake.
package brokerxml

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// maxErrors keeps the report on a file that is wrong throughout to one screen.
const maxErrors = 20

const defaultJournalDirectory = "data/journal"

// Result is what a broker.xml says.
type Result struct {
	Config settings.Config
	// Places has the origin of each setting, by its path, as in acceptors[0].url.
	Places      map[string]schema.Place
	Warnings    []string
	Differences []schema.Difference
}

type reader struct {
	Result
	instance

	// core is the <core> element, for a rule that depends on another part of it.
	core *element
	// idle has the names of what is without effect, each once.
	idle   []string
	errors []error
	// addresses has the index of each address, which several elements may add to.
	addresses map[string]int
	// connectionLimits has each connectionsAllowed, under the parameters of its acceptor.
	connectionLimits map[*element]*element
	// budget is how many more bytes includes and variables may bring in.
	budget int
}

// Read reads content, which is that of the named file. The error has a line for each fault.
func Read(name string, content []byte, environment func(string) (string, bool)) (*Result, error) {
	r := &reader{
		Result:    Result{Places: map[string]schema.Place{}},
		addresses: map[string]int{}, connectionLimits: map[*element]*element{}, budget: maxTotalBytes,
	}
	if err := r.findInstance(name, environment); err != nil {
		return nil, err
	}
	root, err := r.parse(name, content, nil)
	if err != nil {
		return nil, err
	}
	if r.core = root.child("core"); root.name != "configuration" || r.core == nil {
		return nil, root.Errorf("this is not a broker.xml; name the file that has <core> inside <configuration>")
	}
	top := target{value: reflect.ValueOf(&r.Config).Elem()}
	r.apply(configurationRules, top, root)
	r.limitConnections()
	r.readSurroundings(top)
	r.keepArtemisDefaults(top)
	if r.errors != nil {
		return nil, errors.Join(r.errors...)
	}
	if r.idle != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s: these have no effect: %s", name, strings.Join(r.idle, ", ")))
	}
	r.warnOfArtemisData()
	r.Differences = append(r.Differences, r.standingDifferences()...)
	return &r.Result, nil
}

// keepArtemisDefaults sets what existing clients rely on, where the file is silent.
func (r *reader) keepArtemisDefaults(top target) {
	config := &r.Config
	config.DataDirectory = cmp.Or(config.DataDirectory, r.dataDirectory(defaultJournalDirectory))
	config.CriticalAnalyzerPolicy = cmp.Or(config.CriticalAnalyzerPolicy, settings.AnalyzerLog)
	index := slices.IndexFunc(config.AddressSettings, func(setting settings.AddressSetting) bool { return setting.Match == "#" })
	if index < 0 {
		index, config.AddressSettings = len(config.AddressSettings), append(config.AddressSettings, settings.AddressSetting{Match: "#"})
	}
	all := &config.AddressSettings[index]
	all.DefaultAddressRoutingType = cmp.Or(all.DefaultAddressRoutingType, settings.Multicast)
	if size := r.core.child("id-cache-size"); size != nil && all.IDCacheSize == nil {
		r.set(top.item("address-settings", index), "id-cache-size", size)
	}
	if acceptors := r.core.child("acceptors"); acceptors != nil && config.Acceptors == nil && r.errors == nil {
		r.fail(acceptors, "none serves AMQP, MQTT or STOMP over TCP; add one, as in <acceptor name=\"amqp\">tcp://127.0.0.1:5672</acceptor>")
	}
}

func (r *reader) dataDirectory(journal string) string {
	return filepath.Join(resolve(journal, r.home), "trivium")
}

func (r *reader) warnOfArtemisData() {
	journal := filepath.Dir(r.Config.DataDirectory)
	entries, _ := os.ReadDir(journal)
	if slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".amq" }) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s has Artemis's journal, which is neither read nor changed; move its messages over a bridge, as docs/artemis.md describes", journal))
	}
}
