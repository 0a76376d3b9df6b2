package links_test

import (
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

var (
	quick  = settings.Retry{RetryInterval: 2 * time.Millisecond, MaxRetryInterval: 20 * time.Millisecond, ConnectionTTL: time.Hour}
	secret = settings.Secret{Value: "open sesame"}

	must, queue, topic          = linktest.Must, linktest.Queue, linktest.Topic
	durable, numbered, bodiesOf = linktest.Durable, linktest.Numbered, linktest.Bodies
)

// site has the users admin and guest. It names destinations as a client that states no routing type.
type site struct{ *linktest.Site }

func newSite(t *testing.T, name string) *site {
	t.Helper()
	s := &site{linktest.NewSite(t, name, assembly.Protocol{New: mqtt.New, Codec: mqtt.Codec}, assembly.Protocol{New: stomp.New, Codec: stomp.Codec})}
	s.ClientID = "test"
	hash := password.Cheap(secret.Value)
	must(t, userfile.Write(settings.UsersFile(&s.Config),
		userfile.User{Name: "admin", Password: hash, Roles: []string{"admin"}}, userfile.User{Name: "guest", Password: hash, Roles: []string{"guest"}, Certificates: []string{"CN=guest"}}))
	return s
}

// connector returns the name of a new connector to another site.
func (s *site) connector(to *site) []string {
	s.Config.Connectors = append(s.Config.Connectors, settings.Connector{Name: to.Config.Name, URL: to.Door.URL()})
	s.Outward = append(s.Outward, to.Door)
	return []string{to.Config.Name}
}

func (s *site) bridge(to *site, bridge settings.Bridge) *settings.Bridge {
	bridge.Name, bridge.StaticConnectors, bridge.Retry, bridge.Password = "b", s.connector(to), quick, secret
	if bridge.User == "" {
		bridge.User = "admin"
	}
	s.Config.Bridges = append(s.Config.Bridges, bridge)
	return &s.Config.Bridges[len(s.Config.Bridges)-1]
}

func (s *site) start() *site {
	s.T.Helper()
	s.Start()
	return s
}

func (s *site) send(to string, messages ...message.Message) {
	s.T.Helper()
	s.Send(message.Destination{Name: to}, messages...)
}

func (s *site) sendBodies(to string, bodies ...string) {
	s.T.Helper()
	s.SendBodies(message.Destination{Name: to}, bodies...)
}

// receive takes and acks some messages, with the acks safe when it returns.
func (s *site) receive(from, selector string, count int) []message.Message {
	s.T.Helper()
	consumer := s.Open(message.Destination{Name: from}, connectors.ReceiverOptions{Selector: selector})
	defer func() { _ = consumer.Close() }()
	return consumer.Messages(count)
}

// expect takes all that a queue holds, which must be these bodies in this order.
func (s *site) expect(name string, wanted ...string) {
	s.T.Helper()
	s.AwaitCount(name, len(wanted))
	linktest.Same(s.T, bodiesOf(s.receive(name, "", len(wanted))), wanted)
}

func (s *site) link() report.Link {
	s.T.Helper()
	all, err := s.Operator().Links()
	must(s.T, err)
	return all[0]
}

func (s *site) awaitProblem(part string) {
	s.T.Helper()
	brokertest.Eventually(s.T, "a link whose problem says "+part, func() bool { return strings.Contains(s.link().Problem, part) })
}
