//go:build interop

package acceptance

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/internal/brokerxml"
	"github.com/trivium-mq/trivium/interop/drivers"
)

// artemisHome is the distribution that the Makefile unpacks.
func artemisHome(t *testing.T) string {
	found, _ := filepath.Glob(filepath.Join(root, "build/apache-artemis-*/bin/artemis"))
	if found == nil {
		t.Fatal("there is no Artemis distribution in build; run make acceptance")
	}
	return absolute(t, filepath.Dir(filepath.Dir(found[len(found)-1])))
}

func TestAnInstanceFromArtemisCreateStarts(t *testing.T) {
	instance := filepath.Join(t.TempDir(), "instance")
	t.Setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
	runProgram(t, filepath.Join(artemisHome(t), "bin/artemis"), "create", instance, "--silent", "--no-autotune",
		"--user", "ada", "--password", "lovelace", "--require-login", "--host", "127.0.0.1")

	// No flag gives all five acceptors free ports, so the ports are the one change to the file.
	name := filepath.Join(instance, "etc/broker.xml")
	generated, err := os.ReadFile(name)
	check(t, err)
	ports := regexp.MustCompile(`(<acceptor name="\w+">tcp://127\.0\.0\.1:)\d+`)
	if rewritten := len(ports.FindAll(generated, -1)); rewritten != strings.Count(string(generated), "<acceptor ") {
		t.Fatalf("only %d acceptors can be given free ports", rewritten)
	}
	check(t, os.WriteFile(name, ports.ReplaceAll(generated, []byte("${1}0")), 0o600))

	started := serve(t, t.TempDir(), builtBinary(t), "--config", name, "--admin", "off")

	jms := startDriver(t, "qpid-jms")
	for _, login := range []drivers.Login{{User: "ada", Password: "babbage"}, {}} {
		login.URL, login.ClientID = started.urls["tcp"], "stranger"
		if _, err := jms.Connect(within(t), login); err == nil {
			t.Errorf("%+v was let in", login)
		}
	}
	connection := started.connect(t, jms, drivers.Login{User: "ada", Password: "lovelace"})
	check(t, connection.Send(within(t), drivers.Destination{Address: "orders", Kind: drivers.Queue}, drivers.Message{Durable: true, Body: []byte("hello")}))
	expect(t, subscribe(t, connection, "orders", drivers.Queue), "hello")

	started.awaitLog(t, "have no effect", "journal-type")
	_, err = os.Stat(filepath.Join(instance, "data/journal/trivium/journal"))
	check(t, err)
}

// schemaNode is any node of an XML schema.
type schemaNode struct {
	XMLName  xml.Name
	Name     string       `xml:"name,attr"`
	Ref      string       `xml:"ref,attr"`
	Type     string       `xml:"type,attr"`
	Abstract bool         `xml:"abstract,attr"`
	Children []schemaNode `xml:",any"`
}

func TestEveryElementOfArtemisSchemaHasARule(t *testing.T) {
	content, err := os.ReadFile(filepath.Join(artemisHome(t), "schema/artemis-configuration.xsd"))
	check(t, err)
	var schema schemaNode
	check(t, xml.Unmarshal(content, &schema))
	named := map[string]schemaNode{}
	for _, node := range schema.Children {
		named[node.XMLName.Local+" "+node.Name] = node
	}
	name, tried := filepath.Join(t.TempDir(), "broker.xml"), 0
	// The reader treats an attribute as it does an element.
	var visit func(node schemaNode, before, after string)
	visit = func(node schemaNode, before, after string) {
		if node.Ref != "" {
			node = named[node.XMLName.Local+" "+node.Ref]
		}
		if kind := node.XMLName.Local; kind == "element" && !node.Abstract || kind == "attribute" {
			before, after = before+"<"+node.Name+">", "</"+node.Name+">"+after
			_, err := brokerxml.Read(name, []byte(before+after), func(string) (string, bool) { return "", false })
			if tried++; err != nil && strings.Contains(err.Error(), "unknown name") {
				t.Errorf("%s: %v", before, err)
			}
		}
		for _, child := range append(named["complexType "+node.Type].Children, node.Children...) {
			visit(child, before, after)
		}
	}
	visit(named["element core"], "<configuration>", "</configuration>")
	if tried < 500 {
		t.Errorf("only %d names were found in the schema", tried)
	}
}
