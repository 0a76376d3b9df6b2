package mqtt

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestConnectRefusals(t *testing.T) {
	runScript(t, `
		a> CONNECT v=4 clean=0
		a< CONNACK reason=2
		a< CLOSED
		a> CONNECT v=3
		a< CONNACK reason=2
		a> CONNECT client=a method=SCRAM-SHA-1
		a< CONNACK reason=8C explained=1
		a< CLOSED
		a> CONNECT client=a will=a/# | gone
		a< CONNACK reason=90
		a> CONNECT client=`+strings.Repeat("x", maxClientIDBytes+1)+`
		a< CONNACK reason=85
		a> CONNECT
		a< CONNACK assigned=1
		a> CONNECT v=4
		a< CONNACK
	`)
}

func TestUnknownLevelIsRefusedAndNothingBehindItCounts(t *testing.T) {
	s := runScript(t, `
		w+
		w> SUBSCRIBE filter=#
		w< SUBACK`)
	s.peers["a"] = dial(t, s.Address, 4)
	s.run(`
		a> RAW 100d 00044d515454 06 02 0000 000161  3004 000174 78
		a< CONNACK reason=1
		a< CLOSED
		w< NOTHING`)
}

func TestMalformedPacketsGetTheirReason(t *testing.T) {
	t.Parallel()
	s := newStage(t, inMemory())
	for name, malformed := range map[string]struct{ packet, reason string }{
		"second CONNECT":         {"100e 00044d515454 05 02 0000 00 000161", "82"},
		"reserved type":          {"0000", "81"},
		"a server's packet":      {"d000", "82"},
		"AUTH without a method":  {"f000", "82"},
		"five-byte length":       {"30 ffffffff7f", "81"},
		"padded length":          {"c0 8000", "81"},
		"PINGREQ with a body":    {"c001 00", "81"},
		"PINGREQ with flags":     {"c100", "81"},
		"QoS 3":                  {"3606 000174 0001 00", "81"},
		"DUP at QoS 0":           {"3804 000174 00", "81"},
		"packet id 0":            {"3206 000174 0000 00", "82"},
		"topic past the end":     {"3003 000974", "81"},
		"no property length":     {"3003 000174", "81"},
		"wildcard in a topic":    {"3004 000123 00", "90"},
		"NUL in a topic":         {"3004 000100 00", "81"},
		"surrogate in a topic":   {"3006 0003eda080 00", "81"},
		"empty topic":            {"3003 0000 00", "82"},
		"alias 0":                {"3007 000174 03 230000", "94"},
		"alias too high":         {"3007 000174 03 23ffff", "94"},
		"unknown alias":          {"3006 0000 03 230005", "82"},
		"repeated property":      {"3008 000174 04 0101 0101", "82"},
		"property past its end":  {"3009 000174 02 030002 6162", "81"},
		"misplaced property":     {"3007 000174 03 210001", "81"},
		"subscription id":        {"3006 000174 02 0b01", "82"},
		"wild response topic":    {"3008 000174 04 08000123", "82"},
		"PUBREL without flags":   {"6002 0001", "81"},
		"ack with trailing byte": {"4005 0001 00 00 00", "81"},
		"no filter":              {"8203 0001 00", "82"},
		"filter without options": {"8206 0001 00 000174", "81"},
		"reserved option":        {"8207 0001 00 000174 40", "81"},
		"retain handling 3":      {"8207 0001 00 000174 30", "82"},
		"shared and no local":    {"8210 0001 00 000a2473686172652f672f74 04", "82"},
		"raised expiry":          {"e007 00 05 1100000001", "82"},
		"huge SUBSCRIBE":         {"82 ffffff7f", "95"},
		"huge properties":        {"30 ffffff7f 000174 ffffff01", "95"},
		"huge retained payload":  {"31 ffffff7f 000174 00", "95"},
	} {
		if err := s.steps("a+", "a> RAW "+malformed.packet, "a< DISCONNECT explained=1 reason="+malformed.reason, "a< CLOSED"); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	s.run(`
		a+ v=4
		a> RAW 3605 000174 0001
		a< CLOSED`)
}

func TestMQTT31IsLenient(t *testing.T) {
	t.Parallel()
	s := newStage(t, inMemory())
	s.peers["a"] = dial(t, s.Address, 3)
	// A bridge's level, credential flags without their fields, and DUP on a SUBSCRIBE.
	s.run(`
		a> RAW 100f 00064d5149736470 83 c0 0000 000161
		a< CONNACK
		a> RAW 8a06 0001 000174 01
		a< SUBACK codes=01
		a+ v=3 clean=0 present=0
		a> PUBLISH topic=t | resumed
		a< PUBLISH | resumed`)
}

func TestKeepAlivePublishesTheWill(t *testing.T) {
	runScript(t, `
		w+
		w> SUBSCRIBE filter=gone qos=1
		w< SUBACK
		a+ keepalive=1 will=gone qos=1 user=k:v content=text/plain | silent
		a< DISCONNECT reason=8D
		w< PUBLISH topic=gone qos=1 user=k:v content=text/plain | silent
	`)
}

func TestOnlyANormalDisconnectDeletesTheWill(t *testing.T) {
	runScript(t, `
		w+
		w> SUBSCRIBE filter=gone
		w< SUBACK
		a+ will=gone | first
		a> DISCONNECT
		a< CLOSED
		a+ will=gone | second
		a> RAW e001 04
		w< PUBLISH | second
		a+ v=4 will=gone retain=1 | third
		a> DROP
		w< PUBLISH | third
		w> SUBSCRIBE filter=gone
		w< SUBACK
		w< PUBLISH retain=1 | third
		w< NOTHING
	`)
}

func TestWillDelay(t *testing.T) {
	runScript(t, `
		w+
		w> SUBSCRIBE filter=gone
		w< SUBACK
		a+ expiry=600 will=gone delay=600 | cancelled by resuming
		a> DROP
		a+ clean=0 present=1 expiry=600 will=gone delay=600 | sent by a clean start
		a> DROP
		a+ expiry=600 will=gone delay=1 | sent by its delay
		w< PUBLISH | sent by a clean start
		a> DROP
		w< PUBLISH | sent by its delay
		a+ clean=0 present=1 expiry=1 will=gone delay=600 | sent by the expiry
		a> DROP
		w< PUBLISH | sent by the expiry
		a+ clean=0 present=0
		w< NOTHING
	`)
}

func TestWillOfAStoredSessionSurvivesACrash(t *testing.T) {
	runScript(t, `
		w+ expiry=600
		w> SUBSCRIBE filter=gone qos=1
		w< SUBACK
		a+ expiry=600 will=gone qos=1 | lost power
		CRASH
		w+ clean=0 present=1 expiry=600
		w< PUBLISH id=$1 | lost power
		w> PUBACK id=$1
		w< NOTHING
		RESTART
		w+ clean=0 present=1
		w< NOTHING
	`)
}

func TestADelayedWillSurvivesACrashJustBeforeItIsSent(t *testing.T) {
	t.Parallel()
	for name, given := range map[string]struct{ terms, cause string }{
		"delay":       {"expiry=600 delay=1", "a> DROP"},
		"expiry":      {"expiry=1 delay=600", "a> DROP"},
		"clean start": {"expiry=600 delay=600", "a> CONNECT client=a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, settings.Config{})
			s.run(`
				w+ expiry=600
				w> SUBSCRIBE filter=gone qos=1
				w< SUBACK
				a+ ` + given.terms + ` will=gone qos=1 retain=1 | last`)
			func() {
				// A retained will waits for this lock.
				s.protocol.retainOrder.Lock()
				defer s.protocol.retainOrder.Unlock()
				s.run(given.cause)
				brokertest.Eventually(t, "the will is due", func() bool {
					s.protocol.mutex.Lock()
					defer s.protocol.mutex.Unlock()
					return s.protocol.seats["a"].lingering > 0
				})
				must(t, s.Core.Barrier())
				s.files = s.files.PowerLoss(0)
			}()
			s.run(`
				CRASH
				w+ clean=0 present=1 expiry=600
				a+
				w< PUBLISH | last`)
		})
	}
}

func TestOldWillPrecedesTheNewConnectionsPublish(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	s.run(`
		w+ expiry=600
		w> SUBSCRIBE filter=status
		w< SUBACK
		a+ will=status qos=1 retain=1 | offline`)
	for range 20 {
		old := s.peers["a"]
		s.peers["a"] = dial(t, s.Address, 5)
		s.peers["a"].write(append(encodePacket("CONNECT", parseFields("client=a will=status qos=1 retain=1 | offline"), 5),
			encodePacket("PUBLISH", parseFields("topic=status retain=1 | online"), 5)...))
		s.peers["o"] = old
		s.run(`
			o< DISCONNECT reason=8E
			o< CLOSED
			a< CONNACK
			w< PUBLISH | offline
			w< PUBLISH | online`)
	}
	s.run(`
		w> SUBSCRIBE filter=status
		w< SUBACK
		w< PUBLISH retain=1 | online`)
}

func TestManyConnectionsFightForOneClientID(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	var fighters sync.WaitGroup
	for fighter := range 8 {
		fighters.Go(func() {
			for round := range 15 {
				client := dial(t, s.Address, 5)
				client.send("CONNECT", fmt.Sprintf("client=x clean=%d expiry=%d will=t qos=1 | w", round%4/3, fighter%2*60))
				client.send("SUBSCRIBE", "filter=t,$share/g/t qos=2")
				client.send("PUBLISH", "topic=t qos=2 | m")
				if got := client.read(); got["type"] == "TIMEOUT" {
					t.Error("a connection was neither served nor closed")
				}
				client.socket.Close()
			}
		})
	}
	fighters.Wait()
	brokertest.Eventually(t, "a last clean start leaves nothing", func() bool {
		_ = s.steps("x+", "x> DISCONNECT", "x< CLOSED")
		s.protocol.mutex.Lock()
		defer s.protocol.mutex.Unlock()
		return len(s.protocol.seats)+len(s.protocol.members)+len(s.protocol.lingering)+s.protocol.storedSessions+len(s.Core.Queues()) == 0
	})
}

func TestSessionExpirySurvivesARestart(t *testing.T) {
	s := runScript(t, `
		a+ expiry=600
		a> SUBSCRIBE filter=t,$share/g/t
		a< SUBACK
		a> DISCONNECT expiry=1
		a< CLOSED
		b+ v=4 clean=0
		b> SUBSCRIBE filter=t
		b< SUBACK
		RESTART`)
	s.eventuallyQueues(1)
	s.run(`
		RESTART
		a+ clean=0 present=0
		b+ v=4 clean=0 present=1
		b+ v=4
		CRASH
		b+ v=4 clean=0 present=0`)
	s.eventuallyQueues(0)
}

func TestShutdownSaysSo(t *testing.T) {
	s := runScript(t, `a+`)
	s.Stop()
	s.run(`a< DISCONNECT reason=8B`)
}

func TestPersistentStepsWaitForTheDisk(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	s.run(`a+ expiry=600`)
	for _, step := range []struct{ request, answer string }{
		{"SUBSCRIBE filter=stored qos=1", "SUBACK"},
		{"PUBLISH topic=t qos=1 retain=1 | kept", "PUBACK"},
		{"PUBLISH topic=t qos=2", "PUBREC"},
		{"PUBREL", "PUBCOMP"},
		{"UNSUBSCRIBE filter=stored", "UNSUBACK"},
	} {
		reached, proceed := make(chan struct{}), make(chan struct{})
		notify := sync.OnceFunc(func() { close(reached) })
		stop := s.files.Intercept(func(call faulty.Call) error {
			if call.Operation == faulty.Sync {
				notify()
				<-proceed
			}
			return nil
		})
		s.run("a> " + step.request)
		<-reached
		if !s.peers["a"].quiet() {
			t.Errorf("%s was answered before its sync", step.request)
		}
		close(proceed)
		stop()
		s.run("a< " + step.answer)
	}
}
