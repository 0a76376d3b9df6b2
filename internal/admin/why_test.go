package admin_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/paho"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

// because waits until the queue's first cause has the code, and the holder if one is named.
func (c caller) because(queue, code, holder string, words ...string) report.Why {
	c.t.Helper()
	var why report.Why
	defer func() { c.t.Logf("%s\n%+v", why.Summary, why.Causes) }()
	brokertest.Eventually(c.t, "the cause "+code, func() bool {
		time.Sleep(20 * time.Millisecond)
		why = get[report.Why](c, "queues/"+url.PathEscape(queue)+"/why")
		if len(why.Causes) == 0 || why.Causes[0].Code != code {
			return false
		}
		holds := func(connection report.Connection) bool { return connection.ClientID == holder }
		missing := func(word string) bool { return !strings.Contains(why.Causes[0].Text, word) }
		return (holder == "" || slices.ContainsFunc(why.Causes[0].Connections, holds)) && !slices.ContainsFunc(words, missing)
	})
	if why.Summary == "" || why.Causes[0].Remedy == "" {
		c.t.Error("the summary or the remedy is missing")
	}
	return why
}

func (c caller) healthy(queue string) {
	c.t.Helper()
	brokertest.Eventually(c.t, "no cause", func() bool { return len(get[report.Why](c, "queues/"+queue+"/why").Causes) == 0 })
}

func text(body string) *goamqp.Message { return goamqp.NewMessage([]byte(body)) }

func grouped(group string) *goamqp.Message {
	return &goamqp.Message{Data: [][]byte{{1}}, Properties: &goamqp.MessageProperties{GroupID: &group}}
}

func withOrders(setting settings.AddressSetting) settings.Config {
	setting.Match = "#"
	return settings.Config{
		Addresses:       []settings.Address{{Name: "orders", Anycast: []settings.Queue{{Name: "orders"}}}},
		AddressSettings: []settings.AddressSetting{setting},
	}
}

var causes = []struct {
	name    string
	setting settings.AddressSetting
	run     func(*testing.T, caller)
}{
	{name: "no consumer", run: func(t *testing.T, c caller) {
		c.healthy("orders")
		c.stomp("script").confirmed("SEND", "one", "destination:/queue/orders")
		c.because("orders", "no-consumer", "", "no consumer")
		receiver := c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		must(t, receiver.AcceptMessage(t.Context(), c.next(receiver)))
		c.healthy("orders")
	}},
	{name: "an MQTT subscriber is away", run: func(t *testing.T, c caller) {
		device := c.mqtt("pump")
		c.subscribe(device, "commands/pump")
		must(t, device.Disconnect(&paho.Disconnect{}))
		queue := get[page[report.MQTTSession]](c, "mqtt/sessions").Items[0].Queues[0]
		c.awaitQueue(queue, "the subscriber to leave", func(q report.Queue) bool { return q.Consumers == 0 })
		c.send("commands.pump", "stop")
		c.because(queue, "no-consumer", "", "away")
	}},
	{name: "no credit", run: func(t *testing.T, c caller) {
		receiver := c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{Credit: -1})
		c.amqpSend("orders", text("one"))
		if why := c.because("orders", "no-credit", "billing", "billing", "no credit"); why.Causes[0].Seconds <= 0 {
			t.Error("it does not say for how long")
		}
		must(t, receiver.IssueCredit(1))
		must(t, receiver.AcceptMessage(t.Context(), c.next(receiver)))
		c.healthy("orders")
	}},
	{name: "an AMQP consumer sits on messages", run: func(t *testing.T, c caller) {
		c.amqpSend("orders", text("one"), text("two"), text("three"))
		c.next(c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{Credit: 2}))
		why := c.because("orders", "unacked", "billing", "billing", "2 unacked messages")
		// The remedy works.
		c.expect(http.StatusNoContent, fmt.Sprint("DELETE connections/", why.Causes[0].Connections[0].ID), "")
		c.awaitQueue("orders", "the messages to return", func(q report.Queue) bool { return q.Ready == 3 })
	}},
	{name: "an MQTT consumer sits on messages", run: func(_ *testing.T, c caller) {
		c.subscribe(c.mqtt("pump"), "$queue/orders")
		c.send("orders", "one")
		c.because("orders", "unacked", "pump", "pump", "1 unacked message")
	}},
	{name: "a STOMP consumer sits on messages", run: func(_ *testing.T, c caller) {
		c.stomp("script").confirmed("SUBSCRIBE", "", "id:1", "destination:/queue/orders", "ack:client")
		c.send("orders", "one")
		c.because("orders", "unacked", "script", "script", "1 unacked message")
	}},
	{name: "an HTTP consumer sits on a message", run: func(_ *testing.T, c caller) {
		c.send("orders", "one")
		c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "")
		why := c.because("orders", "unacked", "", "127.0.0.1", "1 unacked message")
		c.expect(http.StatusNoContent, fmt.Sprint("DELETE connections/", why.Causes[0].Connections[0].ID), "")
		c.awaitQueue("orders", "the message to return", func(q report.Queue) bool { return q.Ready == 1 })
	}},
	{name: "no selector matches", run: func(_ *testing.T, c caller) {
		c.stomp("script").confirmed("SUBSCRIBE", "", "id:1", "destination:/queue/orders", "selector:region = 'EU'")
		c.amqpSend("orders", &goamqp.Message{Data: [][]byte{{1}}, ApplicationProperties: map[string]any{"region": "eu"}})
		c.because("orders", "no-selector-match", "script", "region = 'EU'", "1 waiting message")
	}},
	{name: "a group's owner is stalled", run: func(t *testing.T, c caller) {
		c.amqpSend("orders", grouped("alice"), grouped("alice"), grouped("alice"))
		c.next(c.amqpReceiver("stuck", "orders", goamqp.ReceiverOptions{Credit: 1}))
		c.amqpReceiver("idle", "orders", goamqp.ReceiverOptions{Credit: 10})
		why := c.because("orders", "group-stalled", "stuck", "alice", "stuck", "2 waiting messages")
		for _, cause := range why.Causes {
			if strings.Contains(cause.Text, "idle") {
				t.Errorf("the idle consumer is blamed: %s", cause.Text)
			}
		}
		groups := get[page[report.Group]](c, "queues/orders/groups").Items
		equal(t, "the group", fmt.Sprint(len(groups), groups[0].Name, groups[0].Owner.ClientID), "1alicestuck")
		equal(t, "the consumers found", get[page[report.Consumer]](c, "queues/orders/consumers?search=IDLE").Total, 1)
	}},
	{name: "messages are scheduled", run: func(_ *testing.T, c caller) {
		c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		c.stomp("script").confirmed("SEND", "one", "destination:/queue/orders", "AMQ_SCHEDULED_DELAY:7200000")
		c.because("orders", "scheduled", "", "1 message is scheduled", "due in")
	}},
	{name: "a message loops", setting: settings.AddressSetting{MaxDeliveryAttempts: new(-1)}, run: func(_ *testing.T, c caller) {
		script := c.stomp("script")
		script.confirmed("SUBSCRIBE", "", "id:1", "destination:/queue/orders", "ack:client-individual")
		c.send("orders", "poison")
		for range 5 {
			script.write("NACK", "", "id:"+script.read("MESSAGE")["ack"])
		}
		c.because("orders", "redelivery-loop", "script", "5 times")
	}},
	{name: "a message waits out a redelivery delay", setting: settings.AddressSetting{RedeliveryDelay: new(time.Hour)}, run: func(t *testing.T, c caller) {
		c.amqpSend("orders", text("poison"))
		receiver := c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		must(t, receiver.ModifyMessage(t.Context(), c.next(receiver), &goamqp.ModifyMessageOptions{DeliveryFailed: true}))
		c.because("orders", "redelivery-loop", "billing", "redelivery delay")
	}},
	{name: "a consumer's clock is ahead", run: func(t *testing.T, c caller) {
		c.amqpSend("orders", &goamqp.Message{Data: [][]byte{{1}}, Header: &goamqp.MessageHeader{Priority: 4, TTL: time.Hour}})
		receiver := c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		// This is how Qpid JMS gives back a message that it takes for expired.
		must(t, receiver.ModifyMessage(t.Context(), c.next(receiver), &goamqp.ModifyMessageOptions{DeliveryFailed: true, UndeliverableHere: true}))
		c.because("orders", "clock-skew", "billing", "clock is ahead")
	}},
	{name: "a sender's clock is behind", run: func(_ *testing.T, c caller) {
		c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		c.stomp("script").confirmed("SEND", "one", "destination:/queue/orders", fmt.Sprint("expires:", time.Now().Add(-time.Hour).UnixMilli()))
		c.because("orders", "clock-skew", "", "script", "behind")
	}},
	{name: "the queue is paused", run: func(t *testing.T, c caller) {
		receiver := c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		c.expect(http.StatusNoContent, "POST queues/orders/pause", "")
		c.amqpSend("orders", text("one"))
		equal(t, "the number of causes", len(c.because("orders", "paused", "", "paused").Causes), 1)
		c.expect(http.StatusNoContent, "POST queues/orders/resume", "")
		must(t, receiver.AcceptMessage(t.Context(), c.next(receiver)))
		c.healthy("orders")
	}},
	{name: "messages went to the topic", run: func(_ *testing.T, c caller) {
		c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})
		c.stomp("script").confirmed("SEND", "one", "destination:/topic/orders")
		c.because("orders", "other-routing-type", "", "1 message went to the topic")
	}},
	{name: "messages went to a topic that nobody reads", run: func(_ *testing.T, c caller) {
		c.stomp("script").confirmed("SUBSCRIBE", "", "id:1", "destination:/queue/news")
		c.stomp("other").confirmed("SEND", "one", "destination:/topic/news")
		c.because("news", "other-routing-type", "", "topic")
	}},
	{name: "the consumer reads the topic", run: func(_ *testing.T, c caller) {
		c.stomp("script").confirmed("SUBSCRIBE", "", "id:1", "destination:/topic/orders")
		c.stomp("other").confirmed("SEND", "one", "destination:/queue/orders")
		c.because("orders", "other-routing-type", "script", "read the topic")
	}},
	{name: "producers are blocked by memory", setting: settings.AddressSetting{AddressFullPolicy: settings.Block, MaxSizeBytes: new(settings.Size(4096))}, run: func(t *testing.T, c caller) {
		script := c.stomp("script")
		for range 10 {
			script.write("SEND", strings.Repeat("x", 1000), "destination:/queue/orders")
		}
		contains(t, c.awaitCause("orders", "blocked-memory", 1).Text, "max-size-bytes", "script")
		contains(t, c.expect(http.StatusOK, "GET /metrics", "").body, "\ntrivium_blocked_producers 1\n", `trivium_address_blocked_producers{address="orders"} 1`)
	}},
}

// awaitCause waits for a cause that need not be the first.
func (c caller) awaitCause(queue, code string, connections int) (found report.Cause) {
	c.t.Helper()
	brokertest.Eventually(c.t, "the cause "+code, func() bool {
		for _, found = range get[report.Why](c, "queues/"+queue+"/why").Causes {
			if found.Code == code && len(found.Connections) == connections {
				return true
			}
		}
		return false
	})
	c.t.Logf("%+v", found)
	return found
}

func TestWhy(t *testing.T) {
	t.Parallel()
	// Most of them only wait for a consumer to count as stalled, so all run at once.
	var running sync.WaitGroup
	for _, cause := range causes {
		running.Go(func() {
			t.Run(cause.name, func(t *testing.T) { cause.run(t, startOn(t, faulty.New(), withOrders(cause.setting))) })
		})
	}
	running.Wait()
}

func TestWhyProducersAreBlockedByTheDisk(t *testing.T) {
	t.Parallel()
	files := faulty.New()
	config := withOrders(settings.AddressSetting{})
	config.MinDiskFree = 1 << 20
	c := startOn(t, files, config)
	files.SetCapacity(files.UsedBytes())
	brokertest.Eventually(t, "the disk to be full", func() bool { return get[report.Overview](c, "overview").DiskFull })
	script := c.stomp("script")
	script.write("SEND", "one", "destination:/queue/orders", "persistent:true", "receipt:1")
	contains(t, c.awaitCause("orders", "blocked-disk", 1).Text, "min-disk-free", "script")
	c.expect(http.StatusInsufficientStorage, "POST addresses/orders/messages?wait=0", "two")
	files.SetCapacity(1 << 40)
	script.read("RECEIPT")
}
