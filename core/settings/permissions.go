package settings

// SecuritySetting lists the roles that have each permission on the addresses that
// Match covers. Only the most specific match applies. In a match, the word {user}
// stands for the name of the user.
type SecuritySetting struct {
	Match string `yaml:"match"`

	Send                  []string `yaml:"send"`
	Consume               []string `yaml:"consume"`
	Browse                []string `yaml:"browse"`
	CreateAddress         []string `yaml:"createAddress"`
	DeleteAddress         []string `yaml:"deleteAddress"`
	CreateDurableQueue    []string `yaml:"createDurableQueue"`
	DeleteDurableQueue    []string `yaml:"deleteDurableQueue"`
	CreateNonDurableQueue []string `yaml:"createNonDurableQueue"`
	DeleteNonDurableQueue []string `yaml:"deleteNonDurableQueue"`
	View                  []string `yaml:"view"`
	Edit                  []string `yaml:"edit"`
	Manage                []string `yaml:"manage"`
}

// ResourceLimit bounds what one user has at a time.
type ResourceLimit struct {
	// Match is a user's name, or * for each user who has no entry.
	Match          string `yaml:"match"`
	MaxConnections *int   `yaml:"max-connections"`
	MaxQueues      *int   `yaml:"max-queues"`
}

func (check checker) permissions(config *Config) {
	matches, users := map[string]bool{}, map[string]bool{}
	config.SecuritySettings = each(check, "security-settings", config.SecuritySettings, func(check checker, setting *SecuritySetting) {
		check.that(setting.Match != "", "match", `is missing; write "#", in quotes, for every address`)
		check.unique("match", setting.Match, matches)
	})
	config.ResourceLimits = each(check, "resource-limit-settings", config.ResourceLimits, func(check checker, limit *ResourceLimit) {
		check.that(limit.Match != "", "match", `is missing; write a user's name, or "*", in quotes, for each user`)
		check.unique("match", limit.Match, users)
		limitFrom(check, "max-connections", limit.MaxConnections, 0)
		limitFrom(check, "max-queues", limit.MaxQueues, 0)
	})
}
