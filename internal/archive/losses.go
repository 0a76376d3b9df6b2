package archive

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/journal"
)

// Loss is one thing that could not be read.
type Loss struct {
	Queue string `json:"queue,omitempty"`
	// Messages is absent when their number is not known.
	Messages int64  `json:"messages,omitempty"`
	Text     string `json:"text"`
	// Cause names the file and the offset.
	Cause string `json:"cause"`
}

func explain(loss journal.Loss, names queueNames, codecs []envelope.Codec) Loss {
	explained := Loss{Cause: loss.Cause.Error()}
	switch key := loss.First.Key; loss.Kind {
	case journal.LostMessages, journal.LostLeaf:
		explained.Queue = cmp.Or(names[loss.First.Queue], fmt.Sprint("number ", loss.First.Queue))
		explained.Messages = loss.Count
		explained.Text = fmt.Sprintf("%s of queue %q, %s", counted(loss.Count, "message"), explained.Queue, whereInQueue(loss, key))
		if loaded, err := (&envelope.Loader{Codecs: codecs}).Load(loss.Remains); err == nil {
			explained.Text += identify(loaded)
		}
	case journal.LostRecords:
		space := cmp.Or(spaceNames[loss.Space], fmt.Sprint("space ", loss.Space))
		if explained.Text = fmt.Sprintf("%s (%s)", counted(loss.Count, "record"), space); loss.Count > 1 {
			explained.Text = fmt.Sprintf("%s (%s, and maybe other kinds)", counted(loss.Count, "record"), space)
		}
		in := fields{rest: loss.Remains}
		if size := in.number(uint64(len(loss.Remains))); !in.failed && size <= uint64(len(in.rest)) {
			explained.Text += fmt.Sprintf("; what is left of it has the key %.200q", in.rest[:size])
		}
	case journal.LostBatches:
		explained.Text = counted(loss.Count, "byte") + " of the log since the last checkpoint: messages that were sent there are gone, and those that were acked there are back"
	case journal.LostHistory:
		explained.Text = fmt.Sprintf("the index of %s, which was made again from a log that lacks %s: older entries may be gone, and acked or deleted ones may be back",
			concerned(loss, names), counted(loss.Count, "byte"))
	}
	return explained
}

func whereInQueue(loss journal.Loss, key store.Key) string {
	rank := fmt.Sprint("priority ", key.Rank)
	if key.Rank >= store.Priorities {
		rank = "scheduled for " + time.UnixMilli(int64(key.Rank)).UTC().Format(time.RFC3339)
	}
	switch {
	case loss.Kind == journal.LostLeaf:
		return fmt.Sprintf("the next in the queue's order from %s, sequence %d (some may have been acked already)", rank, key.Sequence)
	case loss.Count == 1:
		return fmt.Sprintf("%s, sequence %d", rank, key.Sequence)
	}
	return fmt.Sprintf("%s, sequences %d to %d", rank, key.Sequence, key.Sequence+uint64(loss.Count)-1)
}

func identify(loaded *envelope.Envelope) string {
	text := fmt.Sprintf("; what is left of it has id %d and arrived at %s", loaded.ID, time.UnixMilli(loaded.ArrivedAt).UTC().Format(time.RFC3339))
	if chosen := loaded.Fields().ID; chosen != "" {
		text += fmt.Sprintf(" as %.200q", chosen)
	}
	return text
}

func concerned(loss journal.Loss, names queueNames) string {
	var parts []string
	for id, name := range names {
		if loss.Touches(id) {
			parts = append(parts, fmt.Sprintf("queue %q", name))
		}
	}
	if slices.Sort(parts); loss.Records {
		parts = append(parts, "the records (queue definitions, MQTT state, duplicate ids)")
	}
	return cmp.Or(strings.Join(parts, ", "), "some large bodies")
}

func counted(count int64, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
