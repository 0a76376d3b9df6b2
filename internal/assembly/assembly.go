// Package assembly makes a running broker out of the stores, the core, some
// protocols and the acceptors. It is a part of the broker and not for import.
package assembly

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/acceptors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/analyzer"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/journal"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/internal/admin"
	"github.com/trivium-mq/trivium/internal/archive"
	"github.com/trivium-mq/trivium/internal/login"
	"github.com/trivium-mq/trivium/protocols"
)

// HaltStatus is the process's exit status under the analyzer's policy HALT, as in Artemis.
const HaltStatus = 70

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
	// FileSystem, unless nil, stands in for the real one beneath the stores.
	FileSystem filesystem.FileSystem
	// Attach, unless nil, adds clients that have no socket, and returns what closes them.
	Attach func(*core.Broker) (detach func())
}

// Broker is a running broker. A part that never started is nil.
type Broker struct {
	Core *core.Broker

	config settings.Config
	logins *login.Service
	admin  *admin.Server
	// active is set while the core serves.
	active    atomic.Pointer[admin.Active]
	stores    []store.Store
	protocols []protocols.Protocol
	detach    func()
	acceptors *acceptors.Server
	// rules judge the admin port's users while there is no core.
	rules atomic.Pointer[access.Rules]
	// analyzer is read by the admin port, which starts before it.
	analyzer atomic.Pointer[analyzer.Analyzer]

	// started is closed when Start is done with the fields above.
	started  chan struct{}
	stopOnce sync.Once
	done     chan struct{}
	failure  atomic.Pointer[error]
}

// Start returns once the broker serves. After an error nothing is left running.
func Start(options Options) (*Broker, error) {
	config, err := Check(options.Config)
	if err != nil {
		return nil, err
	}
	broker := &Broker{config: config, started: make(chan struct{}), done: make(chan struct{})}
	broker.rules.Store(access.NewRules(config.SecuritySettings))
	err = broker.start(options)
	close(broker.started)
	if err != nil {
		_ = broker.Stop()
		return nil, err
	}
	return broker, nil
}

func (broker *Broker) start(options Options) (err error) {
	config := &broker.config
	if broker.logins, err = login.New(config, config.Logger); err != nil {
		return err
	}
	broker.logins.OnChange(func() {
		if active := broker.active.Load(); active != nil {
			active.Core.ReviewLogins()
		}
	})
	// Early, so that a long recovery does not look like a dead broker.
	if config.Admin.Enabled() {
		if broker.admin, err = admin.Listen(admin.Options{Config: config, Authenticator: broker.logins, Node: node{broker}}); err != nil {
			return err
		}
	}
	parts := core.Options{Config: *config, Version: Version(), Authenticator: broker.logins}
	if err := broker.openStores(&parts, options.FileSystem); err != nil {
		return err
	}
	for _, protocol := range options.Protocols {
		parts.Codecs = append(parts.Codecs, protocol.Codec)
	}
	if broker.Core, err = core.Open(parts); err != nil {
		return err
	}
	for _, protocol := range options.Protocols {
		served, err := protocol.New(broker.Core)
		if err != nil {
			return err
		}
		broker.protocols = append(broker.protocols, served)
	}
	if options.Attach != nil {
		broker.detach = options.Attach(broker.Core)
	}
	broker.acceptors, err = acceptors.Start(acceptors.Options{Config: config, Protocols: broker.protocols, Log: broker.Core.Log()})
	if err != nil {
		return err
	}
	broker.active.Store(&admin.Active{
		Core: broker.Core, Protocols: broker.protocols, LoopProbes: broker.acceptors.Probes(),
		Backup: func(_ context.Context, to io.Writer) error { return archive.Backup(to, broker.stores[0]) },
	})
	// The users may have changed since the first clients came.
	broker.Core.ReviewLogins()
	if *config.CriticalAnalyzer {
		broker.startAnalyzer()
	}
	return nil
}

func (broker *Broker) openStores(parts *core.Options, files filesystem.FileSystem) (err error) {
	config := &broker.config
	if !*config.PersistenceEnabled {
		parts.Store = memory.New()
		broker.stores = append(broker.stores, parts.Store)
		return nil
	}
	open := func(name string, volatile bool) (store.Store, error) {
		opened, err := journal.Open(journal.Options{
			Directory:    filepath.Join(config.DataDirectory, name),
			Volatile:     volatile,
			MinFreeBytes: max(int64(config.MinDiskFree), 0),
			Logger:       config.Logger.With("component", "store"),
			OnSync:       broker.admin.ObserveSync,
			OnFailure:    broker.storeFailed,
			FileSystem:   files,
		})
		if err != nil {
			return nil, err
		}
		broker.stores = append(broker.stores, opened)
		return opened, nil
	}
	// The journal's lock comes first, since opening the other store empties it.
	if parts.Store, err = open("journal", false); err != nil {
		return err
	}
	parts.Spill, err = open("paging", true)
	return err
}

func (broker *Broker) startAnalyzer() {
	probes := map[string]func(){}
	maps.Copy(probes, broker.Core.Probes())
	maps.Copy(probes, broker.acceptors.Probes())
	broker.analyzer.Store(analyzer.Start(analyzer.Options{
		Probes:      probes,
		Timeout:     broker.config.CriticalAnalyzerTimeout,
		CheckPeriod: broker.config.CriticalAnalyzerCheckPeriod,
		Policy:      broker.config.CriticalAnalyzerPolicy,
		Log:         broker.config.Logger,
		Halt:        func() { os.Exit(HaltStatus) },
		Shutdown:    broker.fail,
	}))
}

func (broker *Broker) storeFailed(cause error) {
	broker.fail(fmt.Errorf("the broker has stopped: %w", cause))
}

// Reload takes the address settings, the security settings and the users' limits of a configuration.
func (broker *Broker) Reload(given settings.Config) error {
	config, err := Check(given)
	if err != nil {
		return err
	}
	broker.rules.Store(access.NewRules(config.SecuritySettings))
	return broker.Core.Reload(config)
}

// Endpoints returns the acceptors as bound.
func (broker *Broker) Endpoints() []settings.Endpoint { return broker.acceptors.Endpoints() }

// AdminURL is empty without an admin port.
func (broker *Broker) AdminURL() string {
	if broker.admin == nil {
		return ""
	}
	return broker.admin.URL()
}
