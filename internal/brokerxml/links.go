package brokerxml

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/wildcard"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

var retriesForever = unless("-1", differs("a link never gives up"))

var linkRules = rules{
	"name retry-interval retry-interval-multiplier max-retry-interval use-duplicate-detection": same,
	`check-period min-large-message-size confirmation-window-size producer-window-size client-id call-timeout
	call-failover-timeout`: idle,

	"connection-ttl": func(r *reader, to target, e *element) {
		if e.text == "-1" {
			differs("a link gives up a silent broker, and connects again")(r, to, e)
		} else {
			same(r, to, e)
		}
	},
	"initial-connect-attempts reconnect-attempts": retriesForever,
	"discovery-group-ref":                         refused("no other broker would be found, since there is no discovery by UDP or JGroups; list them in static-connectors"),
}

var bridgeRules = table(linkRules, rules{
	"queue-name forwarding-address routing-type user password":                     same,
	"reconnect-attempts-same-node failover-on-server-shutdown pending-ack-timeout": idle,
	"transformer transformer-class-name":                                           transformer,

	"filter":            filter,
	"static-connectors": inside(rules{"connector-ref": as("static-connectors"), "allow-direct-connections-only": idle}),
	"ha":                unless("false", differs("a bridge tries only its static-connectors; list the backup there too")),
	"concurrency":       unless("1", differs("a bridge is one link, which keeps the order")),
})

func bridge(r *reader, to target, e *element) {
	r.apply(bridgeRules, to, e)
	if password := r.core.child("cluster-password"); e.child("user") == nil && password != nil {
		r.set(to, "user", r.clusterUser(password))
		r.set(to, "password", password)
	}
}

func (r *reader) clusterUser(password *element) *element {
	return cmp.Or(r.core.child("cluster-user"), password.with("ACTIVEMQ.CLUSTER.ADMIN.USER"))
}

// clusterLogin never takes the password that Artemis's manual prints.
func clusterLogin(r *reader, top target, e *element) {
	switch {
	case e.text != "CHANGE ME!!":
		r.set(top, "cluster-user", r.clusterUser(e))
		r.set(top, "cluster-password", e)
	case r.core.child("cluster-connections") != nil && r.truth(r.core.child("security-enabled"), true):
		r.fail(e, "is Artemis's published default, and would let anybody in; choose another, the same on every node")
	default:
		differs("Artemis's published default lets nobody in")(r, top, e)
	}
}

var clusterByURI = refused("the broker would stand alone; write the cluster connection with elements")

var clusterConnections = inside(rules{
	"cluster-connection-uri": clusterByURI,
	"cluster-connection": entry("cluster-connections", inside(linkRules, rules{
		"address connector-ref message-load-balancing forward-when-no-consumers max-hops":            same,
		"notification-interval notification-attempts topology-scanner-attempts scale-down-connector": idle,

		"static-connectors": inside(rules{"connector-ref": as("static-connectors"), "allow-direct-connections-only": same}),
		"uri":               clusterByURI,
	})),
})

var mirrorRules = table(rules{
	"address-filter":   same,
	"durable property": idle,
	"queue-creation":   unless("true", differs("the mirror creates the queues that it needs")),
	"sync":             unless("false", refused("a message would be confirmed before the mirror has it; use a shared store, or remove it")),

	"message-acknowledgements queue-removal": unless("true", refused("the mirror would drop what it is meant to keep; use a divert and a bridge, or remove it")),
})

var brokerConnectionRules = table(rules{
	"uri name user password retry-interval auto-start": elsewhere,

	"reconnect-attempts": retriesForever,
	"mirror": entry("mirrors", func(r *reader, to target, e *element) {
		r.dial(to, e.parent, e.parent.value("name"))
		r.apply(mirrorRules, to, e)
	}),
	"sender receiver":        entry("bridges", oneQueueLink),
	"peer federation bridge": refused("messages would not reach the other broker; use a sender or a receiver for each queue, or a cluster connection"),
})

// brokerConnection gives each of its hosts a connector, which its links share.
func brokerConnection(r *reader, top target, e *element) {
	if !r.truth(e.child("auto-start"), true) {
		differs("it has auto-start off, and cannot be started later")(r, top, e)
		return
	}
	for index, uri := range brokerHosts(e) {
		if location, options := r.transport(e.with(uri)); location != nil {
			r.addConnector(top, connectorName(e, index), location, options)
		}
	}
	r.apply(brokerConnectionRules, top, e)
}

// brokerHosts splits tcp://a:1?query#tcp://b:1,tcp://c:1. A host without a query has the first one's.
func brokerHosts(connection *element) []string {
	first, others, _ := strings.Cut(connection.value("uri"), "#")
	_, query, _ := strings.Cut(first, "?")
	hosts := []string{first}
	for _, other := range schema.Words(others) {
		if !strings.Contains(other, "?") {
			other += "?" + query
		}
		hosts = append(hosts, other)
	}
	return hosts
}

func connectorName(connection *element, index int) string {
	return fmt.Sprintf("%s-host-%d", connection.value("name"), index+1)
}

// dial sets what a link takes from its broker connection.
func (r *reader) dial(to target, connection *element, name string) {
	r.set(to, "name", connection.with(name))
	for index := range brokerHosts(connection) {
		r.set(to, "static-connectors", connection.with(connectorName(connection, index)))
	}
	for _, key := range []string{"user", "password", "retry-interval"} {
		if given := connection.child(key); given != nil {
			r.set(to, key, given)
		}
	}
}

// oneQueueLink makes a bridge of a sender or a receiver. As in Artemis, the other
// broker is asked for the address of the queue here.
func oneQueueLink(r *reader, to target, e *element) {
	r.apply(table(rules{"queue-name address-match": elsewhere}), to, e)
	queue, address := r.queueAndAddress(e.value("queue-name"), e.value("address-match"))
	if address == "" || wildcard.IsPattern(address) {
		r.fail(e, "must name one queue; write a %s with queue-name for each", e.name)
		return
	}
	r.dial(to, e.parent, fmt.Sprintf("%s-%s-%s", e.parent.value("name"), e.name, queue))
	if e.name == "receiver" {
		r.set(to, "inbound", e.with("true"))
		if queue != address {
			queue, address = address, address+"::"+queue
		}
	}
	r.set(to, "queue-name", e.with(queue))
	r.set(to, "forwarding-address", e.with(address))
}

// queueAndAddress completes one of the two names from the configured addresses.
// An address with several queues gives nothing.
func (r *reader) queueAndAddress(queue, address string) (string, string) {
	var none element
	for _, configured := range cmp.Or(r.core.child("addresses"), &none).children {
		queues := slices.Concat(cmp.Or(configured.child("anycast"), &none).children, cmp.Or(configured.child("multicast"), &none).children)
		switch {
		case queue != "":
			if slices.ContainsFunc(queues, func(other *element) bool { return other.value("name") == queue }) {
				return queue, configured.value("name")
			}
		case configured.value("name") == address && len(queues) == 1:
			return queues[0].value("name"), address
		case configured.value("name") == address && len(queues) > 1:
			return "", ""
		}
	}
	return cmp.Or(queue, address), cmp.Or(queue, address)
}
