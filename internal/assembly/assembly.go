// Package assembly makes a running broker out of the stores, the core, some
// protocols and the acceptors. It is a part of the broker and not for import.
//
// The logins and the admin port last as long as the Broker. All else is a service
// (service.go), which lasts for one term at the store: a broker of a pair goes
// back and forth between standing by and serving (cycle.go).
package assembly

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/analyzer"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/internal/admin"
	"github.com/trivium-mq/trivium/internal/failover"
	"github.com/trivium-mq/trivium/internal/login"
	"github.com/trivium-mq/trivium/protocols"
)

// haltStatus is the process's exit status under the analyzer's policy HALT, as in Artemis.
const haltStatus = 70

// Protocol is a protocol package's two exports.
type Protocol struct {
	New   func(*core.Broker) (protocols.Protocol, error)
	Codec envelope.Codec
}

// Options say what to assemble.
type Options struct {
	// Config is as the user gave it.
	Config    settings.Config
	Protocols []Protocol
	// FileSystem, unless nil, stands in for the real one beneath the stores of a broker without a partner.
	FileSystem filesystem.FileSystem
	// Attach, unless nil, adds clients that have no socket to each core, and returns what closes them.
	Attach func(*core.Broker) (detach func())
	// Resolver, unless nil, stands in for DNS when a cluster looks for its members.
	Resolver func(ctx context.Context, host string) ([]string, error)
}

// Broker is a running broker. A part that never started is nil.
type Broker struct {
	options Options
	config  settings.Config
	logins  *login.Service
	admin   *admin.Server
	// seat is nil if there is no lock to hold. It and the next four are read by the admin port.
	seat atomic.Pointer[failover.Seat]
	// serving is set while a core serves.
	serving atomic.Pointer[service]
	// rules judge the admin port's users while there is no core.
	rules    atomic.Pointer[access.Rules]
	analyzer atomic.Pointer[analyzer.Analyzer]
	// endpoints are as configured until they have been bound.
	endpoints atomic.Pointer[[]settings.Endpoint]

	// reloading guards reloaded, and keeps serving from changing.
	reloading sync.Mutex
	reloaded  *settings.Config

	// ctx ends when the broker begins to stop, and stopped is closed when all its parts have.
	ctx      context.Context
	cancel   context.CancelFunc
	stopped  chan struct{}
	stopOnce sync.Once
	done     chan struct{}
	failure  atomic.Pointer[error]
}

// Start returns once the broker serves, or stands by. After an error nothing is left running.
func Start(options Options) (*Broker, error) {
	config, err := Check(options.Config)
	if err != nil {
		return nil, err
	}
	broker := &Broker{options: options, config: config, stopped: make(chan struct{}), done: make(chan struct{})}
	broker.ctx, broker.cancel = context.WithCancel(context.Background())
	broker.rules.Store(access.NewRules(config.SecuritySettings))
	first, err := broker.start()
	if err != nil {
		broker.cancel()
	}
	go broker.run(first)
	if err != nil {
		_ = broker.Stop()
		return nil, err
	}
	return broker, nil
}

// start returns no service if the broker has to stand by.
func (broker *Broker) start() (first *service, err error) {
	config := &broker.config
	endpoints := make([]settings.Endpoint, len(config.Acceptors))
	for index, acceptor := range config.Acceptors {
		endpoints[index], _ = settings.ParseEndpoint(acceptor.URL)
	}
	broker.endpoints.Store(&endpoints)
	if broker.logins, err = login.New(config, config.Logger); err != nil {
		return nil, err
	}
	broker.logins.OnChange(func() {
		if serving := broker.Core(); serving != nil {
			serving.ReviewLogins()
		}
	})
	// Early, so that a long recovery does not look like a dead broker.
	if settings.AdminEnabled(config.Admin) {
		if broker.admin, err = admin.Listen(admin.Options{Config: config, Authenticator: broker.logins, Node: node{broker}}); err != nil {
			return nil, err
		}
	}
	if !*config.PersistenceEnabled || broker.options.FileSystem != nil {
		return broker.activate(nil)
	}
	return broker.join()
}

// Core is nil unless the broker serves.
func (broker *Broker) Core() *core.Broker {
	if serving := broker.serving.Load(); serving != nil {
		return serving.core
	}
	return nil
}

// Links is nil on a standby.
func (broker *Broker) Links() *links.Links {
	if active := broker.serving.Load(); active != nil {
		return active.links
	}
	return nil
}

// Standby reports that the broker neither serves nor is stopping.
func (broker *Broker) Standby() bool { return broker.Core() == nil && broker.ctx.Err() == nil }

// Reload takes the address settings, the security settings and the users' limits of a configuration.
func (broker *Broker) Reload(given settings.Config) error {
	config, err := Check(given)
	if err != nil {
		return err
	}
	broker.reloading.Lock()
	defer broker.reloading.Unlock()
	if serving := broker.Core(); serving != nil {
		if err := serving.Reload(config); err != nil {
			return err
		}
	}
	broker.reloaded = &config
	broker.rules.Store(access.NewRules(config.SecuritySettings))
	return nil
}

// Endpoints returns the acceptors as bound, or as configured if the broker has only stood by.
func (broker *Broker) Endpoints() []settings.Endpoint { return slices.Clone(*broker.endpoints.Load()) }

// AdminURL is empty without an admin port.
func (broker *Broker) AdminURL() string {
	if broker.admin == nil {
		return ""
	}
	return broker.admin.URL()
}
