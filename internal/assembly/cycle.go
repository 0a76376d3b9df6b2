package assembly

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/failover"
)

func (broker *Broker) paired() bool { return broker.config.HAPolicy.Role != "" }

func (broker *Broker) pairLog() *slog.Logger {
	return broker.config.Logger.With("component", "failover", "role", broker.config.HAPolicy.Role)
}

// join tries the store's lock once.
func (broker *Broker) join() (*service, error) {
	seat, err := failover.Join(broker.ctx, &broker.config)
	if err != nil {
		return nil, err
	}
	seat.Describe(broker.advertisedURL(), "")
	broker.seat.Store(seat)
	term, err := seat.Try(broker.ctx)
	if err != nil {
		return nil, err
	}
	if term == nil {
		seat.Announce(broker.ctx, failover.Standby)
		return nil, nil
	}
	return broker.activate(term)
}

// run takes the broker from serving to standing by and back, until it stops. current may be nil.
func (broker *Broker) run(current *service) {
	defer close(broker.stopped)
	for broker.ctx.Err() == nil {
		if current == nil {
			current = broker.standBy()
			continue
		}
		<-current.ctx.Done()
		switch cause := context.Cause(current.ctx); {
		case broker.ctx.Err() != nil:
		case broker.paired():
			broker.stepDown(current, cause)
			current = nil
		default:
			broker.fail(fmt.Errorf("the broker has stopped: %w", cause))
		}
	}
	if cause := broker.Err(); cause != nil {
		broker.config.Logger.Error("stopping after a failure", "error", cause)
	}
	if current != nil {
		current.stop()
		current.release(broker.Err() == nil)
	}
	if seat := broker.seat.Load(); seat != nil {
		seat.Leave()
	}
	if broker.admin != nil {
		broker.admin.Stop()
	}
	if broker.logins != nil {
		broker.logins.Close()
	}
}

func (broker *Broker) standBy() *service {
	broker.pairLog().Info("standing by until the store is this broker's to take")
	term := broker.seat.Load().Await(broker.ctx)
	if term == nil {
		return nil
	}
	next, err := broker.activate(term)
	if err != nil {
		broker.fail(fmt.Errorf("the broker could not take over: %w", err))
	}
	return next
}

// activate returns neither a service nor an error if a broker of a pair lost its term meanwhile.
func (broker *Broker) activate(term *failover.Term) (*service, error) {
	began := time.Now()
	next := newService(broker, term)
	if err := next.start(); err != nil {
		overtaken := next.overtaken() || broker.ctx.Err() != nil && broker.paired()
		if overtaken && broker.ctx.Err() == nil {
			broker.pairLog().Warn("the broker had to give the store up before it could serve",
				"reason", context.Cause(term.Context()), "after", time.Since(began).Round(time.Millisecond))
		}
		next.stop()
		next.release(false)
		if overtaken {
			return nil, nil
		}
		return nil, err
	}
	if seat := broker.seat.Load(); seat != nil {
		seat.Describe(broker.advertisedURL(), next.core.NodeID())
		seat.Announce(next.ctx, failover.Active)
	}
	if broker.paired() {
		broker.pairLog().Info("the broker is active", "after", time.Since(began).Round(time.Millisecond))
	}
	return next, nil
}

func (broker *Broker) stepDown(current *service, cause error) {
	level := slog.LevelWarn
	if errors.Is(cause, failover.ErrFailback) {
		level = slog.LevelInfo
	}
	broker.pairLog().Log(context.Background(), level, "the broker stops serving", "reason", cause)
	patience := broker.stopPatience()
	defer time.AfterFunc(patience, func() {
		broker.fail(fmt.Errorf("the broker has not stepped down within %s, so a part of it has hung", patience))
	}).Stop()
	current.stop()
	current.release(false)
	// What had hung is gone, and a standby is healthy.
	broker.analyzer.Store(nil)
}

// advertisedURL is where the other broker of a pair tells Qpid JMS to find this one: the
// cluster's connector for it, or else the first acceptor for AMQP, if possible not on loopback.
func (broker *Broker) advertisedURL() string {
	config := &broker.config
	for _, cluster := range config.ClusterConnections {
		if index := slices.IndexFunc(config.Connectors, func(one settings.Connector) bool { return one.Name == cluster.ConnectorRef }); index >= 0 {
			return config.Connectors[index].URL
		}
	}
	local := ""
	for index, endpoint := range broker.Endpoints() {
		acceptor := &config.Acceptors[index]
		if endpoint.Port == 0 || acceptor.ProxyProtocolEnabled || len(acceptor.Protocols) > 0 && !slices.Contains(acceptor.Protocols, "amqp") {
			continue
		}
		switch address, _ := netip.ParseAddr(endpoint.Host); {
		case address.IsUnspecified():
			if name, err := os.Hostname(); err == nil {
				endpoint.Host = name
				return endpoint.String()
			}
		case !address.IsLoopback() && endpoint.Host != "localhost":
			return endpoint.String()
		case local == "":
			local = endpoint.String()
		}
	}
	return local
}
