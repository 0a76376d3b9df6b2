package acceptors

import (
	"io"
	"strings"
	"testing"
)

func TestLittleInputBeforeLogin(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		long := strings.Repeat("x", maxPendingBytes)
		known, stranger := r.connect(), r.dial()
		known.send("echo " + long + "\n")
		known.expect(long)
		stranger.send("HELLO\r" + long)
		stranger.expectEnd()
		r.awaitLog("sent too much before its login")
		must(t, stranger.raw.Close())
		eventually(t, "nothing is pending", func() bool {
			r.server.mutex.Lock()
			defer r.server.mutex.Unlock()
			return r.server.pending.Len() == 0 && r.server.pendingBytes == 0
		})
	})
}

func TestStrangersShareOneAllowance(t *testing.T) {
	each(t, []way{overTLS}, func(_ *testing.T, r *rig) {
		r.server.mutex.Lock()
		r.server.pendingBytes = sharedPendingBytes
		r.server.mutex.Unlock()
		// A ClientHello of 60,000 bytes, of which two records arrive.
		record := "\x16\x03\x01\x40\x00" + "\x01\x00\xea\x60" + strings.Repeat("\x00", 1<<14-4)
		r.dialPlain().send(record + record)
		r.awaitLog("sent too much before its login")
		r.connect()
	})
}

func TestNewcomerDisplacesOldestStranger(t *testing.T) {
	for name, limit := range map[string]func(*Server){
		"pending":     func(server *Server) { server.maxPending = 2 },
		"connections": func(server *Server) { server.maxConnections = 3 },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, []way{onLoop, upgraded}, func(t *testing.T, r *rig) {
				known, oldest, younger := r.connect(), r.dial(), r.dial()
				eventually(t, "two are pending", func() bool {
					r.server.mutex.Lock()
					defer r.server.mutex.Unlock()
					return r.server.pending.Len() == 2
				})
				r.server.mutex.Lock()
				r.server.pendingGrace = 0
				limit(r.server)
				r.server.mutex.Unlock()
				r.connect()
				_, _ = io.Copy(io.Discard, oldest.raw)
				r.awaitLog("to make room")
				younger.send("HELLO\n")
				younger.expect("welcome to stomp")
				known.send("echo here\n")
				known.expect("here")
			})
		})
	}
}
