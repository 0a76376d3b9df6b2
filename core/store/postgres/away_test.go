package postgres

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABusyDatabaseIsNotAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, finished := &Store{parting: t.Context()}, make(chan struct{})
		expect := func(when string, waiting, away, full bool) {
			t.Helper()
			if synctest.Wait(); s.Waiting() != waiting || s.Away() != away || s.Full() != full {
				t.Errorf("%s: waiting is %t, away %t and full %t", when, s.Waiting(), s.Away(), s.Full())
			}
		}
		go s.watchSlowCall(finished)
		expect("during a slow call", true, false, false)
		s.failing.Store(true)
		expect("when it fails", true, true, false)
		s.failing.Store(false)
		s.inbox.waitingBytes.Store(maxWaitingBytes)
		expect("with too much behind it", true, true, true)
		s.inbox.waitingBytes.Store(0)
		time.Sleep(silentCall)
		expect("after a silence", true, true, false)
		close(finished)
		expect("after the answer", false, false, false)
	})
}
