package core

import (
	"math"
	"strings"
	"testing"
)

func TestSpanPastWhatADurationHolds(t *testing.T) {
	for _, milliseconds := range []int64{1 << 62, math.MaxInt64} {
		if got := span(milliseconds); !strings.HasSuffix(got, " days") {
			t.Errorf("%d ms are %q", milliseconds, got)
		}
	}
}
