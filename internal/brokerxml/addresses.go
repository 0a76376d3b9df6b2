package brokerxml

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

var (
	nonDestructive = unless("false", refused("an ack would remove a message that is meant to stay; use a topic or an MQTT retained message, and remove this"))
	purging        = unless("false", differs("a queue keeps its messages, and takes more, while it has no consumer"))
	pausing        = unless("false", differs("each group waits for its own owner to settle, and the others go on"))
	eagerDispatch  = differs("delivery starts with the first consumer")
)

var queueRules = rules{
	"name durable max-consumers exclusive last-value last-value-key ring-size group-buckets group-rebalance group-first-key": same,

	"filter":                         filter,
	"user":                           idle,
	"non-destructive":                nonDestructive,
	"purge-on-no-consumers":          purging,
	"group-rebalance-pause-dispatch": pausing,
	"consumers-before-dispatch":      unless("0", eagerDispatch),
	"delay-before-dispatch":          unless("-1", eagerDispatch),
	"enabled":                        unless("true", differs("the queue takes messages")),
}

func address(r *reader, top target, e *element) {
	addressParts(r, r.addressNamed(top, e.value("name"), e), e)
}

var addressParts = inside(rules{
	"name": elsewhere,
	"anycast multicast": func(r *reader, to target, e *element) {
		allow(to, e.name)
		r.apply(rules{"queue": entry(e.name, queue)}, to, e)
	},
})

var queue = inside(queueRules)

// allow gives an address a routing type, with or without queues.
func allow(address target, routingType string) {
	if queues := address.field(routingType).value.Addr().Interface().(*[]settings.Queue); *queues == nil {
		*queues = []settings.Queue{}
	}
}

// addressNamed finds or adds an address.
func (r *reader) addressNamed(top target, name string, e *element) target {
	if index, known := r.addresses[name]; known {
		return top.item("addresses", index)
	}
	r.addresses[name] = len(r.Config.Addresses)
	added := r.add(top, "addresses", e)
	r.set(added, "name", &element{Place: e.Place, name: "name", text: name})
	return added
}

var queueWithAddress = entry("multicast", inside(queueRules, rules{"address": elsewhere}))

// looseQueue is a queue as it was written before addresses were.
func looseQueue(r *reader, top target, e *element) {
	queueWithAddress(r, r.addressNamed(top, cmp.Or(e.value("address"), e.value("name")), e), e)
}

var jmsQueue = entry("anycast", inside(rules{"name durable": same, "selector": filter, "entry": idle}))

// jms is the section that Artemis 1 had beside core.
var jms = inside(rules{
	"jmx-domain connection-factory": idle,
	"queue": func(r *reader, top target, e *element) {
		jmsQueue(r, r.addressNamed(top, e.value("name"), e), e)
	},
	"topic": func(r *reader, top target, e *element) {
		allow(r.addressNamed(top, e.value("name"), e), "multicast")
	},
})

var addressSetting = inside(rules{
	"match": match,
	`dead-letter-address expiry-address expiry-delay redelivery-delay redelivery-delay-multiplier max-redelivery-delay
	redelivery-collision-avoidance-factor max-delivery-attempts max-size-bytes max-size-messages address-full-policy
	page-limit-bytes page-full-policy default-last-value-queue default-last-value-key default-exclusive-queue
	default-group-rebalance default-group-buckets default-group-first-key default-max-consumers default-ring-size
	default-address-routing-type redistribution-delay slow-consumer-policy slow-consumer-check-period auto-create-queues
	auto-delete-queues auto-delete-queues-delay auto-create-addresses auto-delete-addresses auto-delete-addresses-delay
	enable-ingress-timestamp id-cache-size`: same,

	"last-value-queue":       older("default-last-value-queue"),
	"auto-create-jms-queues": older("auto-create-queues"),
	"auto-delete-jms-queues": older("auto-delete-queues"),
	"auto-create-jms-topics": older("auto-create-addresses"),
	"auto-delete-jms-topics": older("auto-delete-addresses"),

	"slow-consumer-threshold":                  slowConsumerThreshold,
	"slow-consumer-threshold-measurement-unit": elsewhere,
	"default-queue-routing-type": func(r *reader, to target, e *element) {
		if !strings.EqualFold(e.text, cmp.Or(e.parent.value("default-address-routing-type"), "MULTICAST")) {
			differs("default-address-routing-type decides for queues too")(r, to, e)
		}
	},

	`dead-letter-queue-prefix dead-letter-queue-suffix expiry-queue-prefix expiry-queue-suffix page-size-bytes page-max-cache-size
	max-read-page-messages max-read-page-bytes prefetch-page-messages prefetch-page-bytes message-counter-history-day-limit
	auto-delete-queues-skip-usage-check auto-delete-addresses-skip-usage-check management-browse-page-size enable-metrics
	management-message-attribute-size-limit default-consumer-window-size initial-queue-buffer-size`: idle,

	"auto-create-dead-letter-resources auto-create-expiry-resources":     unless("false", differs("the messages of all addresses share one queue there; a filter on _AMQ_ORIG_ADDRESS tells them apart")),
	"config-delete-queues config-delete-addresses config-delete-diverts": unless("OFF", differs("a queue or an address that leaves the file stays until an operator deletes it")),

	"default-purge-on-no-consumers":          purging,
	"default-group-rebalance-pause-dispatch": pausing,
	"default-consumers-before-dispatch":      unless("0", eagerDispatch),
	"default-delay-before-dispatch":          unless("-1", eagerDispatch),
	"max-expiry-delay":                       unless("-1", differs("a message lives as long as its sender asks; expiry-delay covers those that do not ask")),
	"page-limit-messages":                    unless("-1", differs("paging is bounded in bytes alone, by page-limit-bytes")),
	"max-size-bytes-reject-threshold":        unless("-1", differs("BLOCK holds a send up and does not reject it, unless block-timeout passes")),
	"disk-full-policy":                       unless("BLOCK", differs("a full disk blocks producers")),
	"auto-delete-created-queues":             unless("false", differs("only auto-created queues are deleted")),
	"auto-delete-queues-message-count":       unless("0", differs("a queue that has messages is never deleted")),

	"default-non-destructive":   nonDestructive,
	"no-expiry":                 unless("false", refused("messages would expire that are meant to stay; set an expiry-address, and remove this")),
	"min-expiry-delay":          unless("-1", refused("messages would expire sooner; raise the senders' time to live, and remove this")),
	"send-to-dla-on-no-route":   unless("false", refused("a message that reaches no queue would be discarded; give the address a queue, and remove this")),
	"retroactive-message-count": unless("0", refused("a new subscription would miss the earlier messages; create its queue beforehand, and remove this")),
})

var trailingWords = regexp.MustCompile(`([^.])#$`)

// match takes Artemis's a#, which means a.#, and refuses other wildcards inside a word.
func match(r *reader, to target, e *element) {
	pattern := trailingWords.ReplaceAllString(e.text, "$1.#")
	for word := range wildcard.Words(pattern) {
		if len(word) > 1 && strings.ContainsAny(strings.ReplaceAll(word, `\*`, ""), "*#") {
			r.fail(e, "%q has a wildcard inside a word, and would cover nothing; let * or # stand for whole words, or list the addresses", schema.Clip(e.text))
			return
		}
	}
	r.set(to, "match", e.with(pattern))
}

func slowConsumerThreshold(r *reader, to target, e *element) {
	r.set(to, e.name, e)
	unit := e.parent.child("slow-consumer-threshold-measurement-unit")
	rate := to.value.Addr().Interface().(*settings.AddressSetting).SlowConsumerThreshold
	if unit == nil || rate == nil || *rate <= 0 {
		return
	}
	seconds, known := map[string]float64{"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400}[strings.TrimPrefix(strings.ToUpper(unit.text), "MESSAGES_PER_")]
	if !known {
		r.fail(unit, "%q is not known; write MESSAGES_PER_ and SECOND, MINUTE, HOUR or DAY", schema.Clip(unit.text))
		return
	}
	*rate /= seconds
}

var divertEntry = entry("diverts", inside(rules{
	"name address forwarding-address exclusive": same,
	"filter":                             filter,
	"routing-name":                       idle,
	"routing-type":                       unless("STRIP", differs("a diverted message goes to the queues of either routing type at the forwarding address")),
	"transformer transformer-class-name": transformer,
}))

// maxForwardingAddresses bounds how many diverts one element becomes.
const maxForwardingAddresses = 100

// divert becomes one divert for each of its forwarding addresses.
func divert(r *reader, top target, e *element) {
	divertEntry(r, top, e)
	last := len(r.Config.Diverts) - 1
	written := r.Config.Diverts[last]
	addresses := schema.Words(written.ForwardingAddress)
	if len(addresses) > maxForwardingAddresses {
		r.fail(e, "has more than %d forwarding addresses; divert to a topic", maxForwardingAddresses)
		return
	}
	for index, address := range addresses {
		if index > 0 {
			r.add(top, "diverts", e)
			r.Config.Diverts[last+index] = written
			r.Config.Diverts[last+index].Name = fmt.Sprintf("%s-%d", written.Name, index+1)
		}
		r.Config.Diverts[last+index].ForwardingAddress = address
	}
}
