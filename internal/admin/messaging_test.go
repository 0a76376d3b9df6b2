package admin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestFieldsReachHTTPAndAMQP(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	fields := []string{
		"Content-Type", "application/json", "Trivium-Durable", "true", "Trivium-Priority", "7", "Trivium-Message-Id", "m%0A1",
		"Trivium-Subject", "K%C3%B6ln", "Trivium-Reply-To", "replies", "Trivium-Reply-To-Type", "MULTICAST", "Trivium-Correlation-Id", "c-1",
		"Trivium-Group", "alice", "Trivium-Group-Sequence", "3",
		"Trivium-Properties", `{"Big":9007199254740993,"city":"K\u00f6ln \ud83d\ude00","none":null,"rate":1.5,"yes":true}`,
	}
	c.with(fields...).with("Trivium-Time-To-Live", "3600").send("orders", `{"a":1}`, `{"a":2}`)
	c.broker.Restart()

	got := c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "")
	equal(t, "the body", got.body, `{"a":1}`)
	for index := 0; index < len(fields); index += 2 {
		equal(t, fields[index], got.header.Get(fields[index]), fields[index+1])
	}
	contains(t, fmt.Sprint(got.header), "Trivium-Time-To-Live:[3", "Trivium-Created:[2", "attachment", "sandbox")
	// The lease holds the group, and so keeps its order.
	c.expect(http.StatusNoContent, "POST queues/orders/receive", "")
	c.settle(got, "ack")

	second := c.next(c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{}))
	equal(t, "the AMQP fields", fmt.Sprintln(second.Header.Priority, *second.Properties.Subject, *second.Properties.GroupID, second.Properties.CorrelationID), "7 Köln alice c-1\n")
	equal(t, "the large number", second.ApplicationProperties["Big"], any(int64(9007199254740993)))
}

func TestBadFieldsAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{}))
	for _, bad := range [][]string{
		{"Trivium-Durable", "maybe"}, {"Trivium-Priority", "10"}, {"Trivium-Group", "100%"}, {"Trivium-Group", "%FF"}, {"Trivium-Delay", "-1"},
		{"Trivium-Time-To-Live", "1e99"}, {"Trivium-Group-Sequence", "1e3"}, {"Trivium-Reply-To-Type", "queue"}, {"Trivium-Colour", "red"},
		{"Trivium-Properties", "a=1"}, {"Trivium-Properties", `{"a":[1]}`}, {"Trivium-Properties", `{"a":1e999}`}, {"Content-Encoding", "gzip"},
	} {
		c.with(bad...).expect(http.StatusBadRequest, "POST addresses/orders/messages", "x")
	}
	equal(t, "the messages", c.queue("orders").Added, 0)
}

func TestDelaysDuplicatesAndRoutingTypes(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{}))
	c.with("Trivium-Delay", "3600").send("orders", "later")
	c.with("Trivium-Properties", `{"_AMQ_DUPL_ID": "42"}`).send("orders", "once", "twice")
	c.expect(http.StatusNoContent, "POST addresses/orders/messages?routingType=multicast", "to the topic")
	c.send("orders", "")
	equal(t, "the bodies", fmt.Sprintf("%q", c.bodies("orders")), `["once" "" "later"]`)
	equal(t, "the scheduled", c.queue("orders").Scheduled, 1)
}

func TestLargeBodiesStream(t *testing.T) {
	t.Parallel()
	config := withOrders(settings.AddressSetting{})
	config.MaxMessageSize = 6 << 20
	c := start(t, config).with("Content-Type", "text/plain")
	stream := func(body io.Reader) reply {
		// MultiReader hides the length, so the body goes in chunks.
		return c.try(c.request(http.MethodPost, "addresses/orders/messages", io.MultiReader(body)))
	}
	large := strings.Repeat("東京", 5<<20/6)
	equal(t, "a large send", stream(strings.NewReader(large)).status, http.StatusNoContent)
	equal(t, "one that is not text", stream(strings.NewReader(large[:300_001])).status, http.StatusNoContent)
	if got := stream(io.MultiReader(strings.NewReader(large[:300_000]), iotest.ErrReader(io.ErrUnexpectedEOF))); got.status == http.StatusNoContent {
		t.Error("a broken body was taken")
	}
	// The sender may find the connection closed before it reads the refusal.
	if got := stream(strings.NewReader(large + large)); got.status != http.StatusRequestEntityTooLarge && got.status != 0 {
		t.Errorf("too large a body got %d", got.status)
	}
	c.broker.Restart()
	equal(t, "the messages", c.queue("orders").Messages, 2)
	got := c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "")
	equal(t, "the body", got.body, large)
	c.settle(got, "ack")
	equal(t, "the AMQP data of what is not text", len(c.next(c.amqpReceiver("billing", "orders", goamqp.ReceiverOptions{})).GetData()), 300_001)
}

func TestSendsAndAcksAreAnsweredAfterTheSync(t *testing.T) {
	t.Parallel()
	files := faulty.New()
	c := startOn(t, files, oneAttempt())
	held := func(line, body string) {
		syncing, release := make(chan struct{}), make(chan struct{})
		arrived := sync.OnceFunc(func() { close(syncing) })
		stop := files.Intercept(func(call faulty.Call) error {
			if call.Operation == faulty.Sync {
				arrived()
				<-release
			}
			return nil
		})
		answered := c.later(line, body)
		<-syncing
		c.expect(http.StatusOK, "GET /healthz", "")
		early := len(answered) > 0
		stop()
		close(release)
		equal(t, line+" answered before the sync", early, false)
		equal(t, "the status", (<-answered).status, http.StatusNoContent)
	}
	held("POST addresses/orders/messages", "one")
	equal(t, "what survives", fmt.Sprint(startOn(t, files.PowerLoss(1), oneAttempt()).bodies("orders")), "[one]")
	held("POST leases/"+c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "").header.Get("Trivium-Lease")+"/ack", "")
	equal(t, "what survives the ack", len(startOn(t, files.PowerLoss(1), oneAttempt()).bodies("orders")), 0)
}

func TestASendThatFoundNoRoomNeverArrives(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{AddressFullPolicy: settings.Block, MaxSizeMessages: new(1)}))
	c.send("orders", "first")
	c.expect(http.StatusInsufficientStorage, "POST addresses/orders/messages?wait=0.01", "refused")
	brokertest.Eventually(t, "that sender to go", func() bool { return get[report.Overview](c, "overview").BlockedProducers == 0 })
	waiting := c.later("POST addresses/orders/messages?wait=300", "patient")
	brokertest.Eventually(t, "the sender to block", func() bool { return get[report.Overview](c, "overview").BlockedProducers == 1 })
	c.settle(c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", ""), "ack")
	equal(t, "the patient send", (<-waiting).status, http.StatusNoContent)
	equal(t, "the bodies", fmt.Sprint(c.bodies("orders"), c.queue("orders").Added), "[patient] 2")
}

func TestLongPollsAndLeases(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{}))
	c.expect(http.StatusNoContent, "POST queues/orders/receive?wait=0.01", "")
	polls := func(count int) {
		c.awaitQueue("orders", "the polls", func(q report.Queue) bool { return q.Consumers == count })
	}
	ctx, hangUp := context.WithCancel(t.Context())
	go c.try(c.request(http.MethodPost, "queues/orders/receive?wait=300", nil).WithContext(ctx))
	polls(1)
	hangUp()
	polls(0)

	polled := c.later("POST queues/orders/receive?wait=300&lease=0.01", "")
	polls(1)
	c.stomp("script").confirmed("SEND", "job", "destination:/queue/orders")
	first := <-polled
	second := c.expect(http.StatusOK, "POST queues/orders/receive?wait=300&lease=3600", "")
	c.expect(http.StatusNotFound, "POST leases/"+first.header.Get("Trivium-Lease")+"/ack", "")
	c.settle(second, "nack")
	third := c.expect(http.StatusOK, "POST queues/orders/receive?wait=50&lease=3600", "")
	for attempts, delivery := range []reply{first, second, third} {
		equal(t, "the delivery", delivery.body+delivery.header.Get("Trivium-Attempts"), fmt.Sprint("job", attempts))
	}
	c.settle(third, "ack")
	c.expect(http.StatusNotFound, "POST leases/"+third.header.Get("Trivium-Lease")+"/ack", "")
	equal(t, "the messages", c.queue("orders").Messages, 0)

	polled = c.later("POST queues/doomed/receive?wait=300", "")
	c.awaitQueue("doomed", "the poll", func(q report.Queue) bool { return q.Consumers == 1 })
	c.expect(http.StatusNoContent, "DELETE queues/doomed?force=true", "")
	equal(t, "a poll of a deleted queue", (<-polled).status, http.StatusNotFound)
}

func TestCompetingPollsShareTheMessages(t *testing.T) {
	t.Parallel()
	c := startOn(t, faulty.New(), oneAttempt())
	const workers, each = 8, 10
	var working sync.WaitGroup
	var seen sync.Map
	for worker := range workers {
		working.Go(func() {
			for index := range each {
				sent := c.call("POST addresses/orders/messages", fmt.Sprint(worker, "-", index))
				got := c.call("POST queues/orders/receive?wait=50&lease=3600", "")
				acked := c.call("POST leases/"+got.header.Get("Trivium-Lease")+"/ack", "")
				_, repeated := seen.LoadOrStore(got.body, true)
				equal(t, "a round", fmt.Sprint(sent.status, got.status, acked.status, repeated), "204 200 204 false")
			}
		})
	}
	working.Wait()
	equal(t, "the acked", c.queue("orders").Acked, workers*each)
}
