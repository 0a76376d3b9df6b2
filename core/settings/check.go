package settings

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// maxMinLargeMessageSize bounds the bodies that a connection collects in memory.
const maxMinLargeMessageSize = 16 << 20

// Error is a setting that cannot be used.
type Error struct {
	// Path leads to the setting by the file's keys, as in acceptors[0].url.
	Path string
	Err  error
}

func (failure *Error) Error() string { return failure.Path + ": " + failure.Err.Error() }

func (failure *Error) Unwrap() error { return failure.Err }

// Check returns a copy of config with every choice in its usual letter case, or
// an *Error for the first bad setting. The core checks names and filters.
func Check(config Config) (Config, error) {
	var first error
	root := checker{first: &first}
	root.broker(&config)
	config.Acceptors = each(root, "acceptors", config.Acceptors, checker.acceptor)
	config.AddressSettings = each(root, "address-settings", config.AddressSettings, checker.addressSetting)

	addresses, queues, diverts := map[string]bool{}, map[string]bool{}, map[string]bool{}
	queue := func(check checker, queue *Queue) {
		check.unique("name", queue.Name, queues)
		check.queueLimits("", queue.MaxConsumers, queue.RingSize, queue.GroupBuckets)
	}
	config.Addresses = each(root, "addresses", config.Addresses, func(check checker, address *Address) {
		check.unique("name", address.Name, addresses)
		address.Anycast = each(check, "anycast", address.Anycast, queue)
		address.Multicast = each(check, "multicast", address.Multicast, queue)
	})
	config.Diverts = each(root, "diverts", config.Diverts, func(check checker, divert *Divert) {
		check.unique("name", divert.Name, diverts)
		check.that(divert.Address != "", "address", "is missing; name the address to divert from")
		check.that(divert.ForwardingAddress != "", "forwarding-address", "is missing; name the address to divert to")
	})
	return config, first
}

// checker checks the settings beneath one path, and keeps the first failure.
type checker struct {
	prefix string
	first  *error
}

func (check checker) that(holds bool, key, format string, arguments ...any) {
	if !holds && *check.first == nil {
		*check.first = &Error{Path: check.prefix + key, Err: fmt.Errorf(format, arguments...)}
	}
}

func (check checker) unique(key, name string, seen map[string]bool) {
	check.that(name != "", key, "is missing; give the entry a name")
	check.that(!seen[name], key, "%q is taken by an earlier entry; merge the two, or rename one", name)
	seen[name] = true
}

// each checks a copy of a list, which stays nil or empty as it was.
func each[Item any](check checker, key string, items []Item, visit func(checker, *Item)) []Item {
	items = slices.Clone(items)
	for index := range items {
		visit(checker{fmt.Sprintf("%s%s[%d].", check.prefix, key, index), check.first}, &items[index])
	}
	return items
}

func choice[Word ~string](check checker, key string, word *Word, choices ...Word) {
	names := make([]string, len(choices))
	for index, known := range choices {
		if strings.EqualFold(string(*word), string(known)) {
			*word = known
			return
		}
		names[index] = string(known)
	}
	check.that(*word == "", key, "%q is not known; choose one of %s", *word, strings.Join(names, ", "))
}

func limitFrom[Number ~int | ~int64](check checker, key string, given *Number, least Number) {
	if given != nil {
		check.that(*given >= least || *given == Unlimited, key, "%d is too small; give %d or more, or -1 for no limit", *given, least)
	}
}

func (check checker) period(key string, given time.Duration, mayBeOff bool) {
	check.that(given == 0 || given >= time.Millisecond || (mayBeOff && given < 0), key, "%s is too short; give 1ms or more", given)
}

func (check checker) largeMessageSize(given Size) {
	check.that(0 <= given && given <= maxMinLargeMessageSize, "min-large-message-size", "%d is out of range; give a size of up to 16MiB", given)
}

func (check checker) broker(config *Config) {
	check.that(config.GlobalMaxSize >= Unlimited, "global-max-size", "%d is too small; give a size such as 512MiB, or -1 for the default", config.GlobalMaxSize)
	limitFrom(check, "min-disk-free", &config.MinDiskFree, 0)
	limitFrom(check, "max-message-size", &config.MaxMessageSize, 0)
	check.largeMessageSize(config.MinLargeMessageSize)
	limitFrom(check, "max-queues", &config.MaxQueues, 0)
	limitFrom(check, "max-connections", &config.MaxConnections, 0)
	check.period("address-queue-scan-period", config.AddressQueueScanPeriod, true)
	check.period("message-expiry-scan-period", config.MessageExpiryScanPeriod, true)
	check.period("critical-analyzer-timeout", config.CriticalAnalyzerTimeout, false)
	check.period("critical-analyzer-check-period", config.CriticalAnalyzerCheckPeriod, false)
	choice(check, "critical-analyzer-policy", &config.CriticalAnalyzerPolicy, AnalyzerLog, AnalyzerHalt, AnalyzerShutdown)
	check.admin(&config.Admin)
	check.logins(config)
	check.permissions(config)
	check.links(config)
	check.cluster(config)
	check.availability(config)
	check.logging(&config.Logging)
}

func (check checker) acceptor(acceptor *Acceptor) {
	endpoint, err := ParseEndpoint(acceptor.URL)
	check.that(err == nil, "url", "%w", err)
	acceptor.Protocols = slices.Clone(acceptor.Protocols)
	for index := range acceptor.Protocols {
		check.that(acceptor.Protocols[index] != "", "protocols", "has an empty entry; remove it")
		choice(check, "protocols", &acceptor.Protocols[index], "amqp", "mqtt", "stomp")
	}
	check.serverTLS(&acceptor.TLS, endpoint.Secure(), endpoint.Scheme)
	check.proxy(acceptor.ProxyProtocolEnabled, acceptor.ProxyTrustedSources)
	for _, text := range acceptor.AllowedOrigins {
		origin, err := url.Parse(text)
		valid := err == nil && origin.Scheme != "" && origin.Hostname() != "" && (origin.Path == "" || origin.Path == "/")
		check.that(valid || text == "*", "allowed-origins", `%q is not an origin; write it as in https://app.example.com or https://*.example.com:8443, or "*" for all`, text)
	}
	check.period("handshake-timeout", acceptor.HandshakeTimeout, false)
	check.largeMessageSize(acceptor.MinLargeMessageSize)
	check.that(!slices.Contains(acceptor.AnycastPrefix, ""), "anycast-prefix", "has an empty entry; remove it")
	check.that(!slices.Contains(acceptor.MulticastPrefix, ""), "multicast-prefix", "has an empty entry; remove it")
}

func (check checker) addressSetting(setting *AddressSetting) {
	check.that(setting.Match != "", "match", `is missing; write "#", in quotes, for every address`)
	limitFrom(check, "max-size-bytes", setting.MaxSizeBytes, 0)
	limitFrom(check, "max-size-messages", setting.MaxSizeMessages, 0)
	choice(check, "address-full-policy", &setting.AddressFullPolicy, Page, Block, Drop, Fail)
	limitFrom(check, "page-limit-bytes", setting.PageLimitBytes, 0)
	choice(check, "page-full-policy", &setting.PageFullPolicy, Block, Drop, Fail)
	limitFrom(check, "max-subscriber-backlog", setting.MaxSubscriberBacklog, 1)
	choice(check, "default-address-routing-type", &setting.DefaultAddressRoutingType, Anycast, Multicast)
	limitFrom(check, "max-delivery-attempts", setting.MaxDeliveryAttempts, 1)
	if factor := setting.RedeliveryDelayMultiplier; factor != nil {
		check.that(1 <= *factor && *factor <= 1000, "redelivery-delay-multiplier", "%v is out of range; give a number from 1 to 1000", *factor)
	}
	if factor := setting.RedeliveryCollisionAvoidanceFactor; factor != nil {
		check.that(0 <= *factor && *factor <= 1, "redelivery-collision-avoidance-factor", "%v is out of range; give a number from 0 to 1", *factor)
	}
	if size := setting.IDCacheSize; size != nil {
		check.that(*size >= 0, "id-cache-size", "%d is too small; give a count, or 0 for no duplicate detection", *size)
	}
	choice(check, "untyped-body", &setting.UntypedBody, BytesBody, TextBody)
	if rate := setting.SlowConsumerThreshold; rate != nil {
		check.that(*rate > 0 || *rate == Unlimited, "slow-consumer-threshold", "%v is too small; give messages per second, or -1 for no check", *rate)
	}
	choice(check, "slow-consumer-policy", &setting.SlowConsumerPolicy, Notify, Kill)
	check.queueLimits("default-", setting.DefaultMaxConsumers, setting.DefaultRingSize, setting.DefaultGroupBuckets)
}

func (check checker) queueLimits(prefix string, maxConsumers, ringSize, groupBuckets *int) {
	limitFrom(check, prefix+"max-consumers", maxConsumers, 0)
	limitFrom(check, prefix+"ring-size", ringSize, 1)
	limitFrom(check, prefix+"group-buckets", groupBuckets, 0)
}
