package mqtt

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/wildcard"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

var topicExamples = map[string]message.Destination{
	"a/b":              {Name: "a.b", Kind: message.Topic},
	"/a/":              {Name: ".a.", Kind: message.Topic},
	"v1.2/*/c:\\":      {Name: `v1\.2.\*.c:\\`, Kind: message.Topic},
	"fe80::1":          {Name: `fe80\:\:1`, Kind: message.Topic},
	"50%2F/~home":      {Name: "50%2F.~home", Kind: message.Topic},
	"~a%2Fb/~c%2B%2B":  {Name: "a/b.c++", Kind: message.Topic},
	"~~a%2Fb":          {Name: "~a%2Fb", Kind: message.Topic},
	"~$queue/x":        {Name: "$queue.x", Kind: message.Topic},
	"$queue/a/b":       {Name: "a.b", Kind: message.Queue},
	"$queue/a::q":      {Name: "a::q", Kind: message.Queue},
	"$temp-queue/t-42": {Name: "t-42", Kind: message.TemporaryQueue},
}

func TestTopicsAndAddresses(t *testing.T) {
	for topic, wanted := range topicExamples {
		if got, valid := destinationOf(topic); got != wanted || !valid {
			t.Errorf("%q leads to %+v, wanted %+v", topic, got, wanted)
		}
		if got := string(topicOf(wanted)); got != topic {
			t.Errorf("%+v has topic %q, wanted %q", wanted, got, topic)
		}
	}
	if _, _, from, err := parseFilter("$share/g/a.b/+/#"); from.Name != `a\.b.*.#` || err != nil {
		t.Errorf("the filter reads %q: %v", from.Name, err)
	}
}

// checkMapping takes text as a topic and as an address, where it is valid as one.
func checkMapping(t interface{ Fatalf(string, ...any) }, text string) {
	if to, valid := destinationOf(text); valid && packet.CheckTopic([]byte(text)) == nil {
		if back := string(topicOf(to)); back != text || wildcard.IsPattern(to.Name) {
			t.Fatalf("topic %q leads to %q, and comes back as %q", text, to.Name, back)
		}
	}
	if packet.CheckTopic([]byte(strings.NewReplacer("+", "x", "#", "x").Replace(text))) != nil || wildcard.IsPattern(text) {
		return
	}
	for _, kind := range []message.Kind{message.Topic, message.Queue, message.TemporaryQueue} {
		topic := topicOf(message.Destination{Name: text, Kind: kind})
		back, valid := destinationOf(string(topic))
		if packet.CheckTopic(topic) != nil || !valid || back.Name != text || back.Kind != kind && !strings.Contains(text, "::") {
			t.Fatalf("address %q has topic %q, which leads to %+v", text, topic, back)
		}
	}
}

func TestMappingIsReversible(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", ".", "/", `\`, "*", "#", "+", ":", "~", "%", "%2F", "%23", "%7E", "%25", "$queue", "$share"})
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			checkMapping(t, strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "pieces"), ""))
		}
	})
}

func FuzzTopicMapping(f *testing.F) {
	for topic, to := range topicExamples {
		f.Add(topic)
		f.Add(to.Name)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkMapping(t, text)
		_, _, _, _ = parseFilter(text)
	})
}
