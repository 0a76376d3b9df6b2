package settings

import (
	"cmp"
	"slices"
	"strings"
)

// MaxHops bounds max-hops.
const MaxHops = 16

// The values of message-load-balancing.
const (
	Strict                = "STRICT"
	OnDemand              = "ON_DEMAND"
	Off                   = "OFF"
	OffWithRedistribution = "OFF_WITH_REDISTRIBUTION"
)

// ClusterConnection makes the broker a node of a cluster.
type ClusterConnection struct {
	Name string `yaml:"name"`
	// Address lists prefixes of the addresses that the nodes share. One that starts with ! excludes.
	Address []string `yaml:"address"`
	// ConnectorRef names the connector by which the others reach this node.
	ConnectorRef     string   `yaml:"connector-ref"`
	StaticConnectors []string `yaml:"static-connectors"`
	// DNSConnector names a connector whose host resolves to all the members.
	DNSConnector               string `yaml:"dns-connector"`
	AllowDirectConnectionsOnly bool   `yaml:"allow-direct-connections-only"`
	// MessageLoadBalancing is STRICT, ON_DEMAND, OFF or OFF_WITH_REDISTRIBUTION.
	MessageLoadBalancing string `yaml:"message-load-balancing"`
	// ForwardWhenNoConsumers is the older way to say STRICT or ON_DEMAND, and wins.
	ForwardWhenNoConsumers *bool `yaml:"forward-when-no-consumers"`
	MaxHops                *int  `yaml:"max-hops"`
	UseDuplicateDetection  *bool `yaml:"use-duplicate-detection"`
	Retry                  `yaml:",inline"`
}

// ClusterWithDefaults fills the unset fields, apart from Retry.
func ClusterWithDefaults(cluster ClusterConnection) ClusterConnection {
	if forward := cluster.ForwardWhenNoConsumers; forward != nil && *forward {
		cluster.MessageLoadBalancing = Strict
	} else if forward != nil || cluster.MessageLoadBalancing == "" {
		cluster.MessageLoadBalancing = OnDemand
	}
	cluster.MaxHops = cmp.Or(cluster.MaxHops, new(1))
	cluster.UseDuplicateDetection = cmp.Or(cluster.UseDuplicateDetection, new(true))
	return cluster
}

// PrefixesCover reports whether an address is among those of a cluster or a mirror. A prefix
// that starts with ! excludes, and without any other all the rest is covered.
func PrefixesCover(prefixes []string, address string) bool {
	included, limited := false, false
	for _, prefix := range prefixes {
		if excluded, excludes := strings.CutPrefix(prefix, "!"); !excludes {
			included, limited = included || strings.HasPrefix(address, prefix), true
		} else if strings.HasPrefix(address, excluded) {
			return false
		}
	}
	return included || !limited
}

func (check checker) cluster(config *Config) {
	check.that(len(config.ClusterConnections) <= 1, "cluster-connections", "has %d entries, and a broker is a node of one cluster; list several prefixes under address",
		len(config.ClusterConnections))
	config.ClusterConnections = each(check, "cluster-connections", config.ClusterConnections, func(check checker, cluster *ClusterConnection) {
		check.unique("name", cluster.Name, map[string]bool{})
		connector := func(key, name string) (endpoint Endpoint) {
			index := slices.IndexFunc(config.Connectors, func(known Connector) bool { return known.Name == name })
			if check.that(index >= 0, key, "%q is not the name of a connector; add it under connectors", name); index >= 0 {
				// The connectors have their own check.
				endpoint, _ = ParseEndpoint(config.Connectors[index].URL)
			}
			return endpoint
		}
		check.that(cluster.ConnectorRef != "", "connector-ref", "is missing; name the connector by which the other nodes reach this one")
		own := connector("connector-ref", cluster.ConnectorRef)
		check.that(own.Host != "0.0.0.0" && own.Host != "::", "connector-ref", "no other node can reach this one at %s; give the connector this machine's name or address", own.Host)
		for _, name := range cluster.StaticConnectors {
			connector("static-connectors", name)
		}
		if cluster.DNSConnector != "" {
			connector("dns-connector", cluster.DNSConnector)
		}
		check.that(!slices.Contains(cluster.Address, "!"), "address", `"!" alone would exclude every address`)
		choice(check, "message-load-balancing", &cluster.MessageLoadBalancing, Strict, OnDemand, Off, OffWithRedistribution)
		check.that(cluster.MaxHops == nil || 0 <= *cluster.MaxHops && *cluster.MaxHops <= MaxHops, "max-hops", "is out of range; give 0 to %d", MaxHops)
		check.retry(cluster.Retry)
	})
}
