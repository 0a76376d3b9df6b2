package configfile

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

func environment(name string) (string, bool) {
	value, ok := map[string]string{"TRICKY": "a: [b]\n# ${PORT}", "PORT": "7000", "EMPTY": "", "LARGE": strings.Repeat("x", 1000)}[name]
	return value, ok
}

// load does what trivium run does before it starts anything.
func load(text string) (settings.Config, error) {
	file, err := parse("t.yaml", []byte(text), environment)
	if err != nil {
		return settings.Config{}, err
	}
	config, err := settings.Check(file.Config)
	return config, file.Locate(err)
}

func sample(t testing.TB) string {
	content, err := os.ReadFile("testdata/trivium.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestSampleHoweverItWasSaved(t *testing.T) {
	want := settings.Config{
		Name: "edge-1", DataDirectory: "data", PersistenceEnabled: new(true), GlobalMaxSize: 512 << 20, CriticalAnalyzerTimeout: 90 * time.Second,
		Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:61616"}, {URL: "tcp://127.0.0.1:1883", Protocols: []string{"mqtt"}}},
		Admin:     settings.Admin{Listen: "127.0.0.1:8161"},
		Addresses: []settings.Address{
			{Name: "orders", Anycast: []settings.Queue{{Name: "orders", Filter: "region = 'Zürich'"}}},
			{Name: "news", Multicast: []settings.Queue{}},
		},
		AddressSettings: []settings.AddressSetting{{
			Match: "telemetry.#", MaxSizeBytes: new(settings.Size(64 << 20)), MaxSizeMessages: new(10000),
			AddressFullPolicy: settings.Drop, RedeliveryDelayMultiplier: new(1.5), DeadLetterAddress: new(""),
		}},
	}
	clean := sample(t)
	for name, text := range map[string]string{
		"clean":            clean,
		"Windows":          "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines":      strings.ReplaceAll(clean, "\n", "\n\n"),
		"trailing blanks":  strings.ReplaceAll(clean, "\n", " \t\n"),
		"no last line end": strings.TrimSpace(clean),
		"document marks":   "%YAML 1.2\n---\n" + clean + "...\n",
		"letter case":      strings.NewReplacer("DROP", "drop", "[mqtt]", "MQTT", "true", "Yes", "MiB", " m", "90s", "1M30S").Replace(clean),
	} {
		if got, err := load(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v)", name, got, err)
		}
	}
}

func TestValues(t *testing.T) {
	setting := func(given settings.AddressSetting) settings.Config {
		given.Match = "a"
		return settings.Config{AddressSettings: []settings.AddressSetting{given}}
	}
	const match = "address-settings:\n- match: a\n  "
	for text, want := range map[string]settings.Config{
		"":                                       {},
		"# nothing\n---\n":                       {},
		"global-max-size: 10M":                   {GlobalMaxSize: 10 << 20},
		"global-max-size: 1.5 GB":                {GlobalMaxSize: 3 << 29},
		"global-max-size: 1_000":                 {GlobalMaxSize: 1000},
		"max-message-size: -1":                   {MaxMessageSize: -1},
		"min-disk-free: 0":                       {MinDiskFree: -1},
		"max-queues: 010":                        {MaxQueues: 10},
		"max-queues: ${PORT}":                    {MaxQueues: 7000},
		"max-queues: ${UNSET:-1}":                {MaxQueues: -1},
		"name: 1.10":                             {Name: "1.10"},
		"name: !!str no":                         {Name: "no"},
		"name: ${TRICKY}":                        {Name: "a: [b]\n# ${PORT}"},
		"name: ${EMPTY:a:b}-${PORT:1}":           {Name: "a:b-7000"},
		"name: $${PORT} $5":                      {Name: "${PORT} $5"},
		"name: >\n  two\n  lines\n":              {Name: "two lines"},
		`{"name": "json"}`:                       {Name: "json"},
		"admin: {listen: off}":                   {Admin: settings.Admin{Listen: "off"}},
		"critical-analyzer-timeout: 2500":        {CriticalAnalyzerTimeout: 2500 * time.Millisecond},
		"critical-analyzer-timeout: 1d 2 hours":  {CriticalAnalyzerTimeout: 26 * time.Hour},
		"message-expiry-scan-period: -1":         {MessageExpiryScanPeriod: -time.Millisecond},
		match + "slow-consumer-check-period: 5":  setting(settings.AddressSetting{SlowConsumerCheckPeriod: new(5 * time.Second)}),
		match + "redelivery-delay: 0":            setting(settings.AddressSetting{RedeliveryDelay: new(time.Duration(0))}),
		match + "<<: {match: b, ack-timeout: 1}": setting(settings.AddressSetting{AckTimeout: new(time.Millisecond)}),
		"diverts:\n- &d {name: a, address: &x b, forwarding-address: c}\n- {<<: [*d], name: *x}": {Diverts: []settings.Divert{
			{Name: "a", Address: "b", ForwardingAddress: "c"}, {Name: "b", Address: "b", ForwardingAddress: "c"},
		}},
	} {
		if got, err := load(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v (%v)", text, got, err)
		}
	}
}

func TestErrorsGiveFileLineAndRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"# one\r\n\r\n# three\r\nglobal-max-sise: 1M":     `t.yaml:4: unknown key "global-max-sise"; did you mean "global-max-size"?`,
		"Data_Directry: x":                                `did you mean "data-directory"?`,
		"max-size-bytes: 1M":                              "belongs in an entry of address-settings",
		"address-settings:\n- match: a\n  ring-size: 1":   `t.yaml:3: address-settings[0]: unknown key "ring-size"`,
		"name: a\nglobal-max-size: 10 parsecs":            `t.yaml:2: global-max-size: "10 parsecs" is not a size; write`,
		"global-max-size: 10.000":                         "is not a size",
		"global-max-size: 1,5G":                           "is not a size",
		"global-max-size: 99999999999T":                   "is not a size",
		"global-max-size: 0":                              "cannot be 0",
		"critical-analyzer-timeout: 1m30":                 "is not a duration",
		"critical-analyzer: maybe":                        "write true or false",
		"max-queues: 1.5":                                 "is not a whole number",
		"\ncritical-analyzer-policy: exit":                "t.yaml:2: critical-analyzer-policy: \"exit\" is not known; choose one of LOG, HALT, SHUTDOWN",
		"acceptors:\n- url: tcp://a:1\n- url: tls://a:2":  "t.yaml:3: acceptors[1].certificate-file: is missing",
		"acceptors:\n  url: tcp://a:1":                    `expected a list; start each entry as in "- url: ..."`,
		"acceptors:\n- tcp://a:1":                         `t.yaml:2: acceptors[0]: expected keys and values`,
		"address-settings:\n- match: #\n  ack-timeout: 1": "t.yaml:2: address-settings[0].match: has no value; give one, in quotes",
		"address-settings:\n- match: *.a":                 "quote a value that starts with *",
		"name: a\nname: b":                                "t.yaml:2: this is not valid YAML",
		"admin:\n\tlisten: off":                           "indent with spaces",
		"name: a\n---\nname: b":                           "t.yaml:3: a second document",
		"name: ${UNSET}":                                  `t.yaml:1: name: the environment variable "UNSET" is not set`,
		"name: ${UNSET:-default}":                         "write ${NAME:default}",
		"name: ${UNSET":                                   "malformed",
		"name: ${EMPTY}":                                  "is empty",
		"\xff\xfen\x00":                                   "save it as UTF-8",
		"name: " + strings.Repeat("${LARGE}", 2000):       "longer than 1 MiB",
		"name: " + strings.Repeat("[", 10_000):            "deeper than 32",
		strings.Repeat("- ", 10_000):                      "deeper than 32",
		strings.Repeat("#", schema.MaxFileBytes+1):        "larger than 2 MiB",
		strings.Repeat("a: 1\n", 1000):                    "t.yaml:257: one section has more than 256 keys",
		"name:\u00a0a\nmax-queues: 1":                     "no-break space",
		"```yaml\nname: a\n```":                           "Markdown fence",
		"admin: &a\n  <<: *a":                             "includes itself",
		"addresses:\n- &a {anycast: [{name: &q " + strings.Repeat("q", 16_000) + "}" + strings.Repeat(", {name: *q}", 40) + "]}" + strings.Repeat("\n- *a", 40): "aliases or variables expand to more than",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func TestLongListsAreNotWideSections(t *testing.T) {
	text := "addresses:\n"
	for index := range 2 * maxKeys {
		text += fmt.Sprintf("- name: a%d\n  multicast: []\n", index)
	}
	if got, err := load(text); err != nil || len(got.Addresses) != 2*maxKeys {
		t.Errorf("got %d addresses (%v)", len(got.Addresses), err)
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	directory := t.TempDir()
	name := filepath.Join(directory, "trivium.yaml")
	text := fmt.Sprintf("data-directory: data\nacceptors:\n- {certificate-file: tls/a.pem, key-file: %q}", name)
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := Read(name)
	if err != nil {
		t.Fatal(err)
	}
	if got := file.Config; got.DataDirectory != filepath.Join(directory, "data") ||
		got.Acceptors[0].CertificateFile != filepath.Join(directory, "tls", "a.pem") || got.Acceptors[0].KeyFile != name {
		t.Errorf("got %+v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	f.Add("diverts:\n- &d {name: !!str a, ? filter : \"${A:b}\"}\n- <<: [*d]\n  address: |\n    x\n")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := load(text); err != nil && (!strings.HasPrefix(err.Error(), "t.yaml:") || strings.Contains(err.Error(), "\n")) {
			t.Fatalf("the error is not one line that names the file: %q", err)
		}
	})
}
