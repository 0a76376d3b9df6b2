package history

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// script reads events that a semicolon or a line ends. Each is a session, whose letter is
// its broker, a kind, a message and any fields. The queue is q unless one is named.
func script(text string) (events []Event) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' || r == '\n' }) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if len(words) == 1 {
			events = append(events, Event{Kind: Kind(words[0])})
			continue
		}
		fields := map[string]string{"queue": "q"}
		for _, word := range words[2:] {
			if name, value, named := strings.Cut(word, "="); named {
				fields[name] = value
			} else {
				fields["message"] = word
			}
		}
		session, _ := strconv.Atoi(words[0][1:])
		kinds := map[string][]Kind{"send": {Sending, Confirmed}, "take": {Delivered, Acking, Acked}, "ack": {Acking, Acked}}[words[1]]
		if kinds == nil {
			kinds = []Kind{Kind(words[1])}
		}
		for _, kind := range kinds {
			events = append(events, Event{Kind: kind, Session: session, Broker: words[0][:1], Message: fields["message"], Queue: fields["queue"],
				Owed: strings.Split(fields["queue"], ","), Copy: fields["copy"], Group: fields["group"], Transaction: fields["in"]})
		}
	}
	return events
}

const (
	// begun trades m for l and r, and committed adds the receipt.
	begun     = "a1 send m; a2 delivered m; a2 sending l queue=left in=t; a2 sending r queue=right in=t; a2 acking m in=t;"
	committed = begun + "a2 confirmed l in=t; a2 confirmed r in=t; a2 acked m in=t;"
	takeLeft  = "a3 take l queue=left;"
	takeBoth  = takeLeft + "a4 take r queue=right;"
	grouped   = "a1 send m group=g; a1 send n group=g; a1 send o group=g;"
)

func TestCheck(t *testing.T) {
	pair := Rules{Pair: true}
	for name, test := range map[string]struct {
		script string
		rules  Rules
		want   []Breach
	}{
		"a message that passes":            {script: "a1 send m; b2 take m"},
		"a send in doubt that is gone":     {script: "a1 sending m"},
		"a send in doubt that arrives":     {script: "a1 sending m; a2 take m"},
		"an ack in doubt that took effect": {script: "a1 send m; a2 delivered m; a2 acking m"},
		"a loss":                           {script: "a1 send m; a1 send n; a2 take n", want: []Breach{Lost}},
		"a loss of what a consumer left":   {script: "a1 send m; a2 delivered m", want: []Breach{Lost}},
		"a loss in one subscription":       {script: "a1 send m queue=q,p; a2 take m", want: []Breach{Lost}},
		"a message that nobody sent":       {script: "a2 take m", want: []Breach{Invented}},
		"a damaged body":                   {script: "a1 send m; a2 damaged m; a2 take m", want: []Breach{Invented}},

		"a redelivery after an ack in doubt":   {script: "a1 send m; a2 delivered m; a2 acking m; a3 opened; a3 take m"},
		"a delivery that is read late":         {script: "a1 send m; a2 opened; a3 opened; a3 take m; a2 delivered m; a2 acking m"},
		"a delivery by a deposed broker":       {script: "a1 send m; b2 take m; a3 opened; a3 delivered m", rules: pair},
		"a new id after redistribution":        {script: "a1 send m; a2 delivered m copy=1; b3 take m copy=2"},
		"a duplicate":                          {script: "a1 send m; a2 delivered m; b3 delivered m; a2 ack m; b3 ack m", want: []Breach{Duplicated}},
		"a duplicate in one session":           {script: "a1 send m; a2 delivered m; a2 delivered m; a2 ack m; a2 ack m", want: []Breach{Duplicated}},
		"a duplicate whose ack is in doubt":    {script: "a1 send m; a2 take m; b3 opened; b3 delivered m; b3 acking m", want: []Breach{Duplicated}},
		"a duplicate that only its id betrays": {"a1 send m; b2 delivered m copy=1; b2 acking m; b3 take m copy=2", Rules{OneCopy: true}, []Breach{Duplicated}},

		"a group that moves":                  {script: grouped + "a2 take m; a2 delivered n; b3 take n; b3 take o"},
		"a former owner that reads late":      {script: grouped + "b3 take m; a2 delivered n; a2 acking n; b3 take n; b3 take o"},
		"two groups with an owner each":       {script: "a1 send m group=g; a1 send n group=h; a2 delivered m; b3 take n; a2 ack m"},
		"two producers in another order":      {script: "a1 send m group=g; b2 send n group=g; a3 take n; a3 take m"},
		"a group held by two":                 {script: grouped + "a2 delivered m; b3 delivered n; a2 ack m; b3 ack n; b3 take o", want: []Breach{SplitGroup}},
		"a group that goes from hand to hand": {script: grouped + "a2 take m; b3 take n; a2 take o", want: []Breach{SplitGroup}},
		"a group out of order":                {script: grouped + "a2 take n; a2 take m; a2 take o", want: []Breach{Disordered}},

		"a commit":                              {script: committed + takeBoth},
		"a commit in doubt that took effect":    {script: begun + takeBoth},
		"a commit in doubt that did not":        {script: begun + "a5 take m"},
		"a rollback":                            {script: begun + "a2 aborting in=t; a2 take m"},
		"half of a commit":                      {script: committed + takeLeft, want: []Breach{Lost, Torn}},
		"half of a commit in doubt":             {script: begun + takeLeft, want: []Breach{Torn}},
		"a transaction's ack without its sends": {script: begun, want: []Breach{Lost}},
		"a transaction's sends without its ack": {script: begun + "a5 take m;" + takeBoth, want: []Breach{Duplicated}},
		"a rollback that took effect":           {script: begun + "a2 aborting in=t;" + takeBoth, want: []Breach{Torn}},

		"a takeover and a failback":      {script: "a1 opened; a1 send m; b2 opened; b2 send n; a3 opened; a3 take m; a3 take n", rules: pair},
		"a late confirmation":            {script: "a1 opened; a1 sending m; b2 opened; b2 send n; a1 confirmed m; b2 take m; b2 take n", rules: pair},
		"a deposed broker that is quiet": {script: "a1 opened; b2 opened; b2 send n; a1 sending m; b2 take n", rules: pair},
		"two nodes that both confirm":    {script: "a1 opened; b2 opened; b2 send n; a1 send m; b3 opened; b3 take m; b3 take n"},
		"a deposed broker that confirms": {"a1 opened; b2 opened; b2 send n; a1 send m; b3 opened; b3 take m; b3 take n", pair, []Breach{BothConfirmed}},
		"a deposed broker that acks":     {"a1 opened; a1 send m; b2 opened; b2 send n; b2 take n; a1 take m", pair, []Breach{BothConfirmed}},

		"work on both sides of a fault": {script: "a1 send m; a2 take m; fault; healed; a1 send n; a2 take n", rules: Rules{Least: 1}},
		"no work between two faults":    {"a1 send m; a2 take m; fault; healed; fault; healed; a1 send n; a2 take n", Rules{Least: 1}, []Breach{Vacuous}},
		"only old work after a fault":   {"a1 send m; a2 take m; a1 sending n; fault; healed; a1 confirmed n; a2 take n", Rules{Least: 1}, []Breach{Vacuous}},
		"no history":                    {"", Rules{Least: 1}, []Breach{Vacuous}},
	} {
		t.Run(name, func(t *testing.T) {
			events := script(test.script)
			_, violations := Check(events, test.rules)
			var got []Breach
			for _, violation := range violations {
				got = append(got, violation.Breach)
			}
			if slices.Sort(got); !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", violations, test.want)
			}
			if _, again := Check(events, test.rules); !reflect.DeepEqual(again, violations) {
				t.Errorf("got %v, and then %v", violations, again)
			}
		})
	}
}

func TestEvidenceIsTheStoryOfTheMessage(t *testing.T) {
	_, violations := Check(script("a1 send n; a2 take n; a1 send m; a2 delivered m"), Rules{})
	if want := []int{5, 6, 7}; len(violations) != 1 || !slices.Equal(violations[0].Evidence, want) {
		t.Errorf("got %v, want one with the events %v", violations, want)
	}
}

func TestFigures(t *testing.T) {
	got, violations := Check(script(committed+takeBoth+`
		a1 send n group=g; a1 send o group=g; a5 take n; a5 delivered o; a1 sending p
		fault; healed; b6 opened; b6 take o`), Rules{Pair: true})
	want := Figures{Faults: 1, Confirmed: 5, Acked: 5, InDoubt: 1, Redelivered: 1, Committed: 1, GroupMoves: 1, Takeovers: 1}
	if got != want || len(violations) > 0 {
		t.Errorf("got %+v and %v, want %+v", got, violations, want)
	}
}
