package invm

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/internal/sealed"
)

var errStandby = fmt.Errorf("%w: the broker is a standby", connectors.ErrDisconnected)

// Switch is the connector of a broker whose cores come and go. A connection ends with its core.
type Switch struct {
	sealed.Mark
	standby func() bool
	current atomic.Pointer[Connector]
}

// NewSwitch returns a connector. standby tells a broker that may serve again from one that has stopped.
func NewSwitch(standby func() bool) *Switch { return &Switch{standby: standby} }

// Attach sends new connections to a core, until detach ends them all.
func (s *Switch) Attach(broker *core.Broker) (detach func()) {
	connector := New(broker)
	s.current.Store(connector)
	return func() {
		s.current.Store(nil)
		connector.Close()
	}
}

// Connect opens a connection to the core that serves.
func (s *Switch) Connect(ctx context.Context, options connectors.ConnectOptions) (connectors.Connection, error) {
	if connector := s.current.Load(); connector != nil {
		return connector.Connect(ctx, options)
	}
	if s.standby() {
		return nil, errStandby
	}
	return nil, errStopped
}
