package acceptors

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

// pipeLines of 1 KB are more than the kernel holds for a loopback socket that is not read.
const pipeLines = 1500

// pour sends numbered lines in the background, and counts the bytes that went.
func (c *client) pour(lines int64) (sent *atomic.Int64) {
	sent = new(atomic.Int64)
	go func() {
		var batch strings.Builder
		for index := int64(1); index <= lines; index++ {
			batch.WriteString(numbered(index) + "\n")
			if index%50 == 0 || index == lines {
				count, err := io.WriteString(c.writer, batch.String())
				if err != nil {
					return
				}
				sent.Add(int64(count))
				batch.Reset()
			}
		}
	}()
	return sent
}

// awaitStall returns a counter's value once it has stopped at more than zero.
func awaitStall(t *testing.T, counter *atomic.Int64) int64 {
	t.Helper()
	last := int64(0)
	eventually(t, "the flow stalls", func() bool {
		time.Sleep(50 * time.Millisecond)
		previous := last
		last = counter.Load()
		return last > 0 && last == previous
	})
	return last
}

func TestEchoAndPeerClose(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send("echo one\necho tw")
		c.expect("one")
		c.send("o\n")
		c.expect("two")
		if got := c.session.transport.RemoteAddress(); got != c.raw.LocalAddr().String() {
			t.Errorf("RemoteAddress is %s, want %s", got, c.raw.LocalAddr())
		}
		c.raw.Close()
		eventually(t, "the session is closed", c.session.closed.Load)
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
		r.server.Stop()
		c.session.transport.Wake()
	})
}

func TestNoWakeIsLost(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		// Each hop is a Wake from another session's pass, on the same loop or not.
		clients := []*client{r.connect(), r.connect(), r.connect(), r.connect(), r.connect()}
		var tokens sync.WaitGroup
		var hop func(at, left int)
		hop = func(at, left int) {
			if left == 0 {
				tokens.Done()
				return
			}
			clients[at%len(clients)].session.do(func() { hop(at+1+left%2, left-1) })
		}
		tokens.Add(3)
		for at := range 3 {
			hop(at, 2000)
		}
		tokens.Wait()
	})
}

func TestASessionThatAlwaysWakesStarvesNoOther(t *testing.T) {
	for _, way := range bothDrivers {
		r := newRig(t, way, nil)
		var clients []*client
		for range 8 {
			c := r.connect()
			c.send("spin\n")
			clients = append(clients, c)
		}
		for _, c := range clients {
			eventually(t, "the session spins", func() bool { return c.session.flushes.Load() > 100 })
			c.send("echo heard\n")
			c.expect("heard")
		}
		r.server.Stop()
	}
}

func TestOutputIsBoundedAndComplete(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send(fmt.Sprintf("flood %d\n", pipeLines))
		if stalled := awaitStall(t, &c.session.flooded); stalled == pipeLines {
			t.Fatal("the session wrote everything to a peer that read nothing")
		}
		// A peer that does not read is still heard.
		c.send(numbered(1) + "\n")
		eventually(t, "the line arrives", func() bool { return c.session.counted.Load() == 1 })
		for index := range int64(pipeLines) {
			c.expect(numbered(index + 1))
		}
		if most := c.session.maxOutput.Load(); most > 3*writableBytes {
			t.Errorf("the output buffer reached %d bytes", most)
		}
	})
}

func TestAnswersThatPileUpStopTheReading(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		c := r.connect()
		const lines = 4 * pipeLines
		go func() {
			for index := range int64(lines) {
				if _, err := io.WriteString(c.writer, "echo "+numbered(index)+"\n"); err != nil {
					return
				}
			}
		}()
		awaitStall(t, &c.session.received)
		for index := range int64(lines) {
			c.expect(numbered(index))
		}
		if most := c.session.maxOutput.Load(); most > 3*backlogBytes {
			t.Errorf("the output buffer reached %d bytes", most)
		}
	})
}

func TestPauseHoldsTheSenderBackAndLosesNothing(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		if sent := awaitStall(t, c.pour(pipeLines)); sent > pipeLines*1000 {
			t.Fatal("everything was read during the pause")
		}
		c.session.do(func() { c.session.say("still writing") })
		c.expect("still writing")
		for c.session.counted.Load() < pipeLines {
			before := c.session.counted.Load()
			c.session.do(func() { c.session.pause(false) })
			eventually(t, "reading resumes", func() bool { return c.session.counted.Load() >= min(before+100, pipeLines) })
			c.session.do(func() { c.session.pause(true) })
		}
	})
}

func TestWhatWasSentBeforeACloseArrivesAfterThePause(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		c.send(numbered(1) + "\n" + numbered(2) + "\n")
		c.raw.Close()
		awaitStall(t, &c.session.flushes)
		c.session.do(func() { c.session.pause(false) })
		eventually(t, "the session is closed", c.session.closed.Load)
		if got := c.session.counted.Load(); got != 2 {
			t.Errorf("%d of 2 lines arrived", got)
		}
	})
}

func TestResetDuringAPauseIsNoticed(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		awaitStall(t, c.pour(pipeLines))
		must(t, c.raw.SetLinger(0))
		c.raw.Close()
		eventually(t, "the session is closed", c.session.closed.Load)
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
	})
}

func TestLastWordsReachAPeerThatIsStillSending(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		sent := c.pour(pipeLines)
		awaitStall(t, sent)
		c.session.do(func() { c.session.end("error") })
		eventually(t, "the sender finishes", func() bool { return sent.Load() > pipeLines*1000 })
		c.expect("error")
		c.expectEnd()
		if !c.session.closed.Load() {
			t.Error("the peer saw the end before the session did")
		}
	})
}

func TestLingeringEnds(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		r.adjust(func(server *Server) { server.lingerTimeout = 10 * time.Millisecond })
		c := r.connect()
		c.send(fmt.Sprintf("flood %d\n", pipeLines))
		awaitStall(t, &c.session.flooded)
		c.send("close\n")
		eventually(t, "the session is closed", c.session.closed.Load)
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
	})
}

func TestTimers(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		// Heart-beats are the clock: six of them are longer than the idle timeout.
		c := r.connect()
		c.send("beat 10ms\nidle 30ms\npause\n")
		for range 6 {
			c.expect("beat")
		}
		c.session.do(func() {
			c.session.transport.SetHeartbeat(0)
			c.session.pause(false)
		})
		if rest, _ := io.ReadAll(c.reader); strings.ReplaceAll(string(rest), "beat\n", "") != "timed out\n" {
			t.Errorf("after the pause came %q", rest)
		}

		// Input puts the timeout off. A stall may still bring it on, but never early.
		const idle = 300 * time.Millisecond
		busy, began := r.connect(), time.Now()
		busy.send("idle " + idle.String() + "\n")
		for heard := began; ; time.Sleep(10 * time.Millisecond) {
			sent := time.Now()
			if sent.Sub(began) < 2*idle {
				busy.send("echo here\n")
			}
			line, _ := busy.reader.ReadString('\n')
			if line == "here\n" {
				heard = sent
				continue
			}
			if silence := time.Since(heard); line != "timed out\n" || silence < idle {
				t.Errorf("read %q after a silence of %s", line, silence)
			}
			return
		}
	})
}

func TestASilentStrangerMeetsTheHandshakeDeadline(t *testing.T) {
	brief := func(config *settings.Config) { config.Acceptors[0].HandshakeTimeout = 10 * time.Millisecond }
	eachWith(t, everyWay, brief, func(_ *testing.T, r *rig) {
		r.dialPlain().expectEnd()
		r.awaitLog("handshake-timeout")
	})
}

func TestOnlyALoginLiftsTheHandshakeDeadline(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		established, unfinished := r.connect(), r.dial()
		unfinished.send("HELLO\r")
		for _, session := range []*lineSession{established.session, <-r.protocol.opened} {
			done := make(chan struct{})
			session.do(func() {
				defer close(done)
				// The rig's hour passes.
				if c := session.transport.(*connection); c.deadline > 0 {
					c.deadline = max(c.deadline-time.Hour, 1)
					c.arm()
				}
			})
			<-done
		}
		eventually(t, "only one connection is left", func() bool { return r.connections() == 1 })
		established.send("echo here\n")
		established.expect("here")
		r.awaitLog("handshake-timeout")
	})
}

func TestAPanicCostsOneConnection(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		bystander := r.connect()
		for method, trigger := range map[string]string{
			"Receive": "", "Flush": "", "Heartbeat": "beat 1ms\n", "TimedOut": "idle 1ms\n", "Closed": "close\n",
		} {
			c := r.connect()
			c.send("panic " + method + "\n" + trigger)
			eventually(t, "the session is closed after a panic in "+method, func() bool {
				if method == "Receive" {
					_, _ = io.WriteString(c.writer, "echo x\n")
				}
				return c.session.closed.Load()
			})
		}
		bystander.send("panic Shutdown\necho here\n")
		bystander.expect("here")
		r.server.Stop()
		if count := strings.Count(r.logged(), "panic=asked"); count != 6 {
			t.Errorf("%d of 6 panics were logged", count)
		}
	})
}

func TestStopTellsEverySession(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		idle, paused, mute := r.connect(), r.connect(), r.dialPlain()
		paused.send("pause\necho paused\n")
		paused.expect("paused")
		paused.send("echo held\n")
		eventually(t, "all are accepted", func() bool { return r.connections() == 3 })

		r.beginStop()
		idle.expect("shutting down")
		idle.expectEnd()
		paused.expect("shutting down")
		mute.expectEnd()
	})
}

func TestStopWaitsForNoPeer(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		idle, paused, stalled, deaf := r.connect(), r.connect(), r.connect(), r.connect()
		paused.send("pause\necho paused\n")
		paused.expect("paused")
		paused.send("echo held\n")
		stalled.send(fmt.Sprintf("flood %d\n", pipeLines))
		awaitStall(t, &stalled.session.flooded)
		deaf.send("deaf\necho deaf\n")
		deaf.expect("deaf")

		r.adjust(func(server *Server) { server.stopTimeout = 2 * stopLinger })
		r.server.Stop()
		for index, c := range []*client{idle, paused, stalled, deaf} {
			if !c.session.closed.Load() {
				t.Errorf("session %d is still open", index)
			}
		}
	})
}

func TestConnectionLimit(t *testing.T) {
	for _, way := range bothDrivers {
		r := newRig(t, way, func(config *settings.Config) { config.MaxConnections = 2 })
		first, second := r.connect(), r.connect()
		for range 5 {
			r.dial().expectEnd()
		}
		second.send("echo here\n")
		second.expect("here")
		first.raw.Close()
		eventually(t, "there is room", func() bool { return r.connections() == 1 })
		r.connect()
		if count := strings.Count(r.logged(), "refusing new connections"); count != 1 {
			t.Errorf("the refusals were logged %d times", count)
		}
	}
}

func TestConnectionLimitLeavesDescriptors(t *testing.T) {
	for _, c := range []struct{ configured, descriptors, want int }{{-1, 1024, 630}, {-1, 256, 64}, {-1, 64, 16}, {50, 1024, 50}, {5000, 1024, 630}} {
		if got := connectionLimit(c.configured, c.descriptors, 10); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestStartNamesAPortInUseAndFreesTheOthers(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	url := "tcp://" + taken.Addr().String()
	_, err = Start(Options{Config: &settings.Config{Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}, {URL: url}}}})
	if want := "cannot listen on " + url + ": bind: address already in use"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
