package assembly

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/trivium-mq/trivium/acceptors"
	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/analyzer"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/postgres"
	"github.com/trivium-mq/trivium/internal/admin"
	"github.com/trivium-mq/trivium/internal/archive"
	"github.com/trivium-mq/trivium/internal/failover"
	"github.com/trivium-mq/trivium/protocols"
)

// service is all that runs while the broker has the store. A part that never started is nil.
type service struct {
	broker *Broker
	// term is nil if there is no lock to hold.
	term *failover.Term
	// ctx ends with the term, or when the broker begins to stop.
	ctx    context.Context
	cancel context.CancelFunc

	// stores has the durable one first, which is also database if it is in one.
	stores    []store.Store
	database  *postgres.Store
	core      *core.Broker
	protocols []protocols.Protocol
	links     *links.Links
	cluster   *cluster.Node
	detach    func()
	acceptors *acceptors.Server
	analyzer  *analyzer.Analyzer
	active    *admin.Active
}

func newService(broker *Broker, term *failover.Term) *service {
	s := &service{broker: broker, term: term}
	if term == nil {
		s.ctx, s.cancel = context.WithCancel(broker.ctx)
		return s
	}
	ctx, cancel := context.WithCancel(term.Context())
	unlink := context.AfterFunc(broker.ctx, cancel)
	s.ctx, s.cancel = ctx, func() {
		unlink()
		cancel()
	}
	return s
}

func (s *service) start() (err error) {
	broker := s.broker
	config, options := &broker.config, &broker.options
	parts := core.Options{Config: *config, Version: Version(), Authenticator: broker.logins}
	if parts.Store, parts.Spill, err = s.openStores(); err != nil {
		return err
	}
	tracked := links.Track(parts.Store)
	parts.Store = tracked
	for _, protocol := range options.Protocols {
		parts.Codecs = append(parts.Codecs, protocol.Codec)
	}
	if s.core, err = core.Open(parts); err != nil {
		return err
	}
	if s.cluster, err = cluster.New(s.core); err != nil {
		return err
	}
	if seat := broker.seat.Load(); seat != nil {
		seat.OnPartner(func(urls []string) {
			s.core.SetBackupURLs(urls)
			s.cluster.Refresh()
		})
	}
	broker.reloading.Lock()
	defer broker.reloading.Unlock()
	if broker.reloaded != nil {
		if err := s.core.Reload(*broker.reloaded); err != nil {
			return err
		}
	}
	for _, protocol := range options.Protocols {
		served, err := protocol.New(s.core)
		if err != nil {
			return err
		}
		s.protocols = append(s.protocols, served)
	}
	if s.links, err = links.Start(links.Options{Broker: s.core, Store: tracked, Protocols: s.protocols, Codecs: parts.Codecs}); err != nil {
		return err
	}
	s.cluster.Start(s.links, options.Resolver)
	if options.Attach != nil {
		s.detach = options.Attach(s.core)
	}
	if err := s.startAcceptors(); err != nil {
		return err
	}
	s.active = &admin.Active{
		Core: s.core, Protocols: s.protocols, LoopProbes: s.acceptors.Probes(),
		Backup: func(_ context.Context, to io.Writer) error { return archive.Backup(to, s.stores[0]) },
	}
	if s.cluster != nil {
		s.active.Drain, s.active.Rejoin, s.active.RemoveMember = s.cluster.Drain, s.cluster.Rejoin, s.cluster.Remove
	}
	broker.serving.Store(s)
	// The users may have changed since the first clients came.
	s.core.ReviewLogins()
	if *config.CriticalAnalyzer {
		s.startAnalyzer()
	}
	return nil
}

func (s *service) startAcceptors() (err error) {
	broker := s.broker
	// A port that was picked for an earlier term is the one that clients know.
	config := broker.config
	config.Acceptors = slices.Clone(config.Acceptors)
	for index, endpoint := range broker.Endpoints() {
		config.Acceptors[index].URL = endpoint.String()
	}
	if s.acceptors, err = acceptors.Start(acceptors.Options{Config: &config, Protocols: s.protocols, Log: s.core.Log(), QueuedLogins: s.broker.logins.QueuedQuick}); err == nil {
		broker.endpoints.Store(new(s.acceptors.Endpoints()))
	}
	return err
}

// overtaken reports that the term of a broker of a pair has ended. What fails
// then is no failure of the broker, which stands by again.
func (s *service) overtaken() bool {
	return s.broker.paired() && (s.term.Lost() != nil || s.term.Context().Err() != nil)
}

func (s *service) stop() {
	broker := s.broker
	s.cancel()
	if s.analyzer != nil {
		s.analyzer.Stop()
	}
	broker.reloading.Lock()
	broker.serving.Store(nil)
	broker.reloading.Unlock()
	if seat := broker.seat.Load(); seat != nil {
		seat.OnPartner(nil)
	}
	if broker.admin != nil {
		broker.admin.Release()
	}
	if s.acceptors != nil {
		s.acceptors.Stop()
	}
	// Only now, so that the clients that wait for it are sent on to the other broker, not refused.
	if s.database != nil {
		if err := s.term.Lost(); err != nil {
			s.database.Fail(err)
		}
	}
	s.cluster.Close()
	if s.links != nil {
		s.links.Close()
	}
	if s.detach != nil {
		s.detach()
	}
	for _, protocol := range s.protocols {
		protocol.Close()
	}
	// Only now, so that a hung probe does not keep the clients waiting.
	if s.analyzer != nil {
		s.analyzer.Wait()
	}
	if s.core != nil {
		s.core.Close()
	}
	for _, opened := range slices.Backward(s.stores) {
		if err := opened.Close(); err != nil && !s.overtaken() {
			broker.noteFailure(fmt.Errorf("cannot close the store: %w", err))
		}
	}
}

// release follows stop. shutdown says that the broker was told to stop, and has not failed.
func (s *service) release(shutdown bool) {
	if s.term != nil {
		s.term.Release(shutdown)
	}
}
