package brokerxml

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

// standingDifferences are those that no line causes, as far as they bear on this file.
func (r *reader) standingDifferences() (differences []schema.Difference) {
	config := r.Config
	serves := func(protocol string) bool {
		return config.Acceptors == nil || slices.ContainsFunc(config.Acceptors, func(acceptor settings.Acceptor) bool {
			return acceptor.Protocols == nil || slices.Contains(acceptor.Protocols, protocol)
		})
	}
	var all settings.AddressSetting
	blocks := false
	for _, setting := range config.AddressSettings {
		if blocks = blocks || setting.AddressFullPolicy == settings.Block; setting.Match == "#" {
			all = setting
		}
	}
	stored, clustered := config.PersistenceEnabled == nil || *config.PersistenceEnabled, config.ClusterConnections != nil
	for _, one := range []struct {
		applies       bool
		subject, text string
	}{
		{true, "protocols", "there is no Core, OpenWire, HornetQ or XA; a JMS application uses Qpid JMS"},
		{true, "management", "there is no JMX, no Jolokia, no management by message and no notifications; the admin port, on 127.0.0.1 unless --admin moves it, has the API and the console"},
		{true, "reloading", "SIGHUP reloads address and security settings; any other change needs a restart"},
		{config.Acceptors == nil, "acceptors", "the file has none, so the default ports are served, on 127.0.0.1"},
		{stored && config.DatabaseStore.URL == "", "data", fmt.Sprintf("all of it, paged and large messages too, is in %s; Artemis's files are neither read nor changed", config.DataDirectory)},
		{config.GlobalMaxSize <= 0, "global-max-size", "it is a quarter of the machine's or container's memory and at most 1 GiB, not half of a Java heap"},
		{true, "max-message-size", "a message of over 4 GiB is refused"},
		{true, "max-subscriber-backlog", "a non-durable subscriber or an offline MQTT session may fall at most 1 GiB behind"},
		{all.DeadLetterAddress == nil, "dead letters", "where no dead-letter-address is set, a message out of attempts is kept in DLQ, not discarded"},
		{true, "dispatch", "a consumer's share follows its acks, not its prefetch, and a busy group holds up only itself"},
		{true, "conversion", "correlation, reply address, priority and properties pass between protocols in each one's own fields, not under names such as mqtt.response.topic"},
		{true, "origins", "a web page on another host cannot open a WebSocket, which needs allowed-origins in YAML"},
		{serves("amqp"), "AMQP", "a second link of one name and container id steals the first, and a subscription in use gives amqp:resource-locked"},
		{serves("stomp"), "STOMP", "NACK redelivers, an ACK in a transaction counts at COMMIT, and a silent client without heart-beats is kept"},
		{serves("mqtt"), "MQTT", "a client consumes an anycast queue by subscribing to $queue/NAME, and a message from MQTT has priority 4"},
		{blocks, "BLOCK", "it holds up STOMP and MQTT producers too"},
		{config.SecuritySettings != nil, "permissions", "a wildcard subscription needs consume on all that it could cover, and temporary destinations are checked as temporary.ID"},
		{clustered && all.RedistributionDelay == nil, "redistribution", "under ON_DEMAND, messages leave a node that has no consumer for them; redistribution-delay -1 keeps them"},
		{clustered || config.Mirrors != nil, "links", "the other nodes and mirrors must be Trivium too, on a port that serves AMQP"},
		{config.Bridges != nil, "bridges", "they speak AMQP, and deliver at least once to a broker that is not Trivium"},
		{config.Mirrors != nil, "mirrors", "what is already queued is copied too"},
	} {
		if one.applies {
			differences = append(differences, schema.Difference{Subject: one.subject, Text: one.text})
		}
	}
	return differences
}
