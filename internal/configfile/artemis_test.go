package configfile

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

const instanceFile = "testdata/instance/etc/broker.xml"

const instanceAsYAML = `name: "Zürich-1"
data-directory: HOME/store/journal/trivium
global-max-size: 512MiB
critical-analyzer-timeout: 90s
critical-analyzer-policy: LOG
acceptors:
  - {url: "tcp://127.0.0.1:7000", protocols: [amqp, stomp], anycast-prefix: [jms.queue., queue/], built-in-prefixes: false, content-length-decides: true}
  - {url: "tls://127.0.0.1:8883", protocols: [mqtt], handshake-timeout: 5s, key-store-path: ../keystore/testdata/server.jks, key-store-password: changeit}
connectors:
  - {name: netty-connector, url: "tcp://127.0.0.1:61616"}
  - {name: server1-connector, url: "tcp://127.0.0.1:61617"}
cluster-user: nodes
cluster-password: secret
cluster-connections:
  - {name: my-cluster, address: jms, connector-ref: netty-connector, retry-interval: 500ms, use-duplicate-detection: true,
     forward-when-no-consumers: true, max-hops: 2, allow-direct-connections-only: true, static-connectors: server1-connector}
logins: {users-properties: HOME/etc/users.properties, roles-properties: HOME/etc/roles.properties, allow-anonymous: true, anonymous-roles: guests}
security-settings:
  - {match: "#", send: [amq, "cn=staff,dc=example", guests], createNonDurableQueue: guests}
address-settings:
  - {match: "orders.#", max-size-bytes: 10MiB, address-full-policy: BLOCK, expiry-address: "", auto-create-queues: false,
     slow-consumer-threshold: 0.5, slow-consumer-check-period: 10s}
  - {match: "#", default-address-routing-type: MULTICAST, id-cache-size: 500}
addresses:
  - {name: orders, anycast: [{name: orders.large, max-consumers: 2, filter: "total > 100"}]}
  - {name: news, multicast: []}
`

func TestBothFormatsFillOneModel(t *testing.T) {
	name, _ := filepath.Abs("t.yaml")
	want, err := parse(name, []byte(strings.ReplaceAll(instanceAsYAML, "HOME", "testdata/instance")), environment)
	if err != nil {
		t.Fatal(err)
	}
	clean := readPage(t, instanceFile)
	for saved, text := range map[string]string{
		"clean":   clean,
		"Windows": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"Latin-1": strings.NewReplacer("UTF-8", "ISO-8859-1", "ü", "\xfc").Replace(clean),
		"spaces":  strings.NewReplacer("512Mb", "\n 512 MiB\n", "<max-hops>2", "<max-hops><!-- two --> 2 ", ">true<", ">True<").Replace(clean),
	} {
		file, err := parse(instanceFile, []byte(text), environment)
		if err != nil {
			t.Fatalf("%s: %v", saved, err)
		}
		converted, _ := Write(file.Config, true)
		if !reflect.DeepEqual(file.Config, want.Config) {
			t.Errorf("%s reads as\n%s", saved, converted)
		}
		if again, err := parse("elsewhere/t.yaml", []byte(converted), environment); err != nil || !reflect.DeepEqual(again.Config, file.Config) {
			t.Errorf("%s does not read back (%v):\n%s", saved, err, converted)
		}
		if len(file.Warnings) != 1 || !strings.HasSuffix(file.Warnings[0], `: journal-type, journal-datasync, useEpoll, acceptor "old"`) {
			t.Errorf("%s warns %q", saved, file.Warnings)
		}
	}
}

func TestASettingIsLocatedInTheFileThatIncludesIt(t *testing.T) {
	file, err := parse(instanceFile, []byte(readPage(t, instanceFile)), environment)
	if err != nil {
		t.Fatal(err)
	}
	*file.Config.Addresses[0].Anycast[0].MaxConsumers = -2
	if _, err = settings.Check(file.Config); err == nil || !strings.Contains(file.Locate(err).Error(), "addresses.xml:4: ") {
		t.Errorf("got %v", file.Locate(err))
	}
}

func TestAnEmptyBrokerXMLIsNoConfiguration(t *testing.T) {
	if _, err := parse("broker.xml", nil, environment); err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("got %v", err)
	}
}
