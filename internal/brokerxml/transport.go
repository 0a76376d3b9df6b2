package brokerxml

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// parameters returns an element whose children are those of a URL's query. Artemis
// parts them with ; or &.
func parameters(e *element, query string) *element {
	parsed := e.with("")
	for _, pair := range strings.FieldsFunc(query, func(mark rune) bool { return mark == ';' || mark == '&' }) {
		name, text, _ := strings.Cut(pair, "=")
		if unescaped, err := url.PathUnescape(text); err == nil {
			text = unescaped
		}
		if name = strings.TrimSpace(name); name != "" {
			parsed.adopt(&element{Place: e.Place, name: name, text: strings.TrimSpace(text)})
		}
	}
	return parsed
}

// transport takes an Artemis URL apart. Its errors leave out the query, which has passwords.
func (r *reader) transport(e *element) (location *element, options *element) {
	base, query, _ := strings.Cut(e.text, "?")
	options = parameters(e, query)
	parsed, err := url.Parse(strings.TrimSpace(base))
	if err == nil && parsed.Scheme == "vm" {
		differs("a vm:// URL is for Java code in the broker's process, and is left out")(r, target{}, e)
		return nil, nil
	}
	if err != nil || parsed.Scheme != "tcp" || parsed.User != nil {
		r.fail(e, "the URL cannot be read; write it as in tcp://127.0.0.1:61616?name=value;name=value")
		return nil, nil
	}
	scheme := "tcp://"
	if r.truth(options.child("sslEnabled"), false) {
		scheme = "tls://"
	}
	host := cmp.Or(options.value("host"), parsed.Hostname(), "localhost")
	return e.with(scheme + net.JoinHostPort(host, cmp.Or(options.value("port"), parsed.Port(), "61616"))), options
}

// applyParameters passes over an unknown parameter, as Artemis does, unless it
// looks like a slip for one that matters.
func (r *reader) applyParameters(known rules, to target, options *element) {
	secure := r.truth(options.child("sslEnabled"), false)
	for _, option := range options.children {
		action, ok := known[option.name]
		switch {
		case !secure && storeRules[option.name] != nil || !secure && serverTLSRules[option.name] != nil || slices.Contains(tuning, option.name):
			idle(r, to, option)
		case ok:
			action(r, to, option)
		default:
			if nearest, edits := known.nearest(option.name); edits <= 2 {
				r.report(option.Errorf("unknown parameter %q in %s; did you mean %q?", schema.Clip(option.name), options.name, nearest))
			} else if option.text == "" {
				// It may be the tail of a password.
				r.fail(options, "a parameter has no value; remove it, or write a ; in a value as %%3B")
			} else {
				idle(r, to, option)
			}
		}
	}
}

var tuning = strings.Fields(`tcpSendBufferSize tcpReceiveBufferSize tcpNoDelay useEpoll useKQueue useIoUring useNio useInvm directDeliver
	backlog batchDelay remotingThreads nioRemotingThreads writeBufferLowWaterMark writeBufferHighWaterMark quietPeriod shutdownTimeout
	amqpCredits amqpLowCredits amqpDuplicateDetection amqpLinkQuiesceTimeout maxFrameSize supportAdvisory suppressInternalManagementObjects
	stompConsumerWindowSize stompConsumerCredits webSocketMaxFramePayloadLength stompMaxFramePayloadLength webSocketEncoderType
	webSocketCompressionSupported receiveMaximum topicAliasMaximum defaultMaximumInFlightPublishMessages connect-timeout-millis`)

var storeRules = table(rules{
	"keyStorePath":       store("keyStoreType", "key-store-path", "certificate-file", "key-file"),
	"trustStorePath":     store("trustStoreType", "trust-store-path", "ca-file"),
	"keyStorePassword":   as("key-store-password"),
	"trustStorePassword": as("trust-store-password"),
	"keyStoreAlias":      as("key-store-alias"),
	"crlPath":            file("crl-path"),
	"keyStoreType trustStoreType keyStoreProvider trustStoreProvider sslAutoReload": elsewhere,
	"sslProvider sslContext useDefaultSslContext forceSSLParameters":                idle,

	"enabledProtocols":            enabledProtocols,
	"enabledCipherSuites":         unless("", refused("other cipher suites would be accepted; remove it if Go's defaults will do")),
	"trustManagerFactoryPlugin":   refused("other certificates would be trusted; name the authorities in trustStorePath, and remove it"),
	"crcOptions ocspResponderURL": refused("revoked certificates would pass; give the revocation lists in crlPath, and remove it"),
})

var serverTLSRules = rules{"needClientAuth": as("need-client-auth"), "wantClientAuth": as("want-client-auth")}

// store sets the path of a key store, or of PEM files in its place.
func store(typeParameter, key string, pemKeys ...string) rule {
	return func(r *reader, to target, e *element) {
		switch kind := strings.ToUpper(e.parent.value(typeParameter)); kind {
		case "", "JKS", "PKCS12":
			file(key)(r, to, e)
		case "PEM":
			file(pemKeys...)(r, to, e)
		default:
			r.fail(e, "a store of type %q cannot be read; convert it to PKCS12, JKS or PEM", schema.Clip(kind))
		}
	}
}

func enabledProtocols(r *reader, to target, e *element) {
	switch {
	case e.text == "TLSv1.3":
		refused("TLS 1.2 would be accepted too; add TLSv1.2 to it if that will do")(r, to, e)
	case !slices.Equal(slices.Sorted(slices.Values(schema.Words(e.text))), []string{"TLSv1.2", "TLSv1.3"}):
		differs("TLS 1.2 and 1.3 are served, and no older version")(r, to, e)
	}
}

var acceptorRules = table(storeRules, serverTLSRules, rules{
	"host port sslEnabled protocols protocol autoStart activemq.usemaskedpassword activemq.passwordcodec": elsewhere,

	"anycastPrefix":        as("anycast-prefix"),
	"multicastPrefix":      as("multicast-prefix"),
	"proxyProtocolEnabled": as("proxy-protocol-enabled"),
	// Artemis has no such parameter, and passes over it.
	"proxyTrustedSources": as("proxy-trusted-sources"),
	"handshake-timeout": func(r *reader, to target, e *element) {
		if e.text == "0" || e.text == "-1" {
			differs("a client has 10 s for its handshake")(r, to, e)
		} else {
			r.set(to, e.name, e.with(strings.TrimSuffix(e.text, "s")+"s"))
		}
	},
	"amqpMinLargeMessageSize stompMinLargeMessageSize": func(r *reader, to target, e *element) {
		if e.text == "-1" {
			differs("a large body always streams to disk")(r, to, e)
		} else if e.text != "102400" {
			r.set(to, "min-large-message-size", e)
		}
	},

	"connectionTtl connectionTtlMin connectionTtlMax heartBeatToConnectionTtlModifier amqpIdleTimeout serverKeepAlive": differs("a silent client is closed by the heart-beat or keep-alive that it asked for, and otherwise kept"),
	"amqpUseModifiedForTransientDeliveryErrors amqpTreatRejectAsUnmodifiedDeliveryFailed":                              unless("false", differs("a send that fails is rejected, and a message that a consumer rejects is dead-lettered")),

	"defaultMqttSessionExpiryInterval": unless("-1", differs("the session of an MQTT 3 client does not expire")),
	"maximumPacketSize":                differs("max-message-size bounds the messages of every protocol"),
	"stompEnableMessageId":             unless("false", differs("no amqMessageId property is added")),

	"allowLinkStealing":  unless("true", refused("a second connection of the same user would take over an MQTT client id; remove it if that will do")),
	"connectionsAllowed": unless("-1", func(r *reader, _ target, e *element) { r.connectionLimits[e.parent] = e }),
	"verifyHost":         unless("false", refused("a client's certificate would not be compared with its host; tie certificates to users in login.config, and remove it")),
	"sniHost":            refused("clients that ask for other hosts would get in; remove it if that will do"),
	"router":             refused("the clients that the router turns away would get in; use permissions, and remove it"),
	"securityDomain":     refused("the users of the main login domain would get in; merge the domains, and remove it"),
	"saslMechanisms": func(r *reader, to target, e *element) {
		if slices.Contains(schema.Words(e.text), "PLAIN") {
			differs("AMQP offers PLAIN, ANONYMOUS and EXTERNAL, as the logins allow")(r, to, e)
		} else if e.text != "EXTERNAL" || !r.truth(e.parent.child("needClientAuth"), false) {
			refused("passwords would be accepted in the clear; add PLAIN to it if that will do")(r, to, e)
		}
	},
})

func acceptor(r *reader, top target, e *element) {
	location, options := r.transport(e)
	if location == nil {
		return
	}
	listed := schema.Words(strings.ToLower(cmp.Or(options.value("protocols"), options.value("protocol"))))
	var served []string
	for _, protocol := range listed {
		switch protocol {
		case "core", "openwire", "hornetq":
		default:
			served = append(served, protocol)
		}
	}
	label := fmt.Sprintf("acceptor %q", e.value("name"))
	switch {
	case !r.truth(options.child("autoStart"), true):
		differs("its port stays closed, and cannot be started later")(r, top, &element{Place: e.Place, name: label})
		return
	case len(listed) > 0 && served == nil:
		differs("its port stays closed, since it has only Core, OpenWire or HornetQ; add AMQP for links between brokers")(r, top, &element{Place: e.Place, name: label})
		return
	case len(served) < len(listed):
		r.note(&element{Place: e.Place, name: label}, "it serves only "+strings.ToUpper(strings.Join(served, ", ")))
	}
	to := r.add(top, "acceptors", e)
	r.set(to, "url", location)
	r.set(to, "protocols", e.with(strings.Join(served, ",")))
	if served == nil || slices.Contains(served, "stomp") {
		r.set(to, "built-in-prefixes", e.with("false"))
		r.set(to, "content-length-decides", e.with("true"))
	}
	r.applyParameters(acceptorRules, to, options)
	if strings.HasPrefix(location.text, "tls:") && options.child("keyStorePath") == nil {
		r.fail(e, "has sslEnabled and no certificate; add keyStorePath and keyStorePassword to its URL")
	}
}

// limitConnections adds up the acceptors' limits, since the broker has one for all its ports.
func (r *reader) limitConnections() {
	for _, e := range slices.SortedFunc(maps.Values(r.connectionLimits), func(a, b *element) int { return a.Line - b.Line }) {
		switch limit, err := strconv.ParseInt(e.text, 10, 32); {
		case err != nil || limit < 1:
			r.fail(e, "%q cannot be used; give 1 or more, or -1 for no limit", schema.Clip(e.text))
		case len(r.connectionLimits) < len(r.Config.Acceptors):
			r.fail(e, "is not supported on only some acceptors, and the port would take any number of connections; give it to all, and they share the sum")
			return
		default:
			if r.Config.MaxConnections += int(limit); len(r.connectionLimits) > 1 {
				r.note(e, "the acceptors share the sum of their limits")
			}
		}
	}
}

var connectorRules = table(storeRules, rules{
	"host port sslEnabled activemq.usemaskedpassword activemq.passwordcodec": elsewhere,

	"verifyHost": unless("true", differs("the other broker's certificate must name its host")),
	"trustAll":   unless("false", differs("the other broker's certificate must be trusted; name its authority in trustStorePath")),
	"sniHost":    differs("the URL's host is the name that is asked for and checked"),

	"httpEnabled httpUpgradeEnabled useServlet socksEnabled": unless("false", refused("the link would bypass the tunnel or proxy; connect directly, and remove it")),
})

func connector(r *reader, top target, e *element) {
	if location, options := r.transport(e); location != nil {
		r.addConnector(top, e.value("name"), location, options)
	}
}

func (r *reader) addConnector(top target, name string, location, options *element) {
	to := r.add(top, "connectors", location)
	r.set(to, "name", location.with(name))
	r.set(to, "url", location)
	r.applyParameters(connectorRules, to, options)
}
