package brokerxml_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/internal/brokerxml"
	"github.com/trivium-mq/trivium/internal/configfile"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// files are those of an instance's etc, by name.
type files map[string]string

const (
	open   = "<security-enabled>false</security-enabled>"
	module = "org.apache.activemq.artemis.spi.core.security.jaas."
)

func document(core string) string {
	return `<configuration xmlns="urn:activemq" xmlns:xi="http://www.w3.org/2001/XInclude"><core>` + "\n" + core + "\n</core></configuration>"
}

func environment(name string) (string, bool) {
	value, ok := map[string]string{"TRICKY": "<a>&${TRICKY}", "LARGE": strings.Repeat("x", 1<<20)}[name]
	return value, ok
}

// read gives the content of <core>, which starts on line 2, a folder whose name it then hides as HOME.
func read(t *testing.T, core string, others files) (result *brokerxml.Result, yaml, failure string) {
	home := t.TempDir()
	for name, content := range others {
		name = filepath.Join(home, "etc", name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	result, err := brokerxml.Read(filepath.Join(home, "etc", "broker.xml"), []byte(document(core)), environment)
	if err != nil {
		return nil, "", strings.ReplaceAll(err.Error(), home, "HOME")
	}
	yaml, _ = configfile.Write(result.Config, true)
	return result, strings.Join(strings.Fields(strings.NewReplacer(home, "HOME", `"`, "").Replace(yaml)), " "), ""
}

func acceptor(query string) string {
	return `<acceptors><acceptor name="a">tcp://127.0.0.1:1?` + query + "</acceptor></acceptors>"
}

func setting(content string) string {
	return `<address-settings><address-setting match="#">` + content + "</address-setting></address-settings>"
}

func connection(content string) string {
	return `<broker-connections><amqp-connection name="far" uri="tcp://a:1?sslEnabled=true#tcp://b:2" user="u" password="p">` + content + "</amqp-connection></broker-connections>"
}

func database(url, more string) string {
	return "<store><database-store><jdbc-connection-url>" + url + "</jdbc-connection-url>" + more + "</database-store></store>"
}

func TestElementsBecomeSettings(t *testing.T) {
	const stores = "protocols=AMQP;sslEnabled=true;keyStorePath=k;"
	for _, test := range [][2]string{
		{"", "data-directory: HOME/data/journal/trivium critical-analyzer-policy: LOG address-settings: - match: # default-address-routing-type: MULTICAST logins: allow-anonymous: true"},
		{"<journal-directory>${artemis.URI.instance}j</journal-directory>", "data-directory: HOME/j/trivium"},
		{"<name>${TRICKY}${NONE:x}</name>", "name: <a>&$${TRICKY}x"},
		{"<min-disk-free>1G</min-disk-free><critical-analyzer-check-period>0</critical-analyzer-check-period>", "min-disk-free: 1GiB critical-analyzer-policy"},
		{acceptor("keyStorePath=unused;proxyProtocolEnabled=true"), "- url: tcp://127.0.0.1:1 proxy-protocol-enabled: true built-in-prefixes: false content-length-decides: true"},
		{acceptor(stores + "trustStorePath=t.p12&amp;trustStorePassword=a%3Bb+;needClientAuth=true"), "trust-store-path: HOME/etc/t.p12 trust-store-password: a;b+ need-client-auth: true"},
		{acceptor("sslEnabled=true;keyStorePath=file:///k.pem;keyStoreType=PEM"), "certificate-file: /k.pem key-file: /k.pem"},
		{acceptor(stores + "keyStorePassword=-41e444c3ed07d6dd;activemq.usemaskedpassword=true"), "key-store-password: secret"},
		// Both are what artemis mask printed.
		{"<cluster-password>ENC(-2f26c02b3a47ce2c5b0de6db6ca99c8fb37f77b736e5ea72e09899a45953f357)</cluster-password>", "long enough 123"},
		{"<cluster-password>-2f3240837a5caf99</cluster-password><mask-password>true</mask-password><password-codec>org.apache.activemq.artemis.utils.DefaultSensitiveStringCodec;key=another</password-codec>", "cluster-password: secret"},
		{setting("<auto-create-queues>true</auto-create-queues><auto-create-jms-queues>false</auto-create-jms-queues>"), "auto-create-queues: true"},
		{setting("<default-address-routing-type>ANYCAST</default-address-routing-type><redelivery-delay>1500</redelivery-delay>"), "default-address-routing-type: ANYCAST redelivery-delay: 1.5s"},
		{`<queues><queue name="q"><address>a</address><durable>false</durable></queue></queues><addresses><address name="a"><anycast/></address></addresses>`, "- name: a anycast: [] multicast: - name: q durable: false"},
		{`</core><jms><queue name="q"/><topic name="t"/></jms><core>` + open, "- name: q anycast: - name: q - name: t multicast: []"},
		{`<diverts><divert name="d"><address>a</address><forwarding-address>b, c</forwarding-address></divert></diverts>`, "name: d address: a forwarding-address: b - name: d-2 address: a forwarding-address: c"},
		{`<resource-limit-settings><resource-limit-setting match="ada"><max-sessions>2</max-sessions></resource-limit-setting></resource-limit-settings>`, "match: ada max-connections: 2"},
		{
			`<bridges><bridge name="b"><queue-name>q</queue-name><filter string="a = 1"/><static-connectors><connector-ref>c</connector-ref></static-connectors></bridge></bridges><cluster-password>p</cluster-password>`,
			"queue-name: q filter: a = 1 static-connectors: [c] user: ACTIVEMQ.CLUSTER.ADMIN.USER password: p",
		},
		{connection(`<mirror address-filter="a,!a.b"/>`), "url: tls://b:2 mirrors: - name: far static-connectors: [far-host-1, far-host-2] user: u password: p address-filter: [a, !a.b]"},
		{connection(`<receiver queue-name="q"/>`), "name: far-receiver-q queue-name: q forwarding-address: q inbound: true"},
		{connection(`<sender address-match="a"/>`) + `<addresses><address name="a"><anycast><queue name="q"/></anycast></address></addresses>`, "queue-name: q forwarding-address: a static"},
		{"<ha-policy><shared-store><slave><allow-failback>false</allow-failback></slave></shared-store></ha-policy>", "ha-policy: role: backup allow-failback: false"},
		{"<ha-policy><shared-store><master><check-for-live-server>true</check-for-live-server></master></shared-store></ha-policy>", "role: primary check-for-live-server: true"},
		{database("jdbc:postgresql://db:5432/mq?ssl=true&amp;user=u&amp;password=p%26", "<jdbc-lock-expiration>9000</jdbc-lock-expiration>"), "url: postgres://db:5432/mq?sslmode=verify-full user: u password: p& lock-expiration: 9s"},
		{database("jdbc:postgresql:mq", "<message-table-name>MESSAGES_B</message-table-name>"), "url: postgres://localhost/mq schema: trivium_messages_b"},
		{`<xi:include href="absent.xml"><xi:fallback><name>n</name></xi:fallback></xi:include>`, "name: n "},
	} {
		if _, yaml, failure := read(t, open+test[0], nil); !strings.Contains(yaml, test[1]) {
			t.Errorf("%s\ngives %s%s\nwant  %s", test[0], yaml, failure, test[1])
		}
	}
}

func TestAcceptorsShareTheSumOfTheirConnectionLimits(t *testing.T) {
	for second, want := range map[string]string{
		"connectionsAllowed=5":  "max-connections: 15",
		"protocols=CORE":        "max-connections: 10",
		"connectionsAllowed=-1": "broker.xml:2: connectionsAllowed: is not supported on only some",
		"connectionsAllowed=0":  "give 1 or more",
	} {
		_, yaml, failure := read(t, open+"<acceptors><acceptor>tcp://a:1?connectionsAllowed=10</acceptor><acceptor>tcp://a:2?"+second+"</acceptor></acceptors>", nil)
		if !strings.Contains(yaml+failure, want) {
			t.Errorf("%s gave %s%s", second, yaml, failure)
		}
	}
}

func TestLogins(t *testing.T) {
	result, yaml, failure := read(t, "", files{
		"bootstrap.xml": `<broker><jaas-security domain="people" certificate-domain="devices"/><web><binding uri="http://0.0.0.0:9000"/></web></broker>`,
		"login.config": "\uFEFFunused { Other required; };\r\npeople { " + module + `PropertiesLoginModule REQUIRED baseDir="${artemis.instance}/safe"; };` +
			"devices { " + module + "TextFileCertificateLoginModule required org.apache.activemq.jaas.textfiledn.user=names.properties; };",
	})
	for _, want := range []string{
		"admin: listen: 127.0.0.1:9000",
		"logins: users-properties: HOME/safe/users.properties roles-properties: HOME/safe/roles.properties " +
			"certificate-users-properties: HOME/etc/names.properties certificate-roles-properties: HOME/etc/roles.properties security-settings: - match: #",
	} {
		if !strings.Contains(yaml, want) {
			t.Fatalf("got %s%s\nwant %s", yaml, failure, want)
		}
	}
	if len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "no client may do anything") {
		t.Errorf("the warnings are %q", result.Warnings)
	}
}

func TestWhatHasNoEffectIsListed(t *testing.T) {
	result, _, failure := read(t, open+"<journal-datasync>true</journal-datasync><thread-pool-max-size>5</thread-pool-max-size><federations/>\n"+
		`<grouping-handler name="g"><type>LOCAL</type></grouping-handler>`+acceptor("useEpoll=true;useEpoll=true;somethingNew=1"),
		files{"../data/journal/activemq-data-1.amq": ""})
	if failure != "" || len(result.Warnings) != 2 {
		t.Fatalf("got %+v %s", result, failure)
	}
	if !strings.HasSuffix(result.Warnings[0], ": thread-pool-max-size, grouping-handler, useEpoll, somethingNew") || !strings.Contains(result.Warnings[1], "has Artemis's journal") {
		t.Errorf("the warnings are %q", result.Warnings)
	}
	has := func(subject string, line int) bool {
		return slices.ContainsFunc(result.Differences, func(one schema.Difference) bool { return one.Subject == subject && one.Line == line })
	}
	if !has("grouping-handler", 3) || !has("STOMP", 0) || has("mirrors", 0) || has("journal-datasync", 2) {
		t.Errorf("the differences are %+v", result.Differences)
	}
}

func TestWhatWouldWeakenTheBrokerIsRefused(t *testing.T) {
	for _, core := range []string{
		"<remoting-incoming-interceptors><class-name>A</class-name></remoting-incoming-interceptors>",
		`<broker-plugins><broker-plugin class-name="A"/></broker-plugins>`,
		`<connection-routers><connection-router name="r"/></connection-routers>`,
		`<federations><federation name="f"/></federations>`,
		"<journal-retention-directory>history</journal-retention-directory>",
		"<reject-empty-validated-user>true</reject-empty-validated-user>",
		"<management-address>manage</management-address>",
		"<wildcard-addresses><delimiter>/</delimiter></wildcard-addresses>",
		"<ha-policy><live-only><scale-down/></live-only></ha-policy>",
		`<cluster-connections><cluster-connection name="c"><discovery-group-ref/></cluster-connection></cluster-connections>`,
		`<diverts><divert name="d"><transformer-class-name>A</transformer-class-name></divert></diverts>`,
		`<addresses><address name="a"><anycast><queue name="q" non-destructive="true"/></anycast></address></addresses>`,
		setting("<send-to-dla-on-no-route>true</send-to-dla-on-no-route>"),
		setting("<no-expiry>true</no-expiry>"),
		acceptor("sslEnabled=true;keyStorePath=k;enabledProtocols=TLSv1.3"),
		acceptor("sslEnabled=true;keyStorePath=k;enabledCipherSuites=TLS_AES_256_GCM_SHA384"),
		acceptor("saslMechanisms=SCRAM-SHA-256"),
		acceptor("securityDomain=other"),
		connection(`<mirror sync="true"/>`),
		database("jdbc:postgresql:mq?sslfactory=A", ""),
	} {
		if _, _, failure := read(t, open+core, nil); !regexp.MustCompile(`^HOME/etc/broker.xml:2: [\w-]+: is not supported, and .*; .*$`).MatchString(failure) {
			t.Errorf("%s: %q", core, failure)
		}
	}
}

func TestErrorsGiveFileLineAndRemedy(t *testing.T) {
	login := func(modules string) files { return files{"login.config": "activemq {\n" + modules + "\n};"} }
	doubling := files{"3.xml": document(`<xi:include href="large" parse="text"/>`), "large": strings.Repeat("x", 1<<20)}
	for level := range 3 {
		doubling[fmt.Sprint(level, ".xml")] = document(strings.Repeat(fmt.Sprintf(`<xi:include href="%d.xml"/>`, level+1), 9))
	}
	for _, test := range []struct {
		core   string
		others files
		want   string
	}{
		{open + "\r\n\r\n<global-max-sise>1M</global-max-sise>", nil, `broker.xml:4: unknown name "global-max-sise" in core; did you mean "global-max-size"?`},
		{open + "\n<global-max-size>ten</global-max-size>", nil, `broker.xml:3: global-max-size: "ten" is not a size; write`},
		{open + "<name><b/></name>", nil, "takes only a value"},
		{open + acceptor("sslEnabld=true"), nil, `unknown parameter "sslEnabld" in acceptor; did you mean "sslEnabled"?`},
		{open + acceptor("protocols=CORE"), nil, "none serves AMQP, MQTT or STOMP"},
		{open + acceptor("keyStorePassword=a&hunter2;"), nil, "write it as &amp;"},
		{open + acceptor("keyStorePassword=a;hunter2"), nil, "write a ; in a value as %3B"},
		{open + `<acceptors><acceptor>tcp://[?keyStorePassword=hunter2</acceptor></acceptors>`, nil, "the URL cannot be read"},
		{open + database("jdbc:derby:x;password=hunter2", ""), nil, "is not a PostgreSQL URL"},
		{open + "<cluster-password>ENC(hunter2)</cluster-password>", nil, "cannot be unmasked"},
		{open + "<cluster-password>ENC(1)</cluster-password><password-codec>Mine</password-codec>", nil, "a Java class of your own"},
		{open + "<ha-policy><replication><master/></replication></ha-policy>", nil, "on a shared directory or on PostgreSQL"},
		{open + `<address-settings><address-setting match="a*"/></address-settings>`, nil, "a wildcard inside a word"},
		{open + "<create-journal-dir>false</create-journal-dir>", nil, "mount or create the directory"},
		{open + connection(`<sender address-match="a.#"/>`), nil, "must name one queue"},
		{open, files{"broker.properties": "# one\nsecurityEnabled=true"}, "broker.properties:2: "},
		{open, files{"artemis.profile": `JAVA_ARGS="-Dbrokerconfig.securityEnabled=true"`}, "artemis.profile:1: "},
		{"<name>${UNSET}</name>", nil, `broker.xml:2: the variable "UNSET" is not set`},
		{"<name>" + strings.Repeat("${LARGE}", 9) + "</name>", nil, "more than 8 MiB"},
		{"<name>\n</nome>", nil, "broker.xml:3: this is not valid XML"},
		{`<!DOCTYPE a [<!ENTITY b "c">]>`, nil, "a DOCTYPE and its entities are not read"},
		{strings.Repeat("<a>", 100), nil, "deeper than 32"},
		{`<xi:include href="a.xml"/>`, files{"a.xml": document(`<xi:include href="broker.xml"/>`)}, "a.xml:2: \"HOME/etc/broker.xml\" includes itself"},
		{`<xi:include href="0.xml"/>`, doubling, "more than 8 MiB"},
		{`<xi:include href="a.xml"/>`, nil, "no such file or directory; correct href"},
		{`<xi:include href="http://example.invalid/a.xml"/>`, nil, "only a whole local file"},
		{"", nil, "put Artemis's login.config there"},
		{"", login(module + "LDAPLoginModule required;"), "login.config:2: " + module + "LDAPLoginModule: is not supported"},
		{"", login(module + "PropertiesLoginModule required;" + module + "GuestLoginModule sufficient;"), "together with another module"},
		{"", login(module + "GuestLoginModule required a;"), "login.config:2: this is not a login configuration"},
		{"", login(""), `no login module in a domain "activemq"`},
		{"", files{"bootstrap.xml": "<broker><security-manager/></broker>"}, "bootstrap.xml:1: security-manager: is not supported"},
		{"<cluster-connections/><cluster-password>CHANGE ME!!</cluster-password>", login(module + "GuestLoginModule required;"), "published default"},
		{
			`<security-settings><security-setting match="#"><permission type="sned" roles="a"/></security-setting></security-settings>`,
			login(module + "GuestLoginModule required;"), `did you mean "send"?`,
		},
	} {
		_, _, failure := read(t, test.core, test.others)
		if !strings.Contains(failure, test.want) || !strings.HasPrefix(failure, "HOME/etc/") || strings.Contains(failure, "\n") || strings.Contains(failure, "hunter2") {
			t.Errorf("%.100s\ngives %s\nwant  %s", test.core, failure, test.want)
		}
	}
}

func TestEveryFaultIsListedUpToALimit(t *testing.T) {
	for faults, lines := range map[int]int{2: 2, 100: 21} {
		if _, _, failure := read(t, open+strings.Repeat("<nome/>", faults), nil); strings.Count(failure, "\n")+1 != lines {
			t.Errorf("%d faults give %s", faults, failure)
		}
	}
}

func FuzzRead(f *testing.F) {
	sample, err := os.ReadFile("../configfile/testdata/instance/etc/broker.xml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(regexp.MustCompile(`<xi:.*|\$\{site\}`).ReplaceAllString(string(sample), ""))
	f.Add(document(open + connection(`<mirror/><receiver queue-name="q"/>`) + database("jdbc:postgresql:a?ssl=true", "")))
	name := filepath.Join(f.TempDir(), "broker.xml")
	f.Fuzz(func(t *testing.T, text string) {
		// Without the namespace nothing is included, so the fuzzer opens no file of its choosing.
		text = strings.NewReplacer("XInclude", "", "&#", "").Replace(text)
		if _, err := brokerxml.Read(name, []byte(text), environment); err != nil && !strings.HasPrefix(err.Error(), name+":") {
			t.Fatalf("the error does not name the file: %q", err)
		}
	})
}
