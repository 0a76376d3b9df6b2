package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

// fullTopic starts a broker whose topic jobs is full until s acks $1.
func fullTopic(t *testing.T, policy settings.FullPolicy) *stage {
	t.Helper()
	t.Parallel()
	s := newStage(t, fullPolicy(policy))
	s.run(`
		s+ expiry=600
		s> SUBSCRIBE filter=jobs qos=1
		s< SUBACK
		p+
		p> PUBLISH topic=jobs qos=1 retain=1 | 1
		p< PUBACK
		s< PUBLISH id=$1 | 1`)
	return s
}

func TestHeldValuesAreRetainedInTheirTurn(t *testing.T) {
	fullTopic(t, settings.Block).run(`
		p> PUBLISH topic=jobs qos=1 retain=1 id=2 | 2
		p> PUBLISH topic=jobs qos=1 retain=1 id=3 | 3
		p< NOTHING
		a+
		a> SUBSCRIBE filter=jobs
		a< SUBACK
		a< PUBLISH retain=1 | 1
		s> PUBACK id=$1
		a< PUBLISH | 2
		s< PUBLISH id=$2 | 2
		s> PUBACK id=$2
		a< PUBLISH | 3
		a> SUBSCRIBE filter=jobs
		a< SUBACK
		a< PUBLISH retain=1 | 3`)
}

func TestHeldValueIsRetainedAfterItsPublisherLeft(t *testing.T) {
	fullTopic(t, settings.Block).run(`
		p> PUBLISH topic=jobs retain=1 | 2
		p> DISCONNECT
		p< CLOSED
		s> PUBACK id=$1
		s< PUBLISH | 2
		s> SUBSCRIBE filter=jobs
		s< SUBACK
		s< PUBLISH retain=1 | 2`)
}

func TestRefusedValueIsNotRetained(t *testing.T) {
	fullTopic(t, settings.Fail).run(`
		p> PUBLISH topic=jobs qos=1 retain=1 id=2 | refused
		p> PUBLISH topic=other qos=1 retain=1 id=3 | taken
		p> PUBLISH topic=jobs qos=1 retain=1 id=4
		p< PUBACK id=2 reason=97
		p< PUBACK id=3
		p< PUBACK id=4 reason=97
		w+ will=jobs retain=1 | refused
		w> DISCONNECT reason=4
		w< CLOSED
		a+
		a> SUBSCRIBE filter=jobs,other
		a< SUBACK
		a< PUBLISH retain=1 | 1
		a< PUBLISH retain=1 | taken`)
}

// Its publish waits for its old will, which waits for its ack.
func TestAcksAndPingsOvertakeAStalledPublish(t *testing.T) {
	s := fullTopic(t, settings.Block)
	s.run(`
		s+ clean=0 present=1 expiry=600 will=jobs | gone
		s< PUBLISH id=$1 dup=1 | 1
		s+ clean=0 present=1 expiry=600
		s< PUBLISH id=$1 dup=1 | 1
		s> PUBLISH topic=status qos=1 id=7 | back
		s< NOTHING
		s> PUBACK id=$1`)
	first, second := s.peers["s"].read(), s.peers["s"].read()
	if first["payload"]+second["payload"] != "gone" || first["type"] != "PUBACK" && second["type"] != "PUBACK" {
		t.Errorf("wanted the will and a PUBACK, got %q and %q", first, second)
	}
}

func TestLingeringConnectionsAreBounded(t *testing.T) {
	s := fullTopic(t, settings.Block)
	payload := strings.Repeat("x", 90<<10)
	for index := range maxLingeringBytes/len(payload) + 10 {
		leaving := s.openWire()
		connect := encodePacket("CONNECT", fields{"client": fmt.Sprint(index)}, 5)
		leaving.pass(append(connect, encodePacket("PUBLISH", fields{"topic": "jobs", "retain": "1", "payload": payload}, 5)...))
		leaving.session.Closed()
	}
	s.protocol.mutex.Lock()
	count := len(s.protocol.lingering)
	s.protocol.mutex.Unlock()
	if count == 0 || count*len(payload) > maxLingeringBytes || !strings.Contains(s.Log(), "too much is held") {
		t.Errorf("%d connections linger; the log has:\n%.2000s", count, s.Log())
	}
}

func TestRetainedValueFollowsOlderOnesThatAwaitTheDisk(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	s.run("a+ expiry=600\na> SUBSCRIBE filter=t qos=1\na< SUBACK")
	publisher, subscriber := s.openWire(), s.openWire()
	defer publisher.session.Closed()
	defer subscriber.session.Closed()
	publisher.pass(encodeAll(5, "CONNECT client=p"))
	subscriber.pass(encodeAll(5, "CONNECT client=a clean=0 expiry=600"))
	await := func(text string, count int) {
		brokertest.Eventually(t, text, func() bool {
			subscriber.pass(nil)
			return strings.Count(string(subscriber.output), text) >= count
		})
	}
	await("\x20", 1)
	release := s.files.Hang(faulty.Sync)
	publisher.pass(encodeAll(5, "PUBLISH topic=t qos=1 retain=1 | older\nPUBLISH topic=t qos=1 id=2 retain=1 | newer"))
	subscriber.pass(encodeAll(5, "SUBSCRIBE filter=t qos=1"))
	release()
	await("newer", 2)
	if got := string(subscriber.output); strings.Index(got, "older") > strings.Index(got, "newer") {
		t.Errorf("got %q", got)
	}
}

func TestRetainedValuesWaitWhileTheDiskIsFull(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{MinDiskFree: 1 << 30})
	s.run("p+\np> PUBLISH topic=old qos=1 retain=1 | old\np< PUBACK")
	s.files.SetCapacity(1 << 29)
	brokertest.Eventually(t, "a full disk", s.Core.DiskFull)
	s.run(`
		p> PUBLISH topic=old qos=1 retain=1
		p< PUBACK
		p> PUBLISH topic=new qos=1 retain=1 | new
		p< NOTHING
		a+
		a> SUBSCRIBE filter=#
		a< SUBACK
		a< NOTHING`)
	s.files.SetCapacity(1 << 40)
	s.run("p< PUBACK\na< PUBLISH | new")
}

func TestSharedQueueOfCleanSessionsEndsWithThem(t *testing.T) {
	const join = `
		a+
		a> SUBSCRIBE filter=$share/g/t qos=1
		a< SUBACK
		b+ v=4
		b> SUBSCRIBE filter=$share/g/t qos=1
		b< SUBACK
		p+
		p> PUBLISH topic=t qos=1 | never acked
		p< PUBACK
	`
	s := runScript(t, join+"CRASH")
	s.eventuallyQueues(0)
	s.run(join + "a> DISCONNECT\nb> DROP")
	s.eventuallyQueues(0)
	s.run("RESTART")
	s.eventuallyQueues(0)
}
