// Package stomp serves STOMP 1.0, 1.1 and 1.2 as a state machine free of I/O. It
// is a part of the broker and not for import.
//
// docs/stomp.md describes what clients see.
package stomp

import (
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

type protocol struct {
	broker    *core.Broker
	clientIDs *protocols.ClientIDs
}

// New returns the protocol for one broker.
func New(broker *core.Broker) (protocols.Protocol, error) {
	return protocol{broker, new(protocols.ClientIDs)}, nil
}

func (protocol) Name() string { return "stomp" }

func (protocol) Close() {}

func (protocol protocol) Open(transport protocols.Transport) protocols.Session {
	session := &session{
		broker:    protocol.broker,
		transport: transport,
		clientIDs: protocol.clientIDs,
		parser:    frame.Parser{HeadLimitBytes: protocols.MaxLoginBytes, MaxWholeBytes: maxOpeningBodyBytes, MaxBodyBytes: transport.Options().MaxMessageBytes},
	}
	session.client = protocol.broker.Connect(core.ClientOptions{
		Protocol: protocol.Name(), RemoteAddress: transport.RemoteAddress(), Wake: transport.Wake, Kill: session.kill,
	})
	session.onSync = session.synced
	return session
}
