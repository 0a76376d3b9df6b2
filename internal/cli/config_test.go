package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const artemisInstance = "../configfile/testdata/instance/etc/broker.xml"

func runConfig(arguments ...string) (output, diagnostics string, status int) {
	var printed, noted strings.Builder
	status = Main(append([]string{"config"}, arguments...), &printed, &noted)
	return printed.String(), noted.String(), status
}

func saveConfig(t *testing.T, name, text string) string {
	name = filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestAFaultGivesOneLineWithFileLineAndRemedy(t *testing.T) {
	xml := func(core string) string {
		return "<configuration><core>\n<security-enabled>false</security-enabled>\n" + core + "\n</core></configuration>"
	}
	for _, test := range []struct{ name, text, remedy string }{
		{"t.yaml", "name: a\n\nglobal-max-sise: 1M", `did you mean "global-max-size"?`},
		{"t.yaml", "name: a\n\nglobal-max-size: 1 parsec", "as in 64MiB"},
		{"t.yaml", "acceptors:\n- url: tls://127.0.0.1:0\n  certificate-file: none.pem\n  key-file: none.pem", "give the path of a PEM file"},
		{"broker.xml", xml("<global-max-sise>1M</global-max-sise>"), `did you mean "global-max-size"?`},
		{"broker.xml", xml("<global-max-size>1 parsec</global-max-size>"), "as in 64MiB"},
		{"broker.xml", xml("<acceptors><acceptor>tcp://127.0.0.1:0?sslEnabled=true;keyStorePath=none.p12</acceptor></acceptors>"), "give the path of a PKCS12 or JKS file"},
		{"broker.xml", xml("<acceptors><acceptor>tcp://127.0.0.1:0?sslEnabled=true</acceptor></acceptors>"), "add keyStorePath"},
	} {
		name := saveConfig(t, test.name, test.text)
		var output, started strings.Builder
		arguments := []string{"run", "--config", name, "--admin", "off", "--data", t.TempDir()}
		if !strings.Contains(test.text, "acceptors") {
			arguments = append(arguments, "--listen", "tcp://127.0.0.1:0")
		}
		status := Main(arguments, &output, &started)
		if line := started.String(); status != 1 || strings.Count(line, "\n") != 1 || !strings.Contains(line, name+":3: ") || !strings.Contains(line, test.remedy) {
			t.Errorf("run with %s: status %d, %s", test.text, status, line)
		}
		if _, line, status := runConfig("check", name); status != exitFindings || line != started.String() {
			t.Errorf("check of %s: status %d, %s", test.text, status, line)
		}
	}
}

func TestConfigCheckOpensWhatRunWould(t *testing.T) {
	store, _ := filepath.Abs("../keystore/testdata/server.p12")
	for text, want := range map[string]string{
		"acceptors:\n- {url: 'tls://127.0.0.1:0', key-store-password: wrong, key-store-path: '" + store + "'}": "the password is wrong",
		"cluster-user: a\ncluster-password: {file: none}":                                                      "cluster-password",
		"logins:\n  users-properties: none":                                                                    "users-properties",
		"addresses:\n- {name: a, anycast: [{name: a, filter: 'a ='}]}":                                         "addresses[0]",
	} {
		output, _, status := runConfig("check", "--json", "--config", saveConfig(t, "t.yaml", text))
		var report configReport
		if json.Unmarshal([]byte(output), &report) != nil || status != exitFindings || report.Valid || len(report.Errors) != 1 ||
			!strings.Contains(report.Errors[0], "t.yaml:2: ") || !strings.Contains(report.Errors[0], want) {
			t.Errorf("%s: %s (status %d)", text, output, status)
		}
	}
}

func TestConfigCheckListsDifferences(t *testing.T) {
	output, _, status := runConfig("check", artemisInstance)
	for _, want := range []string{"have no effect", "broker.xml:7: journal-datasync: a durable message is always synced", "STOMP: NACK redelivers", "is good"} {
		if status != 0 || !strings.Contains(output, want) {
			t.Fatalf("no %q in %s (status %d)", want, output, status)
		}
	}
}

func TestConvertWarnsOfWhatCheckRefuses(t *testing.T) {
	if _, diagnostics, status := runConfig("convert", saveConfig(t, "t.yaml", "critical-analyzer-policy: LOG.")); status != 0 || !strings.Contains(diagnostics, "t.yaml:1: ") {
		t.Errorf("got %q (status %d)", diagnostics, status)
	}
}

func TestConvertedConfigurationIsGoodElsewhere(t *testing.T) {
	output, diagnostics, status := runConfig("convert", artemisInstance)
	if status != 0 || strings.Contains(output, "changeit") || !strings.Contains(diagnostics, "TRIVIUM_ACCEPTORS1_KEY_STORE_PASSWORD, TRIVIUM_CLUSTER_PASSWORD") {
		t.Fatalf("%s%s (status %d)", output, diagnostics, status)
	}
	t.Setenv("TRIVIUM_ACCEPTORS1_KEY_STORE_PASSWORD", "changeit")
	t.Setenv("TRIVIUM_CLUSTER_PASSWORD", "secret")
	if _, diagnostics, status := runConfig("check", saveConfig(t, "t.yaml", output)); status != 0 {
		t.Error(diagnostics, output)
	}
}
