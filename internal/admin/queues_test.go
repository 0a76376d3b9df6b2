package admin_test

import (
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/paho"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestQueuesAndAddressesComeAndGo(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	c.expect(http.StatusNoContent, "PUT addresses/news", `{"routingType": "multicast"}`)
	for range 2 {
		c.expect(http.StatusNoContent, "PUT queues/sport", "\ufeff"+`{"address": "news", "routingType": "MULTICAST", "filter": "kind = 'sport'"}`+"\r\n")
	}
	c.expect(http.StatusConflict, "PUT queues/sport", "")
	c.with("Trivium-Properties", `{"kind": "sport"}`).send("news", "goal", "match")
	c.send("news", "rain")
	c.broker.Restart()
	equal(t, "the bodies", fmt.Sprint(c.bodies("sport")), "[goal match]")
	equal(t, "the addresses", fmt.Sprint(get[page[report.Address]](c, "addresses?search=NEW").Items[0].RoutingTypes), "[MULTICAST]")
	c.settle(c.expect(http.StatusOK, "POST queues/sport/receive", ""), "ack")

	c.expect(http.StatusConflict, "DELETE addresses/news", "")
	c.expect(http.StatusConflict, "DELETE queues/sport", "")
	c.expect(http.StatusNoContent, "DELETE queues/sport?force=true", "")
	c.expect(http.StatusNoContent, "DELETE addresses/news", "")
	c.expect(http.StatusNotFound, "GET queues/sport", "")
	c.awaitLog("component=audit", "action=create-queue", "name=sport", "carried out")
	c.awaitLog("component=audit", "action=delete-queue", "force=false", "refused")
	c.awaitLog("component=audit", "action=delete-queue", "force=true", "messages=1", "remote=127.0.0.1", "carried out")
}

func TestNamesHoldAnyCharacter(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	for _, name := range []string{"a/b", "/queue//x/../y/", "a/why", "100% ?&+=;", "Köln 東京", "line\nbreak", `<b>"`, "-", ".", "..", "/"} {
		path, query := url.PathEscape(name), ""
		if name == "." || name == ".." || name == "/" {
			path, query = "-", "?name="+url.QueryEscape(name)
		}
		c.expect(http.StatusNoContent, "PUT queues/"+path+query, "")
		c.expect(http.StatusNoContent, "POST addresses/"+path+"/messages"+query, name)
		equal(t, "the name", get[report.Why](c, "queues/"+path+"/why"+query).Queue.Name, name)
		got := c.expect(http.StatusOK, "POST queues/"+path+"/receive"+query, "")
		equal(t, "the body", got.body, name)
		equal(t, "the address", got.header.Get("Trivium-Address"), url.PathEscape(name))
	}
	contains(t, c.expect(http.StatusOK, "GET /metrics", "").body, `queue="line\nbreak"`)
	c.awaitLog("action=create-queue", `name="line\nbreak"`)
}

func TestQueuesAreSearchedSortedAndPaged(t *testing.T) {
	t.Parallel()
	config := settings.Config{PersistenceEnabled: new(false), Admin: settings.Admin{MaxMetricQueues: new(2)}}
	for index := range 250 {
		name := fmt.Sprintf("Shop.%03d", index)
		config.Addresses = append(config.Addresses, settings.Address{Name: name, Anycast: []settings.Queue{{Name: name}}})
	}
	c := start(t, config)
	c.send("Shop.207", "a", "b")
	c.send("Shop.113", "a")
	for query, want := range map[string]string{
		"search=shop&limit=2":                          "250: Shop.000 Shop.001",
		"search=shop&offset=249":                       "250: Shop.249",
		"search=shop&offset=9999":                      "250:",
		"search=P.20&order=desc&limit=1":               "10: Shop.209",
		"search=shop&sort=messages&order=desc&limit=3": "250: Shop.207 Shop.113 Shop.000",
		"address=Shop.007":                             "1: Shop.007",
	} {
		found := get[page[report.Queue]](c, "queues?"+query)
		got := fmt.Sprint(found.Total, ":")
		for _, queue := range found.Items {
			got += " " + queue.Name
		}
		equal(t, query, got, want)
	}
	equal(t, "the default page", len(get[page[report.Queue]](c, "queues").Items), 100)
	equal(t, "an empty page", c.expect(http.StatusOK, "GET queues?search=none", "").body, `{"total":0,"items":[]}`+"\n")

	metrics := c.expect(http.StatusOK, "GET /metrics", "").body
	equal(t, "the queues with series", strings.Count(metrics, "\ntrivium_queue_messages{"), 2)
	equal(t, "the addresses with series", strings.Count(metrics, "\ntrivium_address_memory_bytes{"), 2)
	contains(t, metrics, `trivium_queue_messages{address="Shop.207",queue="Shop.207"} 2`, `queue="Shop.113"} 1`, "\ntrivium_queues_omitted 24")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	c.send("orders", "kept")
	for _, bad := range []struct {
		status     int
		line, body string
	}{
		{400, "POST queues/orders/purge", `{"filtre": "a = 1"}`},
		{400, "POST queues/orders/purge?filter=a%3D1", ""},
		{400, "POST queues/orders/purge?preview;", ""},
		{400, "POST queues/orders/purge", `{} {"preview": true}`},
		{400, "POST queues/orders/purge", `filter=a`},
		{400, "POST queues/orders/purge", `{"filter": "a = "}`},
		{400, "POST queues/orders/purge", `{"ids": []}`},
		{400, "POST queues/orders/purge", `{"ids": [1]}`},
		{400, "POST queues/orders/purge", `{"ids": ["x"]}`},
		{400, "POST queues/orders/purge", `{"limit": -1}`},
		{413, "POST queues/orders/purge", strings.Repeat(" ", 1<<20+1)},
		{400, "POST queues/orders/move", ""},
		{404, "POST queues/orders/move", `{"to": "nowhere"}`},
		{400, "DELETE queues/orders?force=yes", ""},
		{400, "DELETE queues/other?name=orders&force=true", ""},
		{400, "PUT queues/other", `{"routingType": "both"}`},
		{400, "PUT queues/-?name=", ""},
		{400, "PUT queues/%FF", ""},
		{400, "GET queues?limit=0", ""},
		{400, "GET queues?limit=1&limit=2", ""},
		{400, "GET queues?sort=colour", ""},
		{400, "GET queues?order=up", ""},
		{400, "GET queues/orders/messages?after=x", ""},
		{400, "POST queues/orders/receive?wait=NaN", ""},
		{400, "POST queues/orders/receive?lease=0", ""},
		{400, "POST queues/orders/receive", `{"wait": 5}`},
		{400, "POST addresses/-/messages?name=", ""},
		{400, "POST cluster/drain", ""},
		{400, "POST cluster/rejoin", ""},
		{400, "DELETE cluster/members/other", ""},
		{404, "GET queues/orders/messages/18446744073709551615/body", ""},
		{404, "DELETE connections/999999", ""},
		{404, "POST leases/none/ack", ""},
		{404, "GET nothing", ""},
		{405, "GET queues/orders/purge", ""},
	} {
		c.expect(bad.status, bad.line, bad.body)
	}
	equal(t, "the bodies", fmt.Sprint(c.bodies("orders")), "[kept]")
}

func TestBrowsingTruncatesAndDownloadsAreNeverPages(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	large := "<script>" + strings.Repeat("東", 100_000)
	c.with("Content-Type", "text/html").send("orders", large)
	c.send("orders", "\x00\xff")
	c.amqpSend("orders", &goamqp.Message{
		Value:                 map[string]any{"a": int32(1)},
		Properties:            &goamqp.MessageProperties{CreationTime: new(time.UnixMilli(1 << 60)), ContentType: new("a\x01b")},
		ApplicationProperties: map[string]any{"odd": math.NaN(), "n": int32(7)},
	})

	first := get[page[listed]](c, "queues/orders/messages?limit=2")
	equal(t, "the large message", fmt.Sprint(first.Items[0].Truncated, first.Items[0].BodyBytes, first.Items[0].BodyEncoding), fmt.Sprint(true, len(large), "text"))
	equal(t, "its start", first.Items[0].Body, large[:4094])
	equal(t, "the binary body", first.Items[1].BodyEncoding+first.Items[1].Body, "base64"+base64.StdEncoding.EncodeToString([]byte("\x00\xff")))
	second := get[page[listed]](c, "queues/orders/messages?after="+first.Next)
	equal(t, "the last page", fmt.Sprint(second.Items[0].Body, second.Items[0].Properties, second.Next), `{"a":1}map[n:7 odd:NaN]`)
	equal(t, "the filtered page", len(get[page[listed]](c, "queues/orders/messages?filter=n%3D7").Items), 1)

	got := c.expect(http.StatusOK, "GET queues/orders/messages/"+first.Items[0].ID+"/body", "")
	equal(t, "the download", got.body, large)
	equal(t, "its type", got.header.Get("Content-Type"), "application/octet-stream")
	contains(t, fmt.Sprint(got.header), "attachment", "nosniff", "sandbox")
	equal(t, "a download from a later page", c.expect(http.StatusOK, "GET queues/orders/messages/"+second.Items[0].ID+"/body?after="+first.Next, "").body, `{"a":1}`)
	equal(t, "what is ready", c.queue("orders").Ready, 3)
	equal(t, "the odd message, received", c.expect(http.StatusOK, "POST queues/orders/receive?filter=n%3D7", "").body, `{"a":1}`)
}

func TestMQTTSessionsAndRetainedMessages(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	pump := c.mqtt("plant/pump")
	c.subscribe(pump, "commands/#")
	for _, topic := range []string{"state/a", "state/b", "other"} {
		_, err := pump.Publish(t.Context(), &paho.Publish{Topic: topic, QoS: 1, Retain: true, Payload: []byte("on " + topic)})
		must(t, err)
	}
	equal(t, "the connections", get[page[report.Connection]](c, "connections?search=pump").Total, 1)
	equal(t, "the subscriptions", fmt.Sprint(get[page[report.MQTTSession]](c, "mqtt/sessions?search=pump").Items[0].Subscriptions), "[commands/#]")
	first := get[page[report.Retained]](c, "mqtt/retained?limit=1&filter=state/%2B")
	second := get[page[report.Retained]](c, "mqtt/retained?filter=state/%2B&after="+url.QueryEscape(first.Next))
	equal(t, "the topics", fmt.Sprint(first.Items[0].Topic, len(second.Items), second.Items[0].Topic), "state/a1state/b")
	equal(t, "the body", c.expect(http.StatusOK, "GET mqtt/retained/state%2Fa/body", "").body, "on state/a")

	c.expect(http.StatusNoContent, "DELETE mqtt/retained/state%2Fa", "")
	c.expect(http.StatusNotFound, "GET mqtt/retained/state%2Fa/body", "")
	c.expect(http.StatusNoContent, "DELETE mqtt/sessions/plant%2Fpump", "")
	equal(t, "the sessions", c.expect(http.StatusOK, "GET mqtt/sessions", "").body, `{"items":[]}`+"\n")
	brokertest.Eventually(t, "the connection to end", func() bool { return get[page[report.Connection]](c, "connections").Total == 0 })
	c.awaitLog("action=delete-mqtt-session", "name=plant/pump")
}
