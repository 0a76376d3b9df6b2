package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/archive"
)

type workLine struct {
	report.Progress
	Done  bool
	Error *struct{ Code string }
}

func (c caller) work(line, body string) workLine {
	c.t.Helper()
	return decode[workLine](c.t, c.expect(http.StatusOK, line, body))
}

// kill leaves count dead letters of a queue in DLQ, and returns their bodies.
func (c caller) kill(queue string, count int) (bodies []string) {
	c.t.Helper()
	for index := range count {
		bodies = append(bodies, fmt.Sprintf("%s-%02d", queue, index))
		c.with("Trivium-Properties", fmt.Sprintf(`{"n": %d}`, index)).send(queue, bodies[index])
		c.settle(c.expect(http.StatusOK, "POST queues/"+queue+"/receive?lease=3600", ""), "nack")
	}
	c.awaitQueue(queue, "the messages to leave", func(q report.Queue) bool { return q.Messages == 0 })
	c.awaitQueue("DLQ", "the messages to die", func(q report.Queue) bool { return q.Ready == q.Messages && q.Ready >= int64(count) })
	return bodies
}

func oneAttempt() settings.Config {
	config := withOrders(settings.AddressSetting{MaxDeliveryAttempts: new(1), AutoDeleteQueues: new(false)})
	config.DataDirectory = "data"
	return config
}

func TestPurgeMoveAndReplay(t *testing.T) {
	t.Parallel()
	c := startOn(t, faulty.New(), oneAttempt())
	c.kill("orders", 4)
	c.kill("mail", 2)
	c.send("DLQ", "stray")
	c.awaitQueue("DLQ", "all the messages", func(q report.Queue) bool { return q.Ready == 7 })
	c.because("orders", "dead-letters", "", "4 messages")

	preview := c.work("POST queues/DLQ/replay", `{"preview": true}`)
	equal(t, "the preview", fmt.Sprint(preview.Matched, preview.Skipped, preview.Destinations, c.queue("DLQ").Messages), "6 1 map[mail:2 orders:4] 7")
	equal(t, "the filtered replay", c.work("POST queues/DLQ/replay", `{"filter": "n = 1"}`).Matched, 2)
	equal(t, "the limited replay", c.work("POST queues/DLQ/replay", `{"limit": 1}`).Matched, 1)
	equal(t, "the replayed", fmt.Sprint(c.bodies("orders"), c.bodies("mail")), "[orders-01 orders-00] [mail-01]")
	equal(t, "the attempts", c.expect(http.StatusOK, "POST queues/mail/receive?lease=3600", "").header.Get("Trivium-Attempts"), "0")

	id := get[page[listed]](c, "queues/DLQ/messages").Items[1].ID
	c.work("POST queues/DLQ/move", `{"to": "orders", "ids": ["`+id+`"]}`)
	equal(t, "the moved", fmt.Sprint(c.bodies("orders")), "[orders-01 orders-00 orders-03]")
	equal(t, "the purged", c.work("POST queues/DLQ/purge", "").Matched, 3)
	c.awaitLog("component=audit", "action=replay", `filter="n = 1"`, "matched=2")
	c.awaitLog("component=audit", "action=purge", "has begun")
	equal(t, "the replays that were logged", strings.Count(c.broker.Log(), `carried out" component=audit action=replay`), 2)
}

// slowPurge has removed one message of three, and waits for longer than any test.
func (c caller) slowPurge() (lines *json.Decoder, hangUp func() error) {
	c.t.Helper()
	c.send("orders", "a", "b", "c")
	response, err := c.client.Do(c.with("Accept", "application/x-ndjson").request(http.MethodPost, "queues/orders/purge", strings.NewReader(`{"perSecond": 0.0001}`)))
	must(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	lines = json.NewDecoder(response.Body)
	var first workLine
	must(c.t, lines.Decode(&first))
	equal(c.t, "the first line", fmt.Sprint(first.Total, first.Matched, first.Done), "3 1 false")
	return lines, response.Body.Close
}

func TestHangingUpStopsLongWork(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	_, hangUp := c.slowPurge()
	must(t, hangUp())
	c.awaitLog("action=purge", "broken off", "matched=1")
	equal(t, "the bodies", fmt.Sprint(c.bodies("orders")), "[b c]")
}

func TestStoppingEndsLongWorkAndLeases(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	c.send("mail", "leased")
	c.expect(http.StatusOK, "POST queues/mail/receive?lease=3600", "")
	polled := c.later("POST queues/idle/receive?wait=300", "")
	c.awaitQueue("idle", "the poll", func(q report.Queue) bool { return q.Consumers == 1 })
	lines, _ := c.slowPurge()
	c.broker.Restart()
	// A slow machine may have the connections cut before the answers are out.
	if got := <-polled; got.status != http.StatusServiceUnavailable && got.status != 0 {
		t.Errorf("the poll got %d %s", got.status, got.body)
	}
	for line := new(workLine); lines.Decode(line) == nil; {
		equal(t, "done", line.Done, false)
	}
	equal(t, "the bodies", fmt.Sprint(c.bodies("orders"), c.bodies("mail")), "[b c] [leased]")
}

// The power goes before each write and each sync of a replay.
func TestReplayIsSafeThroughACrash(t *testing.T) {
	t.Parallel()
	files := faulty.New()
	c := startOn(t, files, oneAttempt())
	want := c.kill("orders", 6)
	var mutex sync.Mutex
	var crashes []*faulty.FileSystem
	stop := files.Intercept(func(call faulty.Call) error {
		mutex.Lock()
		defer mutex.Unlock()
		if (call.Operation == faulty.Write || call.Operation == faulty.Sync) && len(crashes) < 100 {
			crashes = append(crashes, files.PowerLoss(uint64(len(crashes))))
		}
		return nil
	})
	equal(t, "the replayed", c.work("POST queues/DLQ/replay", `{"perSecond": 20}`).Matched, 6)
	stop()
	mutex.Lock()
	images := append(slices.Clone(crashes), files.PowerLoss(0))
	mutex.Unlock()

	midway := false
	for index, image := range images {
		t.Run(fmt.Sprint("seed ", index), func(t *testing.T) {
			after := startOn(t, image, oneAttempt())
			replayed, dead := after.bodies("orders"), after.bodies("DLQ")
			equal(t, "the messages", fmt.Sprint(slices.Concat(replayed, dead)), fmt.Sprint(want))
			midway = midway || len(replayed) > 0 && len(dead) > 0
			if index == len(images)-1 {
				equal(t, "what is dead once the replay was answered", len(dead), 0)
			}
			after.work("POST queues/DLQ/replay", "")
			equal(t, "the messages after a second replay", fmt.Sprint(after.bodies("orders")), fmt.Sprint(want))
		})
	}
	equal(t, "a crash in the middle", midway, true)
}

func TestBackup(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{})
	c.send("orders", "one", "two")
	got := c.expect(http.StatusOK, "GET backup", "")
	contains(t, got.header.Get("Content-Disposition"), "attachment")
	directory := filepath.Join(t.TempDir(), "data")
	_, err := archive.Restore(strings.NewReader(got.body), directory, nil)
	must(t, err)
	equal(t, "the restored", fmt.Sprint(start(t, settings.Config{DataDirectory: directory}).bodies("orders")), "[one two]")
	c.awaitLog("component=audit", "action=backup", "carried out")
	start(t, settings.Config{PersistenceEnabled: new(false)}).expect(http.StatusBadRequest, "GET backup", "")
}
