package links_test

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

// The whole backlog comes in one update, and the limit falls in the middle of that.
func TestMirrorsTargetStopsAtItsLimitWithinAnUpdate(t *testing.T) {
	for name, given := range map[string]struct {
		limit      settings.AddressSetting
		largeBytes settings.Size
		cause      string
	}{
		"messages": {limit: settings.AddressSetting{AddressFullPolicy: settings.Block, MaxSizeMessages: new(4)}, cause: "max-size-messages"},
		"bytes":    {limit: settings.AddressSetting{AddressFullPolicy: settings.Drop, MaxSizeBytes: new(settings.Size(8 << 10))}, cause: "max-size-bytes"},
		"paged":    {limit: settings.AddressSetting{MaxSizeBytes: new(settings.Size(0)), PageLimitBytes: new(settings.Size(8 << 10))}, cause: "page-limit-bytes"},
		"counted":  {limit: settings.AddressSetting{MaxSizeMessages: new(2), PageLimitBytes: new(settings.Size(4 << 10))}, cause: "page-limit-bytes"},
		"large":    {limit: settings.AddressSetting{PageLimitBytes: new(settings.Size(8 << 10))}, largeBytes: 1000, cause: "page-limit-bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			source, target := mirrored(t)
			given.limit.Match = "jobs"
			target.Config.AddressSettings = []settings.AddressSetting{given.limit}
			source.Config.MinLargeMessageSize, target.Config.MinLargeMessageSize = given.largeBytes, given.largeBytes
			bodies := numbered(strings.Repeat("m", 2048), 0, 12)
			source.start().sendBodies("jobs", bodies...)
			target.start()
			source.awaitProblem(given.cause)
			if count, backlog := target.Count("jobs"), int(source.link().Backlog); count != 4 || backlog < len(bodies)-count {
				t.Fatalf("the mirror has %d messages, and the backlog is %d", count, backlog)
			}
			source.receive("jobs", "", 8)
			settle(source)
			target.expect("jobs", bodies[8:]...)
		})
	}
}

func TestMirrorSaysWhyItsTargetCannotKeepAQueue(t *testing.T) {
	t.Run("no persistence", func(t *testing.T) {
		source, target := mirrored(t)
		target.Config.PersistenceEnabled = new(false)
		target.start()
		source.start().sendBodies("jobs", "stays")
		source.awaitProblem("not allowed: the mirror has persistence-enabled: false")
	})
	t.Run("not durable", func(t *testing.T) {
		source, target := mirrored(t)
		must(t, target.start().Operator().CreateQueue(core.NewQueue{Name: "jobs", Address: "jobs", RoutingType: settings.Anycast}))
		source.start().sendBodies("jobs", "stays")
		source.awaitProblem(`in use: the mirror has a queue "jobs" that is not durable`)
	})
}
