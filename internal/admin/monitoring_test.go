package admin_test

import (
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestMetrics(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{AddressFullPolicy: settings.Drop, MaxSizeMessages: new(2)}))
	c.broker.Core.AddLinks(func() []report.Link {
		link := report.Link{Kind: "mirror", Name: "far", Peer: "there", LagSeconds: 2.5}
		return []report.Link{link, link}
	})
	c.send("orders", "a", "b", "dropped")
	c.expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "")
	c.stomp("script")
	equal(t, "the links", get[page[report.Link]](c, "links?search=far").Items[0].LagSeconds, 2.5)

	const positive = ` (0\.0*)?[1-9].*`
	for _, line := range []string{
		`ready 1`, `members\{state="active"\} 1`, `connections\{protocol="stomp"\} 1`, `connections\{protocol="mqtt"\} 0`,
		`queue_unacked_messages\{address="orders",queue="orders"\} 1`, `drops_total\{cause=".*"\} 1`, `added_total 2`,
		`queue_oldest_ready_seconds\{address="orders",queue="orders"\}` + positive, `oldest_ready_seconds` + positive,
		`queue_oldest_unacked_seconds\{address="orders",queue="orders"\}` + positive, `oldest_unacked_seconds` + positive,
		`link_lag_seconds\{kind="mirror",name="far",peer="there"\} 2.5`,
		`sync_duration_seconds_count` + positive, `loop_lag_seconds_count` + positive,
	} {
		pattern := regexp.MustCompile(`(?m)^trivium_` + line + `$`)
		brokertest.Eventually(t, line, func() bool {
			found := pattern.MatchString(c.expect(http.StatusOK, "GET /metrics", "").body)
			if !found {
				time.Sleep(100 * time.Millisecond)
			}
			return found
		})
	}
}

func TestProfiles(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{PersistenceEnabled: new(false)})
	contains(t, c.expect(http.StatusOK, "GET /debug/pprof/", "").body, "heap\n", "profile\n")
	contains(t, c.expect(http.StatusOK, "GET /debug/pprof/goroutine?debug=1", "").body, "admin.profile")
	contains(t, c.expect(http.StatusOK, "GET /debug/pprof/profile?seconds=0.01", "").body[:2], "\x1f\x8b")
	c.expect(http.StatusNotFound, "GET /debug/pprof/none", "")
}
