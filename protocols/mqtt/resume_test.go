package mqtt

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestResumeResendsWithTheOriginalIDs(t *testing.T) {
	s := runScript(t, `
		a+ v=4 clean=0
		a> SUBSCRIBE filter=x,y qos=2
		a< SUBACK
		b+
		b> PUBLISH topic=x qos=1 id=1 | acked
		b> PUBLISH topic=y qos=1 id=2 | unacked
		b> PUBLISH topic=x qos=2 id=3 | received
		b> PUBLISH topic=x qos=2 id=4 | unreceived
		a< PUBLISH id=$1 | acked
		a< PUBLISH id=$2 | unacked
		a< PUBLISH id=$3 | received
		a< PUBLISH id=$4 | unreceived
		a> PUBACK id=$1
		a> PUBREC id=$3
		a< PUBREL id=$3`)
	// More often than max-delivery-attempts.
	for range 12 {
		s.run(`
			a> DROP
			a+ v=4 clean=0 present=1
			a< PUBREL id=$3
			a< PUBLISH id=$2 dup=1 qos=1 | unacked
			a< PUBLISH id=$4 dup=1 qos=2 | unreceived`)
	}
	s.run(`
		a> PUBCOMP id=$3
		a> PUBACK id=$2
		a> UNSUBSCRIBE filter=x
		a< UNSUBACK
		a> PUBREC id=$4
		a< PUBREL id=$4
		a> PUBCOMP id=$4
		a< NOTHING
		a+ v=4 clean=0 present=1
		a< NOTHING`)
}

func TestSessionSurvivesACrash(t *testing.T) {
	runScript(t, `
		a+ expiry=600
		a> SUBSCRIBE filter=t/+,dropped qos=1 identifier=5 nolocal=1 aspublished=1
		a< SUBACK
		a> UNSUBSCRIBE filter=dropped
		a< UNSUBACK
		a> DROP
		b+
		b> PUBLISH topic=t/1 qos=1 retain=1 user=k:v | queued
		b< PUBACK
		CRASH
		a+ clean=0 present=1
		a< PUBLISH topic=t/1 qos=1 retain=1 identifiers=5 user=k:v | queued
		a> PUBLISH topic=t/2 | local
		b+
		b> PUBLISH topic=dropped qos=1
		b< PUBACK
		a< NOTHING
	`)
}

// eachInterruption runs a script once for each way of cutting the connections at its "!".
func eachInterruption(t *testing.T, scripts map[string]string) {
	t.Parallel()
	for name, script := range scripts {
		for seed, interruption := range []string{"CRASH", "CRASH", "RESTART", ""} {
			t.Run(fmt.Sprint(name, "/", interruption), func(t *testing.T) {
				t.Parallel()
				s := newStage(t, settings.Config{})
				s.seed = uint64(seed)
				s.run(strings.ReplaceAll(script, "!", interruption))
			})
		}
	}
}

func TestIncomingQoS2IsExactlyOnce(t *testing.T) {
	const start = `
		c+ expiry=600
		c> SUBSCRIBE filter=t qos=1
		c< SUBACK
		c> DISCONNECT
		c< CLOSED
		p+ expiry=600
		p> PUBLISH topic=t qos=2 id=7 | once
	`
	const resume = "\n!\np+ clean=0 present=1 expiry=600\n"
	const finish = `
		p> PUBLISH topic=t qos=2 id=7 | the id again
		p< PUBREC id=7
		c+ clean=0 present=1
		c< PUBLISH | once
		c< PUBLISH | the id again
		c< NOTHING`
	const repeat = "p> PUBLISH topic=t qos=2 id=7 dup=1 | once\np< PUBREC id=7\n"
	const release = "p> PUBREL id=7\np< PUBCOMP id=7 reason=$r\n"
	eachInterruption(t, map[string]string{
		"after PUBLISH": start + resume + repeat + release + finish,
		"after PUBREC":  start + "p< PUBREC" + resume + repeat + release + finish,
		"after PUBREL":  start + "p< PUBREC\np> PUBREL id=7" + resume + release + finish,
		"after PUBCOMP": start + "p< PUBREC\n" + release + resume + finish,
	})
}

func TestOutgoingQoS2IsExactlyOnce(t *testing.T) {
	scripts := map[string]string{}
	for name, source := range map[string]struct{ start, flags string }{
		"own":      {"c> SUBSCRIBE filter=t qos=2\nc< SUBACK\np> PUBLISH topic=t qos=2 | once\np< PUBREC", ""},
		"shared":   {"c> SUBSCRIBE filter=$share/g/t qos=2\nc< SUBACK\np> PUBLISH topic=t qos=2 | once\np< PUBREC", ""},
		"retained": {"p> PUBLISH topic=t qos=2 retain=1 | once\np< PUBREC\nc> SUBSCRIBE filter=t qos=2\nc< SUBACK", "retain=1"},
	} {
		start := "c+ expiry=600\np+\n" + source.start + "\nc< PUBLISH qos=2 id=$1 " + source.flags + " | once\n"
		// Another member of the group must not get what was begun.
		const resume = "!\no+\no> SUBSCRIBE filter=$share/g/t qos=2\no< SUBACK\nc+ clean=0 present=1 expiry=600\n"
		const receive = "c> PUBREC id=$1\nc< PUBREL id=$1\n"
		const finish = "c> PUBCOMP id=$1\nc< NOTHING\no< NOTHING\nRESTART\nc+ clean=0 present=1\nc< NOTHING"
		scripts[name+" after PUBLISH"] = start + resume + "c< PUBLISH qos=2 id=$1 dup=1 " + source.flags + " | once\n" + receive + finish
		scripts[name+" after PUBREL"] = start + receive + resume + "c< PUBREL id=$1\n" + finish
	}
	eachInterruption(t, scripts)
}

// A crash may come before or after the PUBREC is stored: either packet may follow, but never a new id.
func TestCrashRightAfterPubrec(t *testing.T) {
	s := runScript(t, `
		c+ expiry=600
		c> SUBSCRIBE filter=t qos=2
		c< SUBACK
		p+
		p> PUBLISH topic=t qos=2 | once
		c< PUBLISH id=$1
		c> PUBREC id=$1
		CRASH
		c+ clean=0 present=1`)
	got := s.peers["c"].read()
	if got["id"] != s.bound["$1"] || got["type"] != "PUBREL" && got["dup"] != "1" {
		t.Fatalf("got %q", got)
	}
	s.run("c< NOTHING")
}

func TestPipelinedQoS2KeepsItsOrder(t *testing.T) {
	s := runScript(t, "a+ expiry=600\nRESTART\na+ clean=0 present=1 expiry=600")
	publish, release := encodePacket("PUBLISH", parseFields("topic=t qos=2"), 5), encodePacket("PUBREL", nil, 5)
	s.peers["a"].write([]byte(strings.Repeat(string(publish)+string(publish)+string(release), 3)))
	s.run(strings.Repeat("a< PUBREC\na< PUBREC\na< PUBCOMP\n", 3))
}

// A client that publishes to itself, as the standard asks of both roles, while its
// connection and the broker's power fail after random packets.
func TestQoS2IsExactlyOnceThroughRandomFailures(t *testing.T) {
	t.Parallel()
	for seed, filter := range []string{"t", "$share/g/t", "$queue/t"} {
		t.Run(filter, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			s := newStage(t, settings.Config{})
			s.run("a+ expiry=600 window=7\na> SUBSCRIBE qos=2 filter=" + filter + "\na< SUBACK")
			const count = 120
			// sending holds the ids of unfinished publishes in order, and released those past PUBREC.
			var sending, got, wanted []string
			released, receiving := map[string]bool{}, map[string]bool{}
			for len(got) < count || len(sending)+len(receiving) > 0 {
				for len(sending) < 10 && len(wanted) < count {
					id := fmt.Sprint(len(wanted) + 1)
					sending, wanted = append(sending, id), append(wanted, id)
					s.peers["a"].send("PUBLISH", "topic=t qos=2 id="+id+" | "+id)
				}
				packet := s.peers["a"].read()
				switch id := packet["id"]; packet["type"] {
				case "PUBREC":
					released[id] = true
					s.peers["a"].send("PUBREL", "id="+id)
				case "PUBCOMP":
					sending = slices.DeleteFunc(sending, func(other string) bool { return other == id })
				case "PUBLISH":
					if !receiving[id] {
						receiving[id], got = true, append(got, packet["payload"])
					}
					s.peers["a"].send("PUBREC", "id="+id)
				case "PUBREL":
					delete(receiving, id)
					s.peers["a"].send("PUBCOMP", "id="+id)
				default:
					t.Fatalf("got %q after %q", packet, got)
				}
				if random.IntN(25) > 0 {
					continue
				}
				s.seed = random.Uint64()
				s.run([]string{"CRASH", "a> DROP", ""}[random.IntN(3)] + "\na+ clean=0 present=1 expiry=600 window=7")
				for _, id := range sending {
					if released[id] {
						s.peers["a"].send("PUBREL", "id="+id)
					} else {
						s.peers["a"].send("PUBLISH", "topic=t qos=2 dup=1 id="+id+" | "+id)
					}
				}
			}
			if !slices.Equal(got, wanted) {
				t.Errorf("got %q", got)
			}
		})
	}
}
