//go:build interop

package acceptance

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/freeport"
)

func TestClientsMoveToAMirrorAndBack(t *testing.T) {
	t.Run("keeping up", func(t *testing.T) { moveToMirrorAndBack(t, false) })
	t.Run("behind", func(t *testing.T) { moveToMirrorAndBack(t, true) })
}

// moveToMirrorAndBack takes the steps of docs/mirrors.md.
func moveToMirrorAndBack(t *testing.T, behind bool) {
	addresses := []string{freeport.Address(t), freeport.Address(t)}
	north, south := newMirrorSite(t, "north", addresses[0], addresses[1]), newMirrorSite(t, "south", addresses[1], addresses[0])
	north.open()
	south.open()
	sent := make([]string, 300)
	for number := range sent {
		sent[number] = fmt.Sprintf("north %03d", number)
	}
	// A confirmed send makes the acks before it safe too.
	north.send(sent[:100]...)
	north.takeThrough(sent[49])
	north.send(sent[100:200]...)
	awaitCondition(t, "north has no backlog", north.caughtUp)
	if behind {
		south.process.Kill()
	}
	north.takeThrough(sent[69])
	north.send(sent[200:]...)
	unacked, backlog := sent[70:], north.metric("link_backlog")
	if lag := north.metric("link_lag_seconds"); behind && (backlog != 120 || lag <= 0) {
		t.Fatalf("100 sends and 20 acks behind, the backlog is %v and the lag %v s", backlog, lag)
	}
	if north.process.Kill(); behind {
		south.open()
	}

	south.send("end")
	copies := south.takeThrough("end")
	lacking, repeated := without(unacked, copies), without(copies, unacked)
	if float64(len(lacking)+len(repeated)) > backlog {
		t.Fatalf("with a backlog of %v, the mirror lacks %q and repeats %q", backlog, lacking, repeated)
	}
	south.send("south 1", "south 2")

	north.open()
	awaitCondition(t, "neither site has a backlog", func() bool { return north.caughtUp() && south.caughtUp() })
	north.send("end")
	left := north.takeThrough("end")
	if slices.Sort(left); !slices.Equal(left, append(lacking, "south 1", "south 2")) {
		t.Errorf("north has %q, after south lacked %q", left, lacking)
	}
	awaitCondition(t, "north's acks have emptied south", func() bool { return north.caughtUp() && south.metric("queue_messages") == 0 })
}

func without(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(one string) bool { return slices.Contains(others, one) })
}

// mirrorSite is a broker with one queue and a mirror.
type mirrorSite struct {
	*pairMember
	address string
	client  connectors.Connection
}

var mirroredJobs = message.Destination{Name: "jobs", Kind: message.Queue}

func newMirrorSite(t *testing.T, name, address, other string) *mirrorSite {
	site := &mirrorSite{pairMember: &pairMember{t: t, folder: t.TempDir(), role: name}, address: address}
	check(t, os.WriteFile(filepath.Join(site.folder, "trivium.yaml"), fmt.Appendf(nil, `
data-directory: %q
address-queue-scan-period: 1h
acceptors: [{url: 'tcp://%s'}]
connectors: [{name: other, url: 'tcp://%s'}]
mirrors: [{name: away, static-connectors: [other], retry-interval: 20ms, max-retry-interval: 100ms, connection-ttl: 10m}]
`, filepath.Join(site.folder, "data"), address, other), 0o600))
	return site
}

func (site *mirrorSite) open() {
	site.start()
	site.awaitReadiness(http.StatusOK)
	site.client = connectOverTCP(site.t, "tcp://"+site.address, connectors.ConnectOptions{})
}

func (site *mirrorSite) send(bodies ...string) {
	for _, body := range bodies {
		check(site.t, site.client.Send(within(site.t), mirroredJobs, message.Message{Body: []byte(body), Durable: true}))
	}
}

// takeThrough acks the messages up to one, and returns those before it.
func (site *mirrorSite) takeThrough(last string) (before []string) {
	t, ctx := site.t, within(site.t)
	receiver, err := site.client.OpenReceiver(ctx, mirroredJobs, connectors.ReceiverOptions{})
	check(t, err)
	defer receiver.Close()
	for {
		delivery, err := receiver.Receive(ctx)
		check(t, err)
		check(t, delivery.Ack(ctx))
		if string(delivery.Body) == last {
			return before
		}
		before = append(before, string(delivery.Body))
	}
}

// metrics reads several from one scrape. Of a queue's metrics, it takes those of the mirrored one.
func (site *mirrorSite) metrics(names ...string) (values []float64) {
	t := site.t
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(site.urls["http"] + "/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	for _, name := range names {
		found := regexp.MustCompile(`(?m)^trivium_` + name + `\{.*(?:kind="mirror"|queue="jobs").*\} (\S+)$`).FindSubmatch(text)
		if found == nil {
			t.Fatalf("%s has no metric %s:\n%s", site.role, name, text)
		}
		value, err := strconv.ParseFloat(string(found[1]), 64)
		check(t, err)
		values = append(values, value)
	}
	return values
}

func (site *mirrorSite) metric(name string) float64 { return site.metrics(name)[0] }

func (site *mirrorSite) caughtUp() bool {
	return slices.Equal(site.metrics("link_connected", "link_backlog"), []float64{1, 0})
}
