// Package trivium embeds the Trivium message broker in a Go program.
//
//	server, err := trivium.Start(trivium.Config{
//		DataDirectory: "data",
//		Acceptors:     []trivium.Acceptor{{URL: "tcp://127.0.0.1:61616"}},
//	})
//	if err != nil {
//		return err
//	}
//	defer server.Stop()
//
// [Config] has the settings. The program's own messages go through
// [Server.Connector]. Servers share no state, so one process can run many.
//
// This package, [connectors] and [github.com/trivium-mq/trivium/core/message] are
// the module's API. Its other packages may change in any release.
package trivium

import (
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

// Server is a running broker. Its methods are safe for concurrent use.
type Server struct {
	broker    *assembly.Broker
	connector *invm.Switch
}

// Start checks the configuration, recovers the data and returns once the broker
// serves, or as one of a pair stands by. Without acceptors, only its Connector reaches it.
func Start(config Config) (*Server, error) {
	server := &Server{}
	server.connector = invm.NewSwitch(server.Standby)
	broker, err := assembly.Start(assembly.Options{
		Config: config,
		Protocols: []assembly.Protocol{
			{New: amqp.New, Codec: amqp.Codec},
			{New: mqtt.New, Codec: mqtt.Codec},
			{New: stomp.New, Codec: stomp.Codec},
		},
		Attach: server.connector.Attach,
	})
	if err != nil {
		return nil, err
	}
	server.broker = broker
	return server, nil
}

// URLs returns the acceptors' URLs in their order, with the ports as bound.
// A standby binds none, so until it first serves they are as configured.
func (server *Server) URLs() []string {
	var urls []string
	for _, endpoint := range server.broker.Endpoints() {
		urls = append(urls, endpoint.String())
	}
	return urls
}

// AdminURL returns the admin port's URL, or "" if there is none.
func (server *Server) AdminURL() string { return server.broker.AdminURL() }

// Connector returns the in-VM connector, which uses no socket and no encoding.
// On a standby, its Connect fails with [connectors.ErrDisconnected].
func (server *Server) Connector() connectors.Connector { return server.connector }

// Standby reports that the server is one of a pair, and waits for the other's store.
func (server *Server) Standby() bool { return server.broker.Standby() }

// Reload takes the AddressSettings, SecuritySettings and ResourceLimits of a
// configuration, and ignores the rest. After an error nothing has changed.
func (server *Server) Reload(config Config) error { return server.broker.Reload(config) }

// Done is closed once the server has stopped: by Stop, because its store failed,
// or by the critical analyzer's policy SHUTDOWN. If stopping hangs, Done is
// closed all the same after a while, and Err is not nil.
func (server *Server) Done() <-chan struct{} { return server.broker.Done() }

// Err says why the server failed. It is nil while all is well and after a clean stop.
func (server *Server) Err() error { return server.broker.Err() }

// Stop tells the clients, finishes writing, waits for Done and returns Err. It
// may be called more than once.
func (server *Server) Stop() error { return server.broker.Stop() }
