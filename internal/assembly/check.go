package assembly

import (
	"fmt"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login"
)

// Check finds what Start would refuse without touching the data or a port, and returns
// the configuration with its defaults.
func Check(given settings.Config) (settings.Config, error) {
	config, err := settings.Check(given)
	if err != nil {
		return config, err
	}
	config = settings.WithDefaults(config)
	if err := checkNames(config); err != nil {
		return config, err
	}
	if err := links.CheckConfig(&config); err != nil {
		return config, err
	}
	return config, login.CheckConfig(&config)
}

// checkNames is core.CheckConfig, with the entry at fault named where one entry
// is wrong by itself.
func checkNames(config settings.Config) error {
	whole := core.CheckConfig(config)
	if whole == nil {
		return nil
	}
	bare := config
	bare.Addresses, bare.AddressSettings, bare.Diverts, bare.SecuritySettings = nil, nil, nil, nil
	for _, list := range []struct {
		key    string
		length int
		pick   func(alone *settings.Config, index int)
	}{
		{"addresses", len(config.Addresses), func(alone *settings.Config, index int) { alone.Addresses = config.Addresses[index:][:1] }},
		{"address-settings", len(config.AddressSettings), func(alone *settings.Config, index int) { alone.AddressSettings = config.AddressSettings[index:][:1] }},
		{"security-settings", len(config.SecuritySettings), func(alone *settings.Config, index int) { alone.SecuritySettings = config.SecuritySettings[index:][:1] }},
		{"diverts", len(config.Diverts), func(alone *settings.Config, index int) { alone.Diverts = config.Diverts[index:][:1] }},
	} {
		for index := range list.length {
			alone := bare
			list.pick(&alone, index)
			if err := core.CheckConfig(alone); err != nil {
				return &settings.Error{Path: fmt.Sprintf("%s[%d]", list.key, index), Err: err}
			}
		}
	}
	return whole
}
