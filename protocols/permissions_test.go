package protocols_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// step is what a protocol refuses in one way.
type step int

const (
	sending step = iota
	subscribing
	connecting
)

// forbidden is how each protocol refuses each step.
var forbidden = map[string][3]string{
	"amqp":      {"amqp:unauthorized-access", "amqp:unauthorized-access", "amqp:unauthorized-access"},
	"mqtt5":     {"PUBACK 0x87", "SUBACK 0x87", "CONNACK 0x87"},
	"mqtt3.1.1": {"closed", "SUBACK 0x80", "CONNACK 0x05"},
	"mqtt3.1":   {"closed", "closed", "CONNACK 0x05"},
	"stomp":     {"ERROR", "ERROR", "ERROR"},
	"tcp":       {"ErrForbidden", "ErrForbidden", "ErrForbidden"},
	"in-vm":     {"ErrForbidden", "ErrForbidden", "ErrForbidden"},
	"operator":  {"not allowed"},
}

var (
	everyProtocol = slices.Sorted(maps.Keys(dialers))
	onlyMQTT      = []string{"mqtt5", "mqtt3.1.1", "mqtt3.1"}
	notMQTT       = []string{"amqp", "stomp", "tcp", "in-vm"}
	onlyOperator  = []string{"operator"}
)

// attempt is one user on one protocol.
type attempt struct {
	*stage
	protocol string
	as       who
	roles    []string
}

func (a attempt) client() client { return a.connect(a.protocol, a.as) }

func (a attempt) operator() core.Operator {
	return a.Core.Operate(&access.Identity{User: a.as.user, Roles: a.roles})
}

// existing makes a queue, and returns its name.
func (a attempt) existing(kind settings.RoutingType, durable bool) string {
	name := fresh("existing")
	must(a.t, a.Core.Operate(access.System()).CreateQueue(core.NewQueue{Name: name, Address: name, RoutingType: kind, Durable: durable}))
	return name
}

func (a attempt) queue() message.Destination { return queue(a.existing(settings.Anycast, true)) }

func (a attempt) topic() message.Destination { return topic(a.existing(settings.Multicast, true)) }

// delivers checks that a send arrives if it succeeds, and only then.
func (a attempt) delivers(watched message.Destination, send func() error) error {
	watcher := a.trusted()
	must(a.t, watcher.subscribe(reading{from: watched}))
	err := send()
	if err == nil {
		expect(a.t, watcher, "hello")
	} else if watched.Kind != message.TemporaryQueue {
		must(a.t, a.trusted().send(watched, "marker"))
		expect(a.t, watcher, "marker")
	}
	return err
}

// reads checks that a consumer which is let in gets what is sent to an address.
func (a attempt) reads(wanted reading, sentTo message.Destination) error {
	if sentTo.Kind == message.Queue {
		must(a.t, a.trusted().send(sentTo, "hello"))
	}
	a.as.keep = wanted.durable
	reader := a.client()
	err := reader.subscribe(wanted)
	if err == nil {
		if sentTo.Kind != message.Queue {
			must(a.t, a.trusted().send(sentTo, "hello"))
		}
		expect(a.t, reader, "hello")
	}
	return err
}

func withWill(to message.Destination, delaySeconds uint32) func(*packets.Packet) {
	return func(connect *packets.Packet) {
		connect.Connect.WillFlag, connect.Connect.WillTopic, connect.Connect.WillPayload = true, topicOf(to), []byte("hello")
		connect.Connect.WillQos, connect.Connect.WillProperties.WillDelayInterval = 1, delaySeconds
	}
}

// A path is tried by a user who has just what it needs, and for each of those
// permissions by one who has all but that.
var paths = []struct {
	name      string
	protocols []string
	needs     string
	step      step
	try       func(a attempt) error
}{
	{"send to a queue", everyProtocol, "send", sending, func(a attempt) error {
		to := a.queue()
		return a.delivers(to, func() error { return a.client().send(to, "hello") })
	}},
	{"send to a topic", everyProtocol, "send", sending, func(a attempt) error {
		to := a.topic()
		return a.delivers(to, func() error { return a.client().send(to, "hello") })
	}},
	{"send to address::queue", everyProtocol, "send", sending, func(a attempt) error {
		name := a.queue().Name
		return a.delivers(queue(name), func() error { return a.client().send(queue(name+"::"+name), "hello") })
	}},
	{"send a large message", everyProtocol, "send", sending, func(a attempt) error {
		return a.client().send(a.queue(), strings.Repeat("x", 200<<10))
	}},
	{"send to a new queue", everyProtocol, "send createAddress createDurableQueue", sending, func(a attempt) error {
		return a.client().send(queue(fresh("new")), "hello")
	}},
	{"send to a new topic", notMQTT, "send createAddress", sending, func(a attempt) error {
		return a.client().send(topic(fresh("new")), "hello")
	}},
	{"publish to a new topic", onlyMQTT, "send", sending, func(a attempt) error {
		return a.client().send(topic(fresh("new")), "hello")
	}},
	{"anonymous relay", []string{"amqp"}, "send", sending, func(a attempt) error {
		to, relay := a.queue(), a.client().(*amqpClient)
		relay.relay = true
		return a.delivers(to, func() error { return relay.send(to, "hello") })
	}},
	{"anonymous relay to a new queue", []string{"amqp"}, "send createAddress createDurableQueue", sending, func(a attempt) error {
		relay := a.client().(*amqpClient)
		relay.relay = true
		return relay.send(queue(fresh("new")), "hello")
	}},
	{"send in a transaction", []string{"stomp", "in-vm"}, "send", sending, func(a attempt) error {
		to, sender := a.queue(), a.client()
		return a.delivers(to, func() error {
			if script, is := sender.(*stompClient); is {
				must(a.t, script.ask("BEGIN", "", "transaction=t"))
				return cmp.Or(script.send(to, "hello", "transaction=t"), script.ask("COMMIT", "", "transaction=t"))
			}
			transaction, err := sender.(*goClient).connection.Begin(a.within())
			must(a.t, err)
			return goError(cmp.Or(transaction.Send(a.within(), to, message.Message{Body: []byte("hello")}), transaction.Commit(a.within())))
		})
	}},
	{"reply to a temporary queue", everyProtocol, "send", sending, func(a attempt) error {
		to, err := a.trusted().(jmsLike).temporary()
		must(a.t, err)
		return a.client().send(to, "hello")
	}},
	{"set a retained message", onlyMQTT, "send", sending, func(a attempt) error {
		to := topic(fresh("state"))
		err := a.client().(*mqttClient).retain(to, "hello")
		if _, _, missing := (*a.inspector).ReadRetained(to.Name); (missing == nil) != (err == nil) {
			a.t.Errorf("the publish gave %v, and the look-up %v", err, missing)
		}
		return err
	}},
	{"clear a retained message", onlyMQTT, "send", sending, func(a attempt) error {
		to := topic(fresh("state"))
		must(a.t, a.connect("mqtt5", named("owner")).(*mqttClient).retain(to, "hello"))
		err := a.client().(*mqttClient).retain(to, "")
		if _, _, missing := (*a.inspector).ReadRetained(to.Name); (missing == nil) == (err == nil) {
			a.t.Errorf("the publish gave %v, and the look-up %v", err, missing)
		}
		return err
	}},
	{"leave a will", onlyMQTT, "send", connecting, func(a attempt) error {
		to := a.topic()
		a.as.mqtt = withWill(to, 0)
		return a.delivers(to, func() error {
			dying, err := a.try(a.protocol, a.as)
			dying.close()
			return err
		})
	}},

	{"consume from a queue", everyProtocol, "consume", subscribing, func(a attempt) error {
		from := a.queue()
		return a.reads(reading{from: from}, from)
	}},
	{"consume from address::queue", everyProtocol, "consume", subscribing, func(a attempt) error {
		from := a.queue()
		return a.reads(reading{from: queue(from.Name + "::" + from.Name)}, from)
	}},
	{"consume from a new queue", everyProtocol, "consume createAddress createDurableQueue", subscribing, func(a attempt) error {
		return a.client().subscribe(reading{from: queue(fresh("new"))})
	}},
	{"browse", notMQTT, "browse", subscribing, func(a attempt) error {
		from := a.queue()
		return a.reads(reading{from: from, browse: true}, from)
	}},
	{"subscribe", everyProtocol, "consume createNonDurableQueue", subscribing, func(a attempt) error {
		from := a.topic()
		return a.reads(reading{from: from}, from)
	}},
	{"subscribe to a wildcard", everyProtocol, "consume createNonDurableQueue createAddress", subscribing, func(a attempt) error {
		name := fresh("tree")
		return a.reads(reading{from: topic(name + ".*")}, topic(name+".leaf"))
	}},
	{"subscribe durably", everyProtocol, "consume createDurableQueue", subscribing, func(a attempt) error {
		from := a.topic()
		return a.reads(reading{from: from, durable: true}, from)
	}},
	{"share a subscription", []string{"amqp", "tcp", "in-vm"}, "consume createNonDurableQueue", subscribing, func(a attempt) error {
		from := a.topic()
		return a.reads(reading{from: from, shared: true}, from)
	}},
	{"share a durable subscription", append([]string{"amqp", "tcp", "in-vm"}, onlyMQTT...), "consume createDurableQueue", subscribing, func(a attempt) error {
		from := a.topic()
		return a.reads(reading{from: from, shared: true, durable: true}, from)
	}},
	{"get a retained message", onlyMQTT, "consume createNonDurableQueue", subscribing, func(a attempt) error {
		from, reader := a.topic(), a.client().(*mqttClient)
		must(a.t, a.connect("mqtt5", named("owner")).(*mqttClient).retain(from, "hello"))
		err := reader.subscribe(reading{from: from})
		if err == nil {
			expect(a.t, reader, "hello")
		} else if _, _ = reader.ask(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}}); len(reader.early) > 0 {
			a.t.Error("a refused subscription got the retained message")
		}
		return err
	}},
	{"end a durable subscription", notMQTT, "consume createDurableQueue deleteDurableQueue", subscribing, func(a attempt) error {
		reader := a.client()
		if err := reader.subscribe(reading{from: a.topic(), durable: true}); err != nil {
			return err
		}
		return reader.(jmsLike).unsubscribe()
	}},
	{"make a temporary queue", notMQTT, "createNonDurableQueue", subscribing, func(a attempt) error {
		_, err := a.client().(jmsLike).temporary()
		return err
	}},

	{"take a connected user's client id", append([]string{"amqp", "stomp", "tcp"}, onlyMQTT...), "manage", connecting, func(a attempt) error {
		owner := named("owner")
		owner.clientID = fresh("taken")
		first := a.connect(a.protocol, owner)
		a.as.clientID = owner.clientID
		_, err := a.try(a.protocol, a.as)
		if err != nil {
			must(a.t, first.send(a.queue(), "undisturbed"))
		}
		return err
	}},
	{"take a stored session", onlyMQTT, "manage", connecting, func(a attempt) error {
		owner := named("owner")
		owner.clientID, owner.keep = fresh("taken"), true
		_, _ = a.connect(a.protocol, owner).(*mqttClient).ask(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}})
		a.as.clientID = owner.clientID
		_, err := a.try(a.protocol, a.as)
		return err
	}},
	{"read another's subscription by name", everyProtocol, "consume manage", subscribing, func(a attempt) error {
		owner, from := named("owner"), a.topic()
		owner.clientID = fresh("taken")
		first := a.connect("in-vm", owner)
		must(a.t, first.subscribe(reading{from: from, durable: true}))
		first.close()
		return a.reads(reading{from: queue(from.Name + "::" + owner.clientID + ".sub")}, from)
	}},

	{"view a queue", onlyOperator, "view", sending, func(a attempt) error {
		_, err := a.operator().Queue(a.queue().Name)
		return err
	}},
	{"pause a queue", onlyOperator, "edit", sending, func(a attempt) error { return a.operator().Pause(a.queue().Name, true) }},
	{"delete a durable queue", onlyOperator, "deleteDurableQueue", sending, func(a attempt) error {
		return a.operator().DeleteQueue(a.queue().Name, false)
	}},
	{"delete another queue", onlyOperator, "deleteNonDurableQueue", sending, func(a attempt) error {
		return a.operator().DeleteQueue(a.existing(settings.Anycast, false), false)
	}},
	{"delete an address", onlyOperator, "deleteAddress", sending, func(a attempt) error {
		name := fresh("existing")
		must(a.t, a.Core.Operate(access.System()).CreateAddress(name, settings.Multicast))
		return a.operator().DeleteAddress(name)
	}},
}

func TestEveryPermissionOnEveryPath(t *testing.T) {
	t.Parallel()
	// Each permission is given to the role of its name.
	role := func(permission access.Permission) []string { return []string{permission.String()} }
	rules := settings.SecuritySetting{
		Match: "#", Send: role(access.Send), Consume: role(access.Consume), Browse: role(access.Browse),
		CreateAddress: role(access.CreateAddress), DeleteAddress: role(access.DeleteAddress),
		CreateDurableQueue: role(access.CreateDurableQueue), DeleteDurableQueue: role(access.DeleteDurableQueue),
		CreateNonDurableQueue: role(access.CreateNonDurableQueue), DeleteNonDurableQueue: role(access.DeleteNonDurableQueue),
		View: role(access.View), Edit: role(access.Edit), Manage: role(access.Manage),
	}
	var all []string
	for permission := access.Send; permission <= access.Manage; permission++ {
		all = append(all, permission.String())
	}
	roles := map[string][]string{"owner": all}
	for index, path := range paths {
		roles[fmt.Sprint("just-enough-", index)] = strings.Fields(path.needs)
		for lacking := range strings.FieldsSeq(path.needs) {
			// An operator who may manage needs no other permission.
			roles["without-"+lacking] = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == lacking || name == "manage" })
		}
	}
	var users []userfile.User
	for name, held := range roles {
		users = append(users, user(name, held...))
	}
	for _, permission := range all {
		if roles["without-"+permission] == nil {
			t.Errorf("no path needs %s", permission)
		}
	}
	s := newStage(t, settings.Config{PersistenceEnabled: new(true), SecuritySettings: []settings.SecuritySetting{rules}}, users...)

	for index, path := range paths {
		for _, protocol := range path.protocols {
			try := func(s *stage, name string) error { return path.try(attempt{s, protocol, named(name), roles[name]}) }
			s.run(path.name+"/"+protocol+"/allowed", func(t *testing.T, s *stage) { must(t, try(s, fmt.Sprint("just-enough-", index))) })
			for lacking := range strings.FieldsSeq(path.needs) {
				s.run(path.name+"/"+protocol+"/without "+lacking, func(t *testing.T, s *stage) {
					words := fmt.Sprintf(`user "without-%s" lacks the permission %[1]s on`, lacking)
					if lacking == "manage" {
						words = "belongs to another user"
					}
					refused(t, try(s, "without-"+lacking), forbidden[protocol][path.step], words)
				})
			}
		}
	}
}

func TestADeviceIsConfinedToItsOwnTopics(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{SecuritySettings: []settings.SecuritySetting{allowing("devices.{user}.#", "device")}}, user("lamp", "device"))
	for _, protocol := range everyProtocol {
		s.run(protocol, func(t *testing.T, s *stage) {
			lamp := s.connect(protocol, named("lamp"))
			must(t, lamp.subscribe(reading{from: topic("devices.lamp.#")}))
			must(t, lamp.send(topic("devices.lamp.state"), "on"))
			expect(t, lamp, "on")
			refused(t, lamp.send(topic("devices.door.state"), "open"), forbidden[protocol][sending], "send")
			for _, others := range []string{"devices.door.state", "devices.*.state", "devices.#", "#"} {
				refused(t, s.connect(protocol, named("lamp")).subscribe(reading{from: topic(others)}), forbidden[protocol][subscribing], "consume")
			}
		})
	}
}

func TestAReloadEndsWhatIsNoLongerAllowed(t *testing.T) {
	t.Parallel()
	ended := map[string]string{
		"amqp": "amqp:unauthorized-access", "mqtt5": "DISCONNECT 0x87", "mqtt3.1.1": "closed", "stomp": "ERROR", "tcp": "ErrForbidden", "in-vm": "ErrForbidden",
	}
	s := newStage(t, settings.Config{}, user("ada", "staff"))
	readers, senders := map[string]client{}, map[string]client{}
	for protocol := range ended {
		readers[protocol], senders[protocol] = s.connect(protocol, named("ada")), s.connect(protocol, named("ada"))
		must(t, readers[protocol].subscribe(reading{from: topic("quiet")}))
		must(t, senders[protocol].send(topic("news"), "before"))
	}
	s.reload(allowing("#", "others"))
	for protocol, code := range ended {
		_, err := readers[protocol].receive()
		refused(t, err, code, "permission consume")
		refused(t, senders[protocol].send(topic("news"), "after"), forbidden[protocol][sending], "permission send")
	}
}

func TestLimitsOfAUser(t *testing.T) {
	t.Parallel()
	codes := map[string][2]string{
		"amqp": {"amqp:resource-limit-exceeded", "amqp:resource-limit-exceeded"}, "mqtt5": {"CONNACK 0x97", "SUBACK 0x97"},
		"mqtt3.1.1": {"CONNACK 0x03", "SUBACK 0x80"}, "stomp": {"ERROR", "ERROR"}, "tcp": {"ErrFull", "ErrFull"}, "in-vm": {"ErrFull", "ErrFull"},
	}
	var users []userfile.User
	for protocol := range codes {
		users = append(users, user(protocol))
	}
	s := newStage(t, settings.Config{ResourceLimits: []settings.ResourceLimit{{Match: "*", MaxConnections: new(2), MaxQueues: new(1)}}}, users...)
	for protocol, code := range codes {
		first, second := s.connect(protocol, named(protocol)), s.connect(protocol, named(protocol))
		_, err := s.try(protocol, named(protocol))
		refused(t, err, code[0], "max-connections")
		must(t, first.subscribe(reading{from: topic("news")}))
		refused(t, second.subscribe(reading{from: topic("news")}), code[1], "max-queues")
	}
}

func TestADeviceAtItsLimitReplacesItsOwnConnection(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{ResourceLimits: []settings.ResourceLimit{{Match: "*", MaxConnections: new(1)}}}, user("lamp"), user("pump"))
	lamp := who{user: "lamp", password: secret, clientID: "lamp-1", mqtt: withWill(topic("gone"), 0)}
	previous := s.connect("mqtt5", lamp)
	for _, lamp.keep = range []bool{false, true, true, false} {
		next := s.connect("mqtt5", lamp)
		refused(t, awaitEnd(previous), "DISCONNECT 0x8E", "")
		previous = next
	}

	s.connect("mqtt5", named("pump"))
	for _, beyond := range []who{named("lamp"), {user: "pump", password: secret, clientID: "lamp-1"}} {
		_, err := s.try("mqtt5", beyond)
		refused(t, err, "CONNACK 0x97", "max-connections")
	}
	must(t, previous.send(topic("state"), "still here"))
}

func TestStampsCannotBeForged(t *testing.T) {
	t.Parallel()
	var forged []string
	for _, name := range []string{"_AMQ_VALIDATED_USER", "_TRIVIUM_CLIENT_ID", "_AMQ_INGRESS_TIMESTAMP", "JMSXUserID", "ingress-timestamp", "x-opt-ingress-time"} {
		for _, spelling := range []string{name, name, strings.ToLower(name), " " + name + " ", "property-" + name, "\uFEFF" + name} {
			forged = append(forged, spelling+"=forged")
		}
	}
	check := func(t *testing.T, protocol string, got received, clientID string) {
		t.Helper()
		text := "\n" + strings.Join(got.properties, "\n") + "\n"
		wanted := []string{"\nkept=yes\n", "\n_AMQ_VALIDATED_USER=ada\n", "\n_TRIVIUM_CLIENT_ID=" + clientID + "\n", "\n_AMQ_INGRESS_TIMESTAMP="}
		wanted = append(wanted, map[string][]string{
			"amqp": {"\nJMSXUserID=ada\n", "\nx-opt-ingress-time="}, "stomp": {"\nJMSXUserID=ada\n", "\ningress-timestamp="},
		}[protocol]...)
		// The AMQP sender repeats its properties as annotations.
		if strings.Contains(text, "forged") || strings.Count(text, wanted[0]) == 0 ||
			slices.ContainsFunc(wanted[1:], func(line string) bool { return strings.Count(text, line) != 1 }) {
			t.Errorf("%s got %q", protocol, got.properties)
		}
	}
	forged = append(forged, "kept=yes")
	s := newStage(t, settings.Config{PopulateValidatedUser: true}, user("ada"), user("bob"))
	withProperties := []string{"amqp", "mqtt5", "stomp", "tcp", "in-vm"}
	for _, sender := range withProperties {
		s.run(sender, func(t *testing.T, s *stage) {
			to, readers := topic(fresh("news")), map[string]client{}
			for _, protocol := range withProperties {
				readers[protocol] = s.connect(protocol, named("bob"))
				must(t, readers[protocol].subscribe(reading{from: to, selector: "JMSXUserID = 'ada'"}))
			}
			ada := who{user: "ada", password: secret, clientID: fresh("ada")}
			must(t, s.connect(sender, ada).send(to, "hello", forged...))
			for protocol, reader := range readers {
				check(t, protocol, expect(t, reader, "hello"), ada.clientID)
			}
		})
	}
	s.run("retained messages and wills", func(t *testing.T, s *stage) {
		ada := who{user: "ada", password: secret, clientID: "lamp", mqtt: func(connect *packets.Packet) {
			withWill(topic("will"), 0)(connect)
			connect.Connect.WillRetain, connect.Connect.WillProperties.User = true, mqttPublish(topic("will"), "", forged...).Properties.User
		}}
		live, lamp := s.connect("stomp", named("bob")), s.connect("mqtt5", ada).(*mqttClient)
		must(t, live.subscribe(reading{from: topic("will")}))
		must(t, lamp.retain(topic("state"), "hello", forged...))
		lamp.close()
		check(t, "stomp", expect(t, live, "hello"), "lamp")
		for _, name := range []string{"state", "will"} {
			late := s.connect("mqtt5", named("bob"))
			must(t, late.subscribe(reading{from: topic(name)}))
			check(t, "mqtt5", expect(t, late, "hello"), "lamp")
		}
	})
}

func TestOnlyItsOwnerReadsATemporaryQueue(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{}, user("ada"))
	replies, err := s.trusted().(jmsLike).temporary()
	must(t, err)
	for _, protocol := range everyProtocol {
		err := s.connect(protocol, named("ada")).subscribe(reading{from: queue(replies.Name)})
		refused(t, err, forbidden[protocol][subscribing], "only the connection that created")
	}
}
