package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

func TestRetainedMessages(t *testing.T) {
	runScript(t, `
		p+
		p> PUBLISH topic=t/a retain=1 | replaced
		p> PUBLISH topic=t/a retain=1 user=k:v | at QoS 0
		p> PUBLISH topic=t/a | not retained
		p> PUBLISH topic=t/gone retain=1 | cleared
		p> PUBLISH topic=t/gone retain=1
		p> PUBLISH topic=t/b retain=1 qos=1 | at QoS 1
		p< PUBACK
		CRASH
		a+
		a> SUBSCRIBE filter=+/a qos=2 identifier=4
		a< SUBACK
		a< PUBLISH retain=1 qos=0 user=k:v identifiers=4 | at QoS 0
		a> SUBSCRIBE filter=+/a,t/gone handling=1
		a< SUBACK
		a> SUBSCRIBE filter=t/b handling=2
		a< SUBACK
		a< NOTHING
		a> SUBSCRIBE filter=t/b qos=2
		a< SUBACK
		a< PUBLISH retain=1 qos=1 | at QoS 1
		a> PUBLISH topic=t/b retain=1
		a< PUBLISH topic=t/b retain=0 |
		a> SUBSCRIBE filter=t/b
		a< SUBACK
		a< NOTHING
	`)
}

func TestLongestTopicIsRetainedAndSubscribed(t *testing.T) {
	topic := strings.Repeat(".", packet.MaxStringBytes)
	runScript(t, `
		a+ expiry=600
		a> PUBLISH retain=1 qos=1 topic=`+topic+` | long
		a< PUBACK
		a> SUBSCRIBE filter=`+topic[:60000]+`
		a< SUBACK codes=00
		RESTART
		a+ clean=0 present=1
		a> SUBSCRIBE filter=+
		a< SUBACK
		a< PUBLISH retain=1 topic=`+topic)
}

func TestRetainedMessagesAreBounded(t *testing.T) {
	s := runScript(t, "a+")
	s.protocol.retained.mutex.Lock()
	s.protocol.retained.limitBytes = 2*overheadBytes + 10
	s.protocol.retained.mutex.Unlock()
	s.run(`
		a> PUBLISH topic=x retain=1 qos=1 id=1 | first
		a> PUBLISH topic=y retain=1 qos=1 id=2 | more
		a> PUBLISH topic=x retain=1 qos=1 id=3 | again
		a> PUBLISH topic=x retain=1 qos=1 id=4
		a> PUBLISH topic=y retain=1 qos=1 id=5 | more
		a< PUBACK id=1
		a< PUBACK id=2 reason=97
		a< PUBACK id=3
		a< PUBACK id=4
		a< PUBACK id=5`)
}

func TestResubscribingSendsTheBacklogBeforeTheRetainedValue(t *testing.T) {
	runScript(t, `
		a+ window=1
		a> SUBSCRIBE filter=t qos=1
		a< SUBACK
		p+
		p> PUBLISH topic=t qos=1 retain=1 | 1
		p< PUBACK
		p> PUBLISH topic=t qos=1 retain=1 | 2
		p< PUBACK
		p> PUBLISH topic=t qos=1 retain=1 | 3
		p< PUBACK
		a< PUBLISH id=1 | 1
		a> SUBSCRIBE filter=t qos=1
		a< SUBACK
		a> PUBACK id=1
		a< PUBLISH id=2 | 2
		a> PUBACK id=2
		a< PUBLISH id=3 | 3
		a> PUBACK id=3
		a< PUBLISH retain=1 | 3
	`)
}

func TestSlowSubscriberGetsEveryRetainedMessageAndNoStaleOne(t *testing.T) {
	s := runScript(t, "p+ v=4\na+ v=4")
	const topics = 100_000
	publish := func(step int, value string) {
		var burst []byte
		payload := strings.Repeat(value, 100)
		for index := 0; index < topics; index += step {
			one := packet.Publish{Topic: fmt.Appendf(nil, "d/%d/%d", index%100, index), Retain: true}
			burst = append(one.Append(burst, packet.V311, 100), payload...)
		}
		s.peers["p"].write(burst)
		s.run("p< NOTHING")
	}
	publish(1, "1")
	s.run("a> SUBSCRIBE filter=#\na< SUBACK")
	publish(100, "2")
	publish(100, "3")

	latest, updated := map[string]byte{}, 0
	must(t, s.peers["a"].socket.SetReadDeadline(time.Now().Add(4*patience)))
	for reader := s.peers["a"].reader; len(latest) < topics || updated < topics/100; {
		start, err := reader.Peek(2)
		if err != nil {
			t.Fatalf("after %d topics: %v", len(latest), err)
		}
		whole, _ := reader.Peek(2 + int(start[1]))
		topic, value := string(whole[4:4+whole[3]]), whole[len(whole)-1]
		if value <= latest[topic] {
			t.Fatalf("%s was %c after %c", topic, value, latest[topic])
		}
		if latest[topic] = value; value == '3' {
			updated++
		}
		_, _ = reader.Discard(len(whole))
	}
}

// filterMatches is the standard's rule, in its plainest form.
func filterMatches(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && hasWildcard(filter[:1]) {
		return false
	}
	levels := strings.Split(topic, "/")
	for index, wanted := range strings.Split(filter, "/") {
		if wanted == "#" {
			return true
		}
		if index == len(levels) || wanted != "+" && wanted != levels[index] {
			return false
		}
	}
	return strings.Count(filter, "/") == len(levels)-1
}

func names(levels ...string) *rapid.Generator[string] {
	joined := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 3), func(chosen []string) string { return strings.Join(chosen, "/") })
	return joined.Filter(func(name string) bool { return name != "" && !strings.Contains(name, "#/") })
}

var (
	someTopics  = names("a", "ab", "a-", "", "$s", "b", "c", "d", "e", "f")
	someFilters = names("a", "ab", "a-", "", "$s", "+", "+", "#")
)

func TestWalkFindsWhatStaysWhileTheTreeChanges(t *testing.T) {
	client := newStage(t, inMemory()).Core.Connect(core.ClientOptions{Wake: func() {}})
	defer client.Close(false)
	rapid.Check(t, func(t *rapid.T) {
		tree := newRetainedTree(1 << 30)
		all := map[string]bool{}
		set := func(topic, body string) {
			all[topic] = true
			tree.set(client, tree.newValue(&keptMessage{topic: topic, head: appendHead(nil, 0, true, nil), body: []byte(body)}))
		}
		filter := someFilters.Draw(t, "filter")
		owed := map[string]bool{}
		for _, topic := range rapid.SliceOfN(someTopics, 1, 60).Draw(t, "topics") {
			if set(topic, "old"); filterMatches(filter, topic) {
				owed[topic] = true
			}
		}
		for walk, done := tree.walk(filter), false; !done; {
			var kept *keptMessage
			if kept, done = walk.next(); kept == nil {
				continue
			}
			if !owed[kept.topic] {
				t.Fatalf("%q was not owed", kept.topic)
			}
			delete(owed, kept.topic)
			for _, topic := range []string{kept.topic, someTopics.Draw(t, "changed")} {
				set(topic, rapid.SampledFrom([]string{"", "new"}).Draw(t, "value"))
				delete(owed, topic)
			}
		}
		for topic := range all {
			set(topic, "")
		}
		if len(owed) > 0 || tree.sizeBytes != 0 || tree.root.below.First() != nil {
			t.Fatalf("missed %v, and %d bytes stayed", owed, tree.sizeBytes)
		}
	})
}

func TestSortedFiltersMatchByTheStandardsRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var holder session
		var wanted, got []string
		topic := someTopics.Draw(t, "topic")
		for _, filter := range rapid.SliceOfNDistinct(someFilters, 1, 30, rapid.ID).Draw(t, "filters") {
			if holder.add(&subscription{filter: filter}); filterMatches(filter, topic) {
				wanted = append(wanted, filter)
			}
		}
		for _, sub := range appendMatches(nil, holder.subscriptions, 0, []byte(topic), false) {
			got = append(got, sub.filter)
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(wanted))) {
			t.Fatalf("got %q, wanted %q", got, wanted)
		}
	})
}
