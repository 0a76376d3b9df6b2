package links

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// CheckConfig checks what the settings cannot: the links' filters and addresses.
func CheckConfig(config *settings.Config) error {
	for index, given := range config.Bridges {
		fault := func(key string, err error) error {
			return &settings.Error{Path: fmt.Sprintf("bridges[%d].%s", index, key), Err: err}
		}
		if _, err := selector.Parse(cmp.Or(strings.TrimSpace(given.Filter), "TRUE")); err != nil {
			return fault("filter", err)
		}
		if wildcard.IsPattern(given.ForwardingAddress) {
			return fault("forwarding-address", fmt.Errorf("%q has a wildcard, so it cannot be sent to", given.ForwardingAddress))
		}
	}
	for index, given := range config.Mirrors {
		if err := checkPrefixes(given.AddressFilter, fmt.Sprintf("mirrors[%d].address-filter", index)); err != nil {
			return err
		}
	}
	for index, given := range config.ClusterConnections {
		if err := checkPrefixes(given.Address, fmt.Sprintf("cluster-connections[%d].address", index)); err != nil {
			return err
		}
	}
	return nil
}

func checkPrefixes(prefixes []string, path string) error {
	for _, prefix := range prefixes {
		if wildcard.IsPattern(strings.TrimPrefix(prefix, "!")) || strings.HasSuffix(prefix, "*") {
			err := fmt.Errorf(`%q has a wildcard, and this takes prefixes; give only the start of the addresses, as in "orders."`, prefix)
			return &settings.Error{Path: path, Err: err}
		}
	}
	return nil
}
