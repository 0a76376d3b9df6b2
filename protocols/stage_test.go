package protocols_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

const (
	patience = 60 * time.Second
	secret   = "correct horse"
)

var dialers = map[string]func(*stage, who) (client, error){
	"amqp": dialAMQP, "mqtt5": dialMQTT(5), "mqtt3.1.1": dialMQTT(4), "mqtt3.1": dialMQTT(3), "stomp": dialSTOMP, "tcp": dialTCP, "in-vm": dialInVM,
}

// stage is a broker with all protocols, as one test or subtest uses it.
type stage struct {
	*brokertest.Broker
	t         *testing.T
	config    settings.Config
	inspector *protocols.Inspector
}

func user(name string, roles ...string) userfile.User {
	return userfile.User{Name: name, Password: password.Cheap(secret), Roles: roles}
}

func newStage(t *testing.T, config settings.Config, users ...userfile.User) *stage {
	if len(users) > 0 {
		config.Logins.UsersFile = filepath.Join(t.TempDir(), "users.json")
		must(t, userfile.Write(config.Logins.UsersFile, users...))
	}
	config.PersistenceEnabled = cmp.Or(config.PersistenceEnabled, new(false))
	s := &stage{t: t, config: config, inspector: new(protocols.Inspector)}
	s.Broker = brokertest.Start(t, config,
		brokertest.Protocol{New: amqp.New, Codec: amqp.Codec}, brokertest.Protocol{New: stomp.New, Codec: stomp.Codec},
		brokertest.Protocol{Codec: mqtt.Codec, New: func(broker *core.Broker) (protocols.Protocol, error) {
			served, err := mqtt.New(broker)
			*s.inspector, _ = served.(protocols.Inspector)
			return served, err
		}})
	return s
}

// run is a subtest on the same broker.
func (s *stage) run(name string, test func(t *testing.T, s *stage)) {
	s.t.Run(name, func(t *testing.T) {
		own := *s
		own.t = t
		test(t, &own)
	})
}

func (s *stage) within() context.Context { return within(s.t) }

func (s *stage) url(as who) string {
	if as.secure != nil {
		return s.URLs()[1]
	}
	return s.URLs()[0]
}

func (s *stage) dial(as who) net.Conn {
	_, address, _ := strings.Cut(s.url(as), "://")
	socket, err := net.Dial("tcp", address)
	must(s.t, err)
	if as.secure != nil {
		config := as.secure.Clone()
		config.ServerName = "127.0.0.1"
		socket = tls.Client(socket, config)
	}
	must(s.t, socket.SetDeadline(time.Now().Add(patience)))
	s.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (s *stage) inVM() *invm.Connector {
	connector := invm.New(s.Core)
	s.t.Cleanup(connector.Close)
	return connector
}

func (s *stage) try(protocol string, as who) (client, error) {
	as.clientID = cmp.Or(as.clientID, fresh("client"))
	return dialers[protocol](s, as)
}

func (s *stage) connect(protocol string, as who) client {
	s.t.Helper()
	connected, err := s.try(protocol, as)
	must(s.t, err)
	return connected
}

// trusted is the embedding program.
func (s *stage) trusted() client { return s.connect("in-vm", who{}) }

func (s *stage) reload(rules ...settings.SecuritySetting) {
	config := s.config
	config.SecuritySettings = rules
	must(s.t, s.Core.Reload(settings.WithDefaults(config)))
}

func (s *stage) awaitLog(text string) {
	s.t.Helper()
	brokertest.Eventually(s.t, "a log line with "+text, func() bool { return strings.Contains(s.Log(), text) })
}

func named(name string) who { return who{user: name, password: secret} }

func queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}

func topic(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Topic}
}

var lastName atomic.Int64

func fresh(prefix string) string { return fmt.Sprint(prefix, lastName.Add(1)) }

// allowing gives roles all that a messaging client can use.
func allowing(match string, roles ...string) settings.SecuritySetting {
	return settings.SecuritySetting{
		Match: match, Send: roles, Consume: roles, Browse: roles, CreateAddress: roles,
		CreateDurableQueue: roles, DeleteDurableQueue: roles, CreateNonDurableQueue: roles,
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refused wants an error that starts with code and, where the protocol has room for
// words, has these.
func refused(t *testing.T, err error, code, words string) {
	t.Helper()
	wordless := code == "closed" || strings.HasPrefix(code, "CONNACK 0x0") || code == "SUBACK 0x80"
	if code == "" || err == nil || !strings.HasPrefix(err.Error(), code) || !wordless && !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want %s with %q", err, code, words)
	}
}

func expect(t *testing.T, from client, body string) received {
	t.Helper()
	got, err := from.receive()
	if err != nil || got.body != body {
		t.Fatalf("got %q, %v; want %q", got.body, err, body)
	}
	return got
}

func (s *stage) eventually(what string, condition func() bool) {
	s.t.Helper()
	brokertest.Eventually(s.t, what, condition)
}
