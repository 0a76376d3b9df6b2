package protocols_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

func device(name string) who { return who{user: name, password: secret, clientID: name, keep: true} }

func (s *stage) session(clientID string) report.MQTTSession {
	page, _ := (*s.inspector).Sessions(clientID, "", 1)
	return append(page, report.MQTTSession{})[0]
}

func (s *stage) hangUp(leaving client, clientID string) {
	leaving.close()
	s.eventually(clientID+" is offline", func() bool { return !s.session(clientID).Connected })
}

func TestAStoredWillIsCheckedWhenItIsPublished(t *testing.T) {
	t.Parallel()
	names := []string{"removed", "demoted", "kept"}
	s := newStage(t, settings.Config{
		PersistenceEnabled: new(true), PopulateValidatedUser: true, SecuritySettings: []settings.SecuritySetting{allowing("#", "device")},
	}, user("removed", "device"), user("demoted", "device"), user("kept", "device"), user("eve", "device"))
	for _, name := range names {
		as := device(name)
		as.mqtt = withWill(queue("wills"), 3000)
		s.connect("mqtt5", as)
	}
	s.Stop()
	must(t, userfile.Write(s.config.Logins.UsersFile, user("demoted"), user("kept", "device"), user("eve", "device")))
	s.Restart()

	_, err := s.try("mqtt5", who{user: "eve", password: secret, clientID: "kept"})
	refused(t, err, "CONNACK 0x87", "another user")
	// The end of a session brings its will forward.
	for _, name := range names {
		must(t, (*s.inspector).DeleteSession(s.within(), name))
	}
	watcher := s.trusted()
	must(t, watcher.subscribe(reading{from: queue("wills")}))
	if got := expect(t, watcher, "hello"); !slices.Contains(got.properties, "_AMQ_VALIDATED_USER=kept") {
		t.Errorf("the first will has %q", got.properties)
	}
	s.awaitLog("an MQTT will was refused")
}

func TestTheWillOfALoginThatEnds(t *testing.T) {
	t.Parallel()
	issuer, config := withIssuer(t)
	config.PopulateValidatedUser = true
	s := newStage(t, config, user("eve"), user("ada"))
	watcher := s.trusted()
	must(t, watcher.subscribe(reading{from: topic("wills")}))
	eve := s.connect("mqtt5", who{user: "eve", password: secret, mqtt: withWill(topic("wills"), 0)})
	must(t, userfile.Write(s.config.Logins.UsersFile, user("ada")))
	refused(t, awaitEnd(eve), "DISCONNECT 0x87", "removed")
	briefly(s, issuer, func(token string) error {
		_, err := s.try("mqtt5", who{user: "bob", password: token, mqtt: withWill(topic("wills"), 0)})
		return err
	})
	if got := expect(t, watcher, "hello"); !slices.Contains(got.properties, "_AMQ_VALIDATED_USER=bob") {
		t.Errorf("the first will has %q", got.properties)
	}
}

func TestAResumedSubscriptionRestsWithoutItsPermission(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{}, user("lamp", "device"))
	lamp := s.connect("mqtt5", device("lamp"))
	must(t, lamp.subscribe(reading{from: topic("private")}))
	must(t, lamp.subscribe(reading{from: topic("public")}))
	s.hangUp(lamp, "lamp")
	must(t, s.trusted().send(topic("private"), "private"))
	must(t, s.trusted().send(topic("public"), "public"))

	s.reload(allowing("public", "device"))
	lamp = s.connect("mqtt5", device("lamp"))
	expect(t, lamp, "public")
	refused(t, lamp.subscribe(reading{from: topic("private")}), "SUBACK 0x87", "consume")
	s.reload(allowing("#", "device"))
	must(t, lamp.subscribe(reading{from: topic("private")}))
	expect(t, lamp, "private")
}

func TestASessionEndsWithoutAPermissionToDelete(t *testing.T) {
	t.Parallel()
	rules := allowing("#", "device")
	rules.DeleteDurableQueue = nil
	s := newStage(t, settings.Config{SecuritySettings: []settings.SecuritySetting{rules}}, user("lamp", "device"))
	lamp := s.connect("mqtt5", device("lamp"))
	must(t, lamp.subscribe(reading{from: topic("news")}))
	must(t, lamp.subscribe(reading{from: topic("news"), shared: true}))
	s.connect("mqtt5", who{user: "lamp", password: secret, clientID: "lamp"})
	if queues := s.Core.Queues(); len(queues) != 0 {
		t.Errorf("a clean start has left %+v", queues)
	}
}

func TestAnOperatorPagesThroughSessionsAndDeletesThem(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{PersistenceEnabled: new(true)})
	var wanted, listed []string
	var last client
	for index := range 9 {
		wanted = append(wanted, fmt.Sprint("lamp", index))
		last = s.connect("mqtt5", who{clientID: wanted[index], keep: true})
		must(t, last.subscribe(reading{from: topic("news")}))
	}
	s.connect("mqtt5", who{clientID: "door"})
	for after, more := "", true; more; more = after != "" {
		var page []report.MQTTSession
		page, after = (*s.inspector).Sessions("amp", after, 2)
		for _, session := range page {
			listed = append(listed, session.ClientID)
		}
	}
	if got := s.session("lamp8"); !slices.Equal(listed, wanted) || !got.Connected || !got.Persistent || fmt.Sprint(got.Subscriptions, got.Queues) != "[news] [$mqtt.lamp8.news]" {
		t.Errorf("listed %v, the last as %+v", listed, got)
	}
	must(t, (*s.inspector).DeleteSession(s.within(), "lamp8"))
	refused(t, awaitEnd(last), "DISCONNECT 0x98", "deleted")
	s.Restart()
	if err := (*s.inspector).DeleteSession(s.within(), "lamp8"); !errors.Is(err, core.ErrNotFound) || len(s.Core.Queues()) != 8 || s.session("lamp0").ExpiresAt.IsZero() {
		t.Errorf("after a restart: %v, %d queues, %+v", err, len(s.Core.Queues()), s.session("lamp0"))
	}
}

func TestAnOperatorPagesThroughRetainedMessagesAndDeletesThem(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{PersistenceEnabled: new(true)})
	lamp := s.connect("mqtt5", who{}).(*mqttClient)
	for _, name := range []string{"b.2", "a.1", "$own.1", "b.1", "a.2"} {
		must(t, lamp.retain(topic(name), "on"))
	}
	list := func(filter string) (topics string) {
		for after, more := "", true; more; more = after != "" {
			page, next, err := (*s.inspector).RetainedMessages(filter, after, 2)
			must(t, err)
			for _, retained := range page {
				topics += retained.Topic + " "
			}
			after = next
		}
		return strings.TrimSpace(topics)
	}
	must(t, (*s.inspector).DeleteRetained(s.within(), "a/2"))
	s.Restart()
	if all, some := list(""), list("+/1"); all != "$own/1 a/1 b/1 b/2" || some != "a/1 b/1" {
		t.Errorf("listed %q and %q", all, some)
	}
	described, read, err := (*s.inspector).ReadRetained("b/2")
	if must(t, err); described.QoS != 1 || string(read.Model().Body) != "on" || read.Address != "b.2" {
		t.Errorf("read %+v", described)
	}
	if _, _, err := (*s.inspector).RetainedMessages("a/#/b", "", 1); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("a bad filter gives %v", err)
	}
}

func TestAForbiddenPublishAtQoS0Disconnects(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{SecuritySettings: []settings.SecuritySetting{allowing("#", "others")}}, user("lamp"))
	publish := mqttPublish(topic("news"), "hello")
	publish.FixedHeader = packets.FixedHeader{Type: packets.Publish}
	_, err := s.connect("mqtt5", named("lamp")).(*mqttClient).ask(publish)
	refused(t, err, "DISCONNECT 0x87", "permission send")
}

func TestSTOMPWithArtemissHabits(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0", BuiltInPrefixes: new(false), ContentLengthDecides: true}}})
	script, program := s.connect("stomp", who{}).(*stompClient), s.trusted().(*goClient)
	must(t, program.subscribe(reading{from: queue("/queue/jobs")}))
	for text, headers := range map[bool][]string{false: {"content-type=text/plain", "content-length=5"}, true: {"content-type=image/png"}} {
		must(t, script.send(queue("jobs"), "hello", headers...))
		delivery, err := program.receiver.Receive(s.within())
		if must(t, err); delivery.Text != text || delivery.ContentType == "text/plain" {
			t.Errorf("%q gave %+v", headers, delivery.Message)
		}
	}
	must(t, script.ask("SUBSCRIBE", "", "destination=requests", "id=1"))
	for sent, seen := range map[string]string{`queue\c//replies`: `queue\c//replies`, "/queue/plain": "/queue/plain"} {
		must(t, script.ask("SEND", "hello", "destination=requests", "reply-to="+sent))
		if got := expect(t, script, "hello"); !slices.Contains(got.properties, "reply-to="+seen) || slices.Contains(got.properties, "content-length=5") {
			t.Errorf("reply-to %s gave %q", sent, got.properties)
		}
	}
	must(t, program.connection.Send(s.within(), queue("requests"), message.Message{ReplyTo: queue("replies")}))
	if got := expect(t, script, ""); !slices.Contains(got.properties, `reply-to=queue\c//replies`) {
		t.Errorf("got %q", got.properties)
	}
}
