package core

import "testing"

func TestAClockThatIsSetBackMakesNoDeliveryOverdue(t *testing.T) {
	// The low half of the time wraps between the delivery and the timeout.
	const takenAt, timeout = 400<<32 - 10, 30_000
	content := slot{holder: new(Consumer), takenAt: takenAt % (1 << 32)}
	for elapsed, want := range map[int64]bool{-3_600_000: false, -1: false, 0: false, timeout - 1: false, timeout: true} {
		if got := content.overdue(takenAt+elapsed, timeout); got != want {
			t.Errorf("after %d ms, overdue is %t", elapsed, got)
		}
	}
}
