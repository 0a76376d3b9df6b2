package settings

import "time"

// HAPolicy pairs the broker with another that shares its store.
type HAPolicy struct {
	// Role is primary or backup, or as before master or slave. Without it the broker stands alone.
	Role               string `yaml:"role"`
	FailoverOnShutdown bool   `yaml:"failover-on-shutdown"`
	AllowFailback      *bool  `yaml:"allow-failback"`
	CheckForLiveServer *bool  `yaml:"check-for-live-server"`
	// FailoverURLs are what Qpid JMS is told of the other broker.
	FailoverURLs []string `yaml:"failover-urls"`
}

// DatabaseStore keeps the durable data in PostgreSQL in the place of the data directory.
type DatabaseStore struct {
	// URL is postgres://HOST:PORT/DATABASE, with libpq's parameters.
	URL      string `yaml:"url"`
	User     string `yaml:"user"`
	Password Secret `yaml:"password"`
	// Schema keeps one broker's or pair's tables apart from those of others.
	Schema          string        `yaml:"schema"`
	LockExpiration  time.Duration `yaml:"lock-expiration"`
	LockRenewPeriod time.Duration `yaml:"lock-renew-period"`
}

func (checker) availability(*Config) {}
