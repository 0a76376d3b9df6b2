package brokerxml

import (
	"cmp"
	"os"
	"strings"
)

var configurationRules = table(rules{"core": inside(coreRules), "jms": jms})

var coreRules = rules{
	`name persistence-enabled global-max-size message-expiry-scan-period address-queue-scan-period populate-validated-user
	critical-analyzer critical-analyzer-timeout critical-analyzer-check-period critical-analyzer-policy`: same,
	"min-disk-free": unless("-1", same),
	"journal-directory": func(r *reader, to target, e *element) {
		r.set(to, "data-directory", e.with(r.dataDirectory(e.text)))
	},
	"create-journal-dir": unless("true", requireJournalDirectory),
	"id-cache-size security-enabled mask-password password-codec cluster-user": elsewhere,

	"acceptors":               inside(rules{"acceptor": acceptor}),
	"addresses":               inside(rules{"address": address}),
	"queues":                  inside(rules{"queue": looseQueue}),
	"address-settings":        inside(rules{"address-setting": entry("address-settings", addressSetting)}),
	"diverts":                 inside(rules{"divert": divert}),
	"security-settings":       securitySettings,
	"resource-limit-settings": inside(rules{"resource-limit-setting": entry("resource-limit-settings", resourceLimit)}),
	"connectors":              inside(rules{"connector": connector}),
	"bridges":                 inside(rules{"bridge": entry("bridges", bridge)}),
	"cluster-connections":     clusterConnections,
	"cluster-password":        clusterLogin,
	"broker-connections":      inside(rules{"amqp-connection": brokerConnection}),
	"ha-policy":               haPolicy,
	"store":                   inside(rules{"file-store": elsewhere, "database-store": databaseStore}),
	"broker-plugins":          inside(rules{"broker-plugin": plugin}),
	"wildcard-addresses": inside(rules{
		"enabled routing-enabled": wildcardRouting,
		"delimiter":               unless(".", otherWildcards),
		"any-words":               unless("#", otherWildcards),
		"single-word":             unless("*", otherWildcards),
	}),

	`system-property-prefix internal-naming-prefix resolve-protocols scheduled-thread-pool-max-size thread-pool-max-size
	graceful-shutdown-timeout security-invalidation-interval authentication-cache-size authorization-cache-size
	journal-lock-acquisition-timeout log-delegate-factory-class-name jmx-management-enabled jmx-domain jmx-use-broker-name
	message-counter-enabled message-counter-sample-period message-counter-max-day-history connection-ttl-check-interval
	configuration-file-refresh-period async-connection-execution-enabled transaction-timeout transaction-timeout-scan-period
	message-expiry-thread-priority persist-id-cache max-redelivery-records mqtt-session-scan-interval
	mqtt-session-state-persistence-timeout mqtt-subscription-persistence-enabled broadcast-groups discovery-groups
	paging-directory bindings-directory large-messages-directory create-bindings-dir page-max-concurrent-io read-whole-page
	purge-page-folders page-sync-timeout journal-type journal-buffer-timeout journal-device-block-size journal-buffer-size
	log-journal-write-rate journal-file-size journal-min-files journal-pool-files journal-compact-percentage
	journal-compact-min-files journal-max-io journal-file-open-timeout server-dump-interval disk-scan-period
	global-max-size-percent-of-jvm-max-memory memory-warning-threshold memory-measure-interval mirror-ack-manager-queue-attempts
	mirror-ack-manager-page-attempts mirror-ack-manager-retry-delay mirror-ack-manager-warn-unacked mirror-page-transaction
	suppress-session-notifications management-notification-address view-permission-method-match-pattern management-rbac-prefix
	network-check-period network-check-timeout network-check-NIC network-check-ping-command network-check-ping6-command
	perf-blast-pages run-sync-speed-test`: idle,

	"journal-datasync journal-sync-transactional journal-sync-non-transactional large-message-sync": unless("true", differs("a durable message is always synced before it is confirmed")),
	"network-check-list network-check-URL-list":                                                     unless("", differs("the broker pings nobody; the store's lock keeps two brokers from both being active")),

	"amqp-use-core-subscription-naming": unless("false", differs("the queues of subscriptions have the usual AMQP names")),
	"graceful-shutdown-enabled":         unless("false", differs("a stop closes the connections without waiting for clients to leave")),
	"connection-ttl-override":           unless("-1", differs("a silent client is closed by the heart-beat or keep-alive that it asked for, and otherwise kept")),
	"temporary-queue-namespace":         unless("", differs("temporary queues do not take their address settings from this prefix")),
	"wild-card-routing-enabled":         wildcardRouting,
	"global-max-messages":               unless("-1", differs("memory is bounded in bytes alone, by global-max-size")),
	"max-disk-usage":                    differs("producers block when less than min-disk-free is left, 256 MiB unless set, not at a percentage"),
	"node-manager-lock-directory":       differs("the lock is in the data directory"),
	"metrics metrics-plugin":            differs("the admin port always serves /metrics, under names of its own"),
	"connector-services":                unless("", differs("Java services do not run")),
	"grouping-handler":                  differs("groups hold across the cluster without it: each has a home node, found by hashing"),

	"remoting-incoming-interceptors remoting-outgoing-interceptors": unless("", refused("a Java interceptor may be what keeps clients or messages out; remove it once you know that it is not")),

	"management-address":                     unless("activemq.management", refused("whoever may manage activemq.management would manage the broker; move the permission there, and remove this")),
	"management-message-rbac":                unless("false", refused("manage would allow every operation; grant view and edit in its place, and remove this")),
	"uuid-namespace":                         unless("temporary", refused(`temporary queues would get other permissions; write "temporary" here and in the matches`)),
	"literal-match-markers":                  unless("", refused("the marked address settings would apply to nothing; remove the markers")),
	"reject-empty-validated-user":            unless("false", refused("messages of no known sender would pass; require logins, and remove this")),
	"persist-delivery-count-before-delivery": unless("false", refused("after a crash a repeat could pass for a first delivery; remove it if your consumers can bear that")),
	"journal-retention-directory":            refused("no history would be kept to replay from; use trivium data backup, and remove this"),
	"federations":                            unless("", refused("messages would not reach the other brokers; use bridges or a cluster connection")),
	"connection-routers":                     unless("", refused("the clients that a router turns away would get in; use permissions or a load balancer, and remove it")),
	"lock-coordinators":                      unless("", refused("two brokers could serve at once; use an ha-policy with a shared store")),
}

var (
	wildcardRouting = unless("true", differs("a wildcard subscription works, for a client that may consume all that it covers"))
	otherWildcards  = refused("matches and permissions would cover other addresses; write names with . * and #, and remove this")
)

// requireJournalDirectory is how operators guard against a disk that is not mounted.
func requireJournalDirectory(r *reader, _ target, e *element) {
	journal := cmp.Or(r.core.value("journal-directory"), defaultJournalDirectory)
	if _, err := os.Stat(resolve(journal, r.home)); err != nil && !r.truth(e, true) {
		r.fail(e, "is false, and %w; mount or create the directory", err)
	}
}

func plugin(r *reader, to target, e *element) {
	switch strings.TrimPrefix(e.value("class-name"), "org.apache.activemq.artemis.core.server.plugin.impl.") {
	case "LoggingActiveMQServerPlugin", "NotificationActiveMQServerPlugin":
		differs("Java plugins do not run; the log and the metrics tell what the broker does")(r, to, e)
	default:
		refused("a Java plugin may be what keeps clients or messages out; remove it once you know that it is not")(r, to, e)
	}
}
