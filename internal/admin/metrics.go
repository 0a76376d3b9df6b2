package admin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/certificates"
)

const (
	defaultMetricQueues = 1000
	maxMetricLinks      = 1000
	maxLabelBytes       = 1024
)

// snapshot is the broker's state at one scrape, as a prometheus.Collector.
type snapshot struct {
	metrics      []prometheus.Metric
	descriptions map[string]*prometheus.Desc
	// seen keeps two links or certificates of one name from failing the whole scrape.
	seen map[string]bool
}

func (*snapshot) Describe(chan<- *prometheus.Desc) {}

func (s *snapshot) Collect(into chan<- prometheus.Metric) {
	for _, metric := range s.metrics {
		into <- metric
	}
}

// add takes labels as names and values in turn. A name that ends in _total is a counter's.
func (s *snapshot) add(name, help string, value float64, labels ...string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, strings.ToValidUTF8(pair[1], "\ufffd"))
	}
	key := name + "\x00" + strings.Join(values, "\x00")
	if s.seen[key] {
		return
	}
	s.seen[key] = true
	if s.descriptions[name] == nil {
		s.descriptions[name] = prometheus.NewDesc("trivium_"+name, help, names, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	s.metrics = append(s.metrics, prometheus.MustNewConstMetric(s.descriptions[name], kind, value, values...))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func scrape(c *call) error {
	if err := c.permit(access.View); err != nil {
		return err
	}
	server := c.server
	s := &snapshot{descriptions: map[string]*prometheus.Desc{}, seen: map[string]bool{}}
	s.addNode(server)
	if err := s.addActive(c); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(s)
	promhttp.HandlerFor(prometheus.Gatherers{server.meters.registry, registry}, promhttp.HandlerOpts{}).ServeHTTP(c.response, c.request)
	return nil
}

func (s *snapshot) addNode(server *Server) {
	s.add("healthy", "Whether /healthz passes.", oneIf(server.node.Health() == nil))
	s.add("ready", "Whether /readyz passes.", oneIf(server.readiness() == nil))
	logins := server.authenticator.Counts()
	for outcome, count := range map[string]uint64{"accepted": logins.Accepted, "refused": logins.Refused, "busy": logins.Busy} {
		s.add("logins_total", "Logins, by outcome. Each HTTP request with credentials is one.", float64(count), "outcome", outcome)
	}
	members := map[string]float64{}
	for _, member := range server.node.Members() {
		members[member.State]++
	}
	for state, count := range members {
		s.add("members", "Brokers of the cluster or pair, this one included, by state.", count, "state", state)
	}
	expiries := slices.Clone(server.node.Certificates())
	if server.tls != nil {
		expiries = append(expiries, server.tls.Expiries()...)
	}
	for _, connector := range server.config.Connectors {
		expiries = append(expiries, certificates.ExpiriesOf(connector.TLS)...)
	}
	// Of several with one subject, the first to run out is the one to hear of.
	slices.SortFunc(expiries, func(one, other certificates.Expiry) int { return one.Time.Compare(other.Time) })
	for _, expiry := range expiries {
		s.add("certificate_expiry_timestamp_seconds", "When a certificate, an authority or a revocation list runs out.",
			float64(expiry.Time.Unix()), "kind", expiry.Kind, "subject", expiry.Subject)
	}
}

func (s *snapshot) addActive(c *call) error {
	active, held := c.server.tenures.enter(c.server.node)
	if active == nil {
		return nil
	}
	defer held.users.Done()
	operator := active.Core.Operate(c.identity)
	overview, err := operator.Overview()
	if err != nil {
		return err
	}
	s.addOverview(overview)
	limit := defaultMetricQueues
	if given := c.server.config.Admin.MaxMetricQueues; given != nil {
		limit = *given
	}
	s.addQueues(operator.Queues(), limit)
	s.addAddresses(operator.Addresses(), limit)
	return s.addLinks(operator)
}

func (s *snapshot) addOverview(overview report.Overview) {
	s.add("info", "The broker's name and version.", 1, "name", overview.Name, "node_id", overview.NodeID, "version", overview.Version)
	s.add("addresses", "Addresses.", float64(overview.Addresses))
	s.add("queues", "Queues.", float64(overview.Queues))
	s.add("messages", "Messages in all queues.", float64(overview.Messages))
	s.add("memory_bytes", "Memory that messages take.", float64(overview.MemoryBytes))
	s.add("memory_limit_bytes", "The setting global-max-size.", float64(overview.MaxMemoryBytes))
	s.add("disk_full", "Whether the disk is too full to take messages.", oneIf(overview.DiskFull))
	s.add("blocked_producers", "Producers that wait for room.", float64(overview.BlockedProducers))
	s.addCounters("", overview.Counters)
	for _, protocol := range [...]string{"amqp", "mqtt", "stomp"} {
		s.add("connections", "Connections that have logged in.", float64(overview.Connections[protocol]), "protocol", protocol)
	}
	for protocol, count := range overview.Connections {
		s.add("connections", "", float64(count), "protocol", protocol)
	}
	for cause, count := range overview.Drops {
		s.add("drops_total", "Messages dropped or refused, by cause.", float64(count), "cause", cause)
	}
}

func (s *snapshot) addCounters(prefix string, counters report.Counters, labels ...string) {
	s.add(prefix+"added_total", "Messages added.", float64(counters.Added), labels...)
	s.add(prefix+"acked_total", "Messages acked.", float64(counters.Acked), labels...)
	s.add(prefix+"expired_total", "Messages that expired.", float64(counters.Expired), labels...)
	s.add(prefix+"dead_lettered_total", "Messages sent to a dead-letter address.", float64(counters.DeadLettered), labels...)
	s.add(prefix+"dropped_total", "Messages that a queue dropped.", float64(counters.Dropped), labels...)
	s.add(prefix+"redelivered_total", "Deliveries that were not a message's first.", float64(counters.Redelivered), labels...)
}

// addQueues gives series of their own to the fullest queues, since trouble shows there.
func (s *snapshot) addQueues(queues []report.Queue, limit int) {
	var oldestReady, oldestUnacked float64
	var chosen []*report.Queue
	for index := range queues {
		queue := &queues[index]
		oldestReady, oldestUnacked = max(oldestReady, queue.OldestReadySeconds), max(oldestUnacked, queue.OldestUnackedSeconds)
		// A temporary queue has a new name each time, which would make series without end.
		if !queue.Temporary && max(len(queue.Name), len(queue.Address)) <= maxLabelBytes {
			chosen = append(chosen, queue)
		}
	}
	s.add("oldest_ready_seconds", "The age of the oldest ready message in any queue.", oldestReady)
	s.add("oldest_unacked_seconds", "The longest that any delivery has been unacked.", oldestUnacked)
	if len(chosen) > limit {
		slices.SortStableFunc(chosen, func(one, other *report.Queue) int { return cmp.Compare(other.Messages, one.Messages) })
		chosen = chosen[:limit]
	}
	s.add("queues_omitted", "Queues that have no series of their own.", float64(len(queues)-len(chosen)))
	for _, queue := range chosen {
		labels := []string{"queue", queue.Name, "address", queue.Address}
		s.add("queue_messages", "Messages in the queue.", float64(queue.Messages), labels...)
		s.add("queue_ready_messages", "Messages that wait for a consumer.", float64(queue.Ready), labels...)
		s.add("queue_unacked_messages", "Messages delivered and not yet acked.", float64(queue.Unacked), labels...)
		s.add("queue_scheduled_messages", "Messages that wait for their time.", float64(queue.Scheduled), labels...)
		s.add("queue_bytes", "The size of the queue's messages.", float64(queue.Bytes), labels...)
		s.add("queue_consumers", "Consumers of the queue.", float64(queue.Consumers), labels...)
		s.add("queue_paused", "Whether the queue is paused.", oneIf(queue.Paused), labels...)
		s.add("queue_oldest_ready_seconds", "The age of the oldest ready message.", queue.OldestReadySeconds, labels...)
		s.add("queue_oldest_unacked_seconds", "The longest that a delivery has been unacked.", queue.OldestUnackedSeconds, labels...)
		s.addCounters("queue_", queue.Counters, labels...)
	}
}

func (s *snapshot) addAddresses(addresses []report.Address, limit int) {
	addresses = slices.DeleteFunc(addresses, func(address report.Address) bool { return address.Temporary || len(address.Name) > maxLabelBytes })
	if len(addresses) > limit {
		slices.SortStableFunc(addresses, func(one, other report.Address) int {
			return cmp.Or(cmp.Compare(other.BlockedProducers, one.BlockedProducers), cmp.Compare(other.MemoryBytes+other.PagedBytes, one.MemoryBytes+one.PagedBytes))
		})
		addresses = addresses[:limit]
	}
	for _, address := range addresses {
		s.add("address_memory_bytes", "Memory that the address's messages take.", float64(address.MemoryBytes), "address", address.Name)
		s.add("address_paged_bytes", "What the address has on disk only.", float64(address.PagedBytes), "address", address.Name)
		s.add("address_blocked_producers", "Producers that wait for room in the address.", float64(address.BlockedProducers), "address", address.Name)
	}
}

func (s *snapshot) addLinks(operator core.Operator) error {
	links, err := operator.Links()
	for _, link := range links[:min(len(links), maxMetricLinks)] {
		labels := []string{"kind", link.Kind, "name", link.Name, "peer", link.Peer}
		s.add("link_connected", "Whether the link is connected.", oneIf(link.Connected), labels...)
		s.add("link_forwarded_total", "What the link has passed on.", float64(link.Forwarded), labels...)
		s.add("link_backlog", "What waits to pass the link.", float64(link.Backlog), labels...)
		s.add("link_lag_seconds", "The age of the oldest thing that waits to pass the link.", link.LagSeconds, labels...)
	}
	return err
}
