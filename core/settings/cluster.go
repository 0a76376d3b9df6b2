package settings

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

func (checker) cluster(*Config) {}
