package ratelog

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachTextHasItsOwnBudgetAndSaysWhatWasLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := New(slog.New(slog.NewTextHandler(&out, nil)))
		for index := range 100 {
			log.With("peer", index).Warn("flood")
		}
		log.Warn("other")
		time.Sleep(period)
		log.Warn("flood")
		text := out.String()
		if strings.Count(text, "flood") != 11 || !strings.Contains(text, "other") || !strings.Contains(text, "similar-lines-left-out=90") {
			t.Fatal(text)
		}
	})
}
