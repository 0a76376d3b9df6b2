package mqtt

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestQoSIsTheLowerOfPublishedAndGranted(t *testing.T) {
	t.Parallel()
	s := newStage(t, inMemory())
	for _, version := range []string{"3", "4", "5"} {
		s.run(`
			a+ v=` + version + `
			b+
			a> SUBSCRIBE filter=t/+ qos=1
			a< SUBACK codes=01
			b> PUBLISH topic=t/v1.2 user=k:v | zero
			a< PUBLISH topic=t/v1.2 qos=0 | zero
			b> PUBLISH topic=t/x qos=2 id=9 dup=1 | two
			b< PUBREC id=9 length=2
			a< PUBLISH qos=1 id=1 dup=0 | two
			a> PUBACK id=1
			a> UNSUBSCRIBE filter=t/+
			a< UNSUBACK
			a> PUBLISH topic=t/x qos=1 id=4 | unheard
			a< PUBACK id=4 length=2
			a< NOTHING`)
	}
}

func TestPropertiesPassUnchanged(t *testing.T) {
	const properties = "user=b:1,a:2,b:3,priority:high content=x/y response=r/1 correlation=c text=1"
	s := runScript(t, `
		a+
		a> SUBSCRIBE filter=t identifier=70000
		a< SUBACK
		a> PUBLISH topic=t ttl=600 `+properties+`
		a< PUBLISH identifiers=70000 ttl=$t `+properties)
	if left := number(s.bound["$t"]); left > 600 || left < 500 {
		t.Errorf("%d seconds are left of 600", left)
	}
}

func TestFilters(t *testing.T) {
	runScript(t, `
		a+
		a> SUBSCRIBE filter=a/b#,a+/b,#/a,,$share//t,$share/g,$queue/+,$queue/,$temp-queue/x,+/#,$SYS/+
		a< SUBACK codes=8F,8F,8F,8F,8F,8F,8F,8F,8F,00,00 explained=1
		a> PUBLISH topic=$SYS/a/b | hidden
		a> PUBLISH topic=$SYS/a | named
		a> PUBLISH topic=a | parent
		a> PUBLISH topic=/ | empty levels
		a> PUBLISH topic=*/a::b/\ | not special
		a< PUBLISH | named
		a< PUBLISH | parent
		a< PUBLISH topic=/
		a< PUBLISH topic=*/a::b/\
		a> UNSUBSCRIBE filter=#,+/#
		a< UNSUBACK codes=11,00
		a> PUBLISH topic=$share/g/t qos=1
		a< PUBACK reason=90 explained=1
		b+ terse=1
		b> PUBLISH topic=$share/g/t qos=1
		b< PUBACK reason=90 explained=0
		c+ v=4
		c> SUBSCRIBE filter=a+,a qos=2
		c< SUBACK codes=80,02
	`)
}

func TestOverlappingFiltersGiveOneCopy(t *testing.T) {
	runScript(t, `
		a+
		a> SUBSCRIBE filter=t/# identifier=1
		a< SUBACK
		a> SUBSCRIBE filter=t/x qos=1 identifier=2
		a< SUBACK
		a> SUBSCRIBE filter=+/x qos=2 identifier=3 nolocal=1
		a< SUBACK
		a> PUBLISH topic=t/x qos=2 | own
		a< PUBREC
		a< PUBLISH qos=1 identifiers=$i | own
		a> PUBLISH topic=t/y | one filter
		a< PUBLISH identifiers=1 | one filter
		a> PUBLISH topic=u/x | local
		a< NOTHING
		b+
		b> PUBLISH topic=t/x qos=2 | all three
		a< PUBLISH qos=2 | all three
		a< NOTHING
	`)
}

func TestOnePublishersOrderHoldsAcrossFilters(t *testing.T) {
	s := runScript(t, `
		a+ expiry=600
		a> SUBSCRIBE filter=t/0,t/1,t/2,t/+/# qos=1
		a< SUBACK
		a> DISCONNECT
		a< CLOSED
		b+`)
	for index := range 300 {
		s.run(fmt.Sprintf("b> PUBLISH topic=t/%d | %d", index*index%5, index))
	}
	s.run("b< NOTHING\na+ clean=0 present=1")
	for index := range 300 {
		s.run(fmt.Sprintf("a< PUBLISH | %d", index))
	}
	s.run("a< NOTHING")
}

func TestOnePublishersOrderHoldsWhileTheSubscriberKeepsUp(t *testing.T) {
	s := runScript(t, `
		a+ v=4
		a> SUBSCRIBE filter=0,1,2
		a< SUBACK
		b+ v=4`)
	var burst []byte
	for index := range 5000 {
		burst = fmt.Appendf(burst, "\x30\x08\x00\x01%d%05d", index%7%3, index)
	}
	go func() {
		for part := range slices.Chunk(burst, 70) {
			s.peers["b"].write(part)
		}
	}()
	got := make([]byte, len(burst))
	_, err := io.ReadFull(s.peers["a"].reader, got)
	if must(t, err); !bytes.Equal(got, burst) {
		t.Error("the messages came in another order")
	}
}

func TestReceiveMaximum(t *testing.T) {
	runScript(t, `
		a+ window=2
		a> SUBSCRIBE filter=t qos=2
		a< SUBACK
		b+
		b> PUBLISH topic=t qos=1 | 1
		b> PUBLISH topic=t qos=2 id=2 | 2
		b> PUBLISH topic=t | needs no room
		b> PUBLISH topic=t qos=2 id=3 | 3
		b> PUBLISH topic=t qos=1 id=4 | 4
		a< PUBLISH id=$1 | 1
		a< PUBLISH id=$2 | 2
		a< PUBLISH | needs no room
		a> PUBREC id=$2
		a< PUBREL id=$2
		a< NOTHING
		a> PUBCOMP id=$2
		a< PUBLISH id=$3 | 3
		a> PUBREC id=$3 reason=0x80
		a< PUBLISH | 4
		a> PUBREC id=999
		a< PUBREL id=999 reason=92
		a> PUBREL id=999
		a< PUBCOMP id=999 reason=92
		a> PUBCOMP id=$1
		a< DISCONNECT reason=82
	`)
}

func TestClientOverTheServersReceiveMaximum(t *testing.T) {
	s := runScript(t, `a+`)
	var burst []byte
	for id := 1; id <= receiveMaximum+1; id++ {
		burst = append(burst, 0x34, 6, 0, 1, 't', byte(id>>8), byte(id), 0)
	}
	go s.peers["a"].write(burst)
	if _, err := s.peers["a"].reader.Discard(4 * receiveMaximum); err != nil {
		t.Fatal(err)
	}
	s.run(`a< DISCONNECT reason=93`)
}

func TestTopicAliases(t *testing.T) {
	runScript(t, `
		a+ aliases=1
		a> SUBSCRIBE filter=#
		a< SUBACK
		a> PUBLISH topic=x alias=7
		a> PUBLISH topic=y
		a> PUBLISH alias=7
		a> PUBLISH topic=z alias=7
		a> PUBLISH alias=7
		a< PUBLISH topic=x alias=1
		a< PUBLISH topic=y alias=0
		a< PUBLISH topic= alias=1
		a< PUBLISH topic=z alias=0
		a< PUBLISH topic=z alias=0
	`)
}

func TestMaximumPacketSize(t *testing.T) {
	runScript(t, `
		a+ size=20 aliases=5
		a> SUBSCRIBE filter=t,$queue/q qos=1
		a< SUBACK
		a> PUBLISH topic=t | fifteen bytes..
		a> PUBLISH topic=t | fourteen bytes
		a< PUBLISH length=18 alias=0 | fourteen bytes
		a> PUBLISH topic=$queue/q | too large for this client
		a> PUBLISH topic=$queue/q | small
		a< PUBLISH | small
		a> RAW 0000
		a< DISCONNECT reason=81 explained=0
		d+
		d> SUBSCRIBE filter=$queue/DLQ
		d< SUBACK
		d< PUBLISH | too large for this client
	`)
}

func TestExpiredMessagesAreNotDelivered(t *testing.T) {
	t.Parallel()
	config := inMemory()
	config.MessageExpiryScanPeriod = 20e6
	s := newStage(t, config)
	s.run(`
		a+ expiry=600
		a> SUBSCRIBE filter=t/+ qos=2
		a< SUBACK
		b+
		b> PUBLISH topic=t/begun qos=2 ttl=1 | begun
		b< PUBREC
		a< PUBLISH id=$1 | begun
		a> DISCONNECT
		a< CLOSED
		b> PUBLISH topic=t/brief qos=1 ttl=1 retain=1 | brief
		b< PUBACK
		b> PUBLISH topic=t/lasting qos=1 ttl=600 | lasting
		b< PUBACK`)
	brokertest.Eventually(t, "the retained message expires", func() bool {
		s.protocol.retained.mutex.Lock()
		defer s.protocol.retained.mutex.Unlock()
		return s.protocol.retained.sizeBytes == 0
	})
	s.run(`
		a+ clean=0 present=1
		a< PUBREL id=$1
		a< PUBLISH | lasting
		a< NOTHING`)
}

func TestQueueConsumersCompete(t *testing.T) {
	runScript(t, `
		p+
		p> PUBLISH topic=$queue/jobs qos=1 | 1
		p< PUBACK
		p> PUBLISH topic=jobs qos=1 | 2
		p< PUBACK
		p> PUBLISH topic=$queue/jobs qos=1 | 3
		p< PUBACK
		a+ window=1
		a> SUBSCRIBE filter=$queue/jobs qos=1
		a< SUBACK
		a< PUBLISH topic=jobs id=$1 | 1
		b+ window=1
		b> SUBSCRIBE filter=$queue/jobs qos=1
		b< SUBACK
		b< PUBLISH id=$2 | 2
		a> UNSUBSCRIBE filter=$queue/jobs
		a< UNSUBACK
		a> PUBACK id=$1
		a< NOTHING
		b> PUBACK id=$2 reason=0x83
		b< PUBLISH | 3
		b> DROP
		a> SUBSCRIBE filter=$queue/jobs qos=1
		a< SUBACK
		a< PUBLISH | 3
		p> SUBSCRIBE filter=$queue/DLQ
		p< SUBACK
		p< PUBLISH | 2
		p> PUBLISH topic=$temp-queue/gone qos=1
		p< PUBACK reason=10
	`)
}

func TestSharedQueueLastsAsLongAsItsMembers(t *testing.T) {
	s := runScript(t, `
		a+ expiry=600
		a> SUBSCRIBE filter=$share/g/t/+ qos=1
		a< SUBACK
		b+
		b> SUBSCRIBE filter=$share/g/t/+ qos=1
		b< SUBACK
		b> UNSUBSCRIBE filter=$share/g/t/+
		b< UNSUBACK
		a> DISCONNECT
		a< CLOSED
		b> PUBLISH topic=t/1 qos=1 retain=1 | kept
		b< PUBACK
		b> SUBSCRIBE filter=$share/other/t/+
		b< SUBACK
		b< NOTHING
		CRASH
		b+
		b> SUBSCRIBE filter=$share/g/t/+ qos=1
		b< SUBACK
		b< PUBLISH topic=t/1 | kept
		a+
		b> DROP`)
	s.eventuallyQueues(0)
}

func TestLargePayloadsStream(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	body := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	s.run(`
		a+ expiry=600
		a> SUBSCRIBE filter=t qos=2
		a< SUBACK
		b+`)
	expect := func(name, qos string) fields {
		t.Helper()
		for {
			if got := s.peers[name].read(); got["type"] != "PINGRESP" {
				if got["payload"] != string(body) || got["qos"] != qos || got["user"] != "k:v" {
					t.Fatalf("wanted the large payload at QoS %s, got %.40q", qos, got)
				}
				return got
			}
		}
	}
	publish := func(qos, retain string) {
		s.peers["b"].write(encodePacket("PUBLISH", fields{"topic": "t", "qos": qos, "retain": retain, "user": "k:v", "payload": string(body)}, 5))
	}
	publish("0", "0")
	s.run("a> PINGREQ")
	publish("2", "0")
	publish("2", "0")
	s.run("b< PUBREC\nb< PUBREC\nb> PUBLISH topic=t | small")
	expect("a", "0")
	first := expect("a", "2")
	s.run("a< PUBLISH | small\nRESTART\na+ clean=0 present=1\nb+")
	if again := expect("a", "2"); again["id"] != first["id"] || again["dup"] != "1" {
		t.Errorf("resent as packet %s, DUP %s; it was packet %s", again["id"], again["dup"], first["id"])
	}
	publish("1", "1")
	expect("a", "1")
	s.run("b< PUBACK\nb> SUBSCRIBE filter=t\nb< SUBACK")
	expect("b", "0")

	s.peers["b"].write(encodePacket("PUBLISH", fields{"topic": "t", "payload": string(body)}, 5)[:1<<19])
	s.run("b> DROP")
	s.eventuallyOffline("b")
	s.run("a< NOTHING")
}

func fullPolicy(policy settings.FullPolicy) settings.Config {
	config := inMemory()
	config.AddressSettings = []settings.AddressSetting{{Match: "jobs", MaxSizeMessages: new(1), AddressFullPolicy: policy}}
	return config
}

func TestFailPolicyRefuses(t *testing.T) {
	t.Parallel()
	newStage(t, fullPolicy(settings.Fail)).run(`
		a+ expiry=600
		a> PUBLISH topic=$queue/jobs qos=1
		a< PUBACK
		a> PUBLISH topic=$queue/jobs qos=2
		a< PUBREC reason=97 explained=1
		a> PUBREL
		a< PUBCOMP reason=92
		b+ v=4
		b> PUBLISH topic=$queue/jobs qos=1
		b< CLOSED`)
}

func TestBlockHoldsPublishesButNotAcksOrPings(t *testing.T) {
	t.Parallel()
	newStage(t, fullPolicy(settings.Block)).run(`
		a+
		a> SUBSCRIBE filter=$queue/jobs qos=1
		a< SUBACK
		a> PUBLISH topic=$queue/jobs qos=1 id=1 | 1
		a< PUBACK id=1
		a< PUBLISH id=$1 | 1
		a> PUBLISH topic=$queue/jobs qos=1 id=2 | 2
		a< NOTHING
		a> PUBACK id=$1
		a< PUBACK id=2
		a< PUBLISH | 2`)
}

func TestBlockStopsReadingAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newStage(t, fullPolicy(settings.Block))
	producer := s.openWire()
	defer producer.session.Closed()
	producer.pass(encodeAll(5, "CONNECT client=p"))
	padding := strings.Repeat("x", 50<<10)
	count := 0
	for ; !producer.paused; count++ {
		if count*len(padding) > 2<<20 {
			t.Fatal("the broker goes on reading for a full address")
		}
		producer.pass(encodeAll(5, fmt.Sprint("PUBLISH topic=$queue/jobs | ", count, padding)))
	}
	s.run("c+\nc> SUBSCRIBE filter=$queue/jobs\nc< SUBACK")
	for index := range count {
		brokertest.Eventually(t, "the next message", func() bool {
			producer.pass(nil)
			return !s.peers["c"].quiet()
		})
		s.run(fmt.Sprint("c< PUBLISH | ", index, padding))
	}
	if producer.pass(nil); producer.paused {
		t.Error("reading did not resume")
	}
}

// The repeat must wait for the fate of the original, which the old connection still holds.
func TestBlockedQoS2PublishIsRoutedOnceAcrossConnections(t *testing.T) {
	t.Parallel()
	newStage(t, fullPolicy(settings.Block)).run(`
		p+ expiry=600
		p> PUBLISH topic=$queue/jobs | 1
		p> PUBLISH topic=$queue/jobs qos=2 | 2
		p< NOTHING
		p+ clean=0 present=1 expiry=600
		p> PUBLISH topic=$queue/jobs qos=2 dup=1 | 2
		c+
		c> SUBSCRIBE filter=$queue/jobs
		c< SUBACK
		c< PUBLISH | 1
		c< PUBLISH | 2
		p< PUBREC
		c< NOTHING`)
}

func TestSubscriptionLimit(t *testing.T) {
	filter := func(index int) string { return fmt.Sprint(index, string(bytes.Repeat([]byte("x"), 60<<10))) }
	s := runScript(t, "a+")
	fitting := maxFilterBytes / len(filter(10))
	for index := range fitting {
		s.run("a> SUBSCRIBE filter=" + filter(index) + "\na< SUBACK codes=00")
	}
	s.run("a> SUBSCRIBE filter=" + filter(fitting) + "," + filter(0) + "\na< SUBACK codes=97,00")
}
