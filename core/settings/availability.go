package settings

import (
	"cmp"
	"regexp"
	"time"
)

// The roles in a pair.
const (
	Primary = "primary"
	Backup  = "backup"
)

// minLockExpiration leaves room for a few renewals.
const minLockExpiration = 500 * time.Millisecond

// HAPolicy pairs the broker with another that shares its store.
type HAPolicy struct {
	// Role is primary or backup, or as before master or slave. Without it the broker stands alone.
	Role string `yaml:"role"`
	// FailoverOnShutdown lets the backup take over after a primary's clean stop too.
	FailoverOnShutdown bool `yaml:"failover-on-shutdown"`
	// AllowFailback has an active backup give way when the primary returns.
	AllowFailback *bool `yaml:"allow-failback"`
	// CheckForLiveServer has a primary wait for a backup that is still active, even if the lock is free.
	CheckForLiveServer *bool `yaml:"check-for-live-server"`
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
	Schema string `yaml:"schema"`
	// LockExpiration is how long the lease lasts after a renewal.
	LockExpiration  time.Duration `yaml:"lock-expiration"`
	LockRenewPeriod time.Duration `yaml:"lock-renew-period"`
}

// DatabaseWithDefaults returns the settings with every unset field filled.
func DatabaseWithDefaults(database DatabaseStore) DatabaseStore {
	database.Schema = cmp.Or(database.Schema, "trivium")
	database.LockExpiration = cmp.Or(database.LockExpiration, 20*time.Second)
	database.LockRenewPeriod = cmp.Or(database.LockRenewPeriod, database.LockExpiration/5)
	return database
}

var (
	schemaName = regexp.MustCompile(`^[\pL_][\pL\d_-]*$`)
	// databaseURL follows libpq, which unlike net/url takes a list of hosts. With a capital in the
	// scheme or a stray @, a part of the password would be taken for a name, and show in errors.
	databaseURL = regexp.MustCompile(`^postgres(ql)?://([^@/]*@)?[^@/?\s]*(/[^@?]*)?(\?.*)?$`)
)

func (check checker) availability(config *Config) {
	policy := &config.HAPolicy
	choice(check, "ha-policy.role", &policy.Role, Primary, Backup, "master", "slave")
	policy.Role = cmp.Or(map[string]string{"master": Primary, "slave": Backup}[policy.Role], policy.Role)
	check.that(policy.Role != "" || !policy.FailoverOnShutdown && policy.AllowFailback == nil && policy.CheckForLiveServer == nil,
		"ha-policy.role", "is missing; choose primary or backup")
	for _, text := range policy.FailoverURLs {
		endpoint, err := ParseEndpoint(text)
		check.that(err == nil && endpoint.Port != 0, "ha-policy.failover-urls", "%q is not a broker's address; write it as in tcp://backup.example.com:61616", text)
	}
	persistent := config.PersistenceEnabled == nil || *config.PersistenceEnabled
	check.that(persistent || policy.Role == "", "ha-policy.role", "needs a store to share; remove persistence-enabled: false")
	if config.DatabaseStore != (DatabaseStore{}) {
		check.that(persistent, "database-store", "would not be used; remove it, or persistence-enabled: false")
		check.databaseStore(DatabaseWithDefaults(config.DatabaseStore))
	}
}

func (check checker) databaseStore(database DatabaseStore) {
	// The URL may hold a password, so no error repeats it.
	check.that(databaseURL.MatchString(database.URL), "database-store.url",
		"is not a PostgreSQL URL; write it as in postgres://db.example.com:5432/broker, and a password with @ or / in database-store.password")
	check.that(schemaName.MatchString(database.Schema) && len(database.Schema) <= 63,
		"database-store.schema", "%q cannot be used; give up to 63 letters, digits, _ and -, starting with a letter", database.Schema)
	check.that(database.LockExpiration >= minLockExpiration,
		"database-store.lock-expiration", "%s is too short; give %s or more", database.LockExpiration, minLockExpiration)
	check.that(time.Millisecond <= database.LockRenewPeriod && database.LockRenewPeriod <= database.LockExpiration/2,
		"database-store.lock-renew-period", "%s is out of range; give from 1ms to half of lock-expiration, which is %s", database.LockRenewPeriod, database.LockExpiration)
}
