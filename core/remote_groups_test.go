package core

import (
	"testing"

	"github.com/trivium-mq/trivium/core/envelope"
)

// A hand-over ends a moment before the staging queues are looked through again. A batch
// in between starts behind the messages that were left, and must not overtake them.
func TestGroupKeepsItsOrderWhenItsSlotIsFreedBetweenBatches(t *testing.T) {
	waiting := &queue{remote: new(sharedQueue)}
	r, held := &Remote{broker: new(Broker)}, newHolders(waiting)
	var before, after [homeSlots]string
	for slot := range before {
		before[slot], after[slot] = "there", "there"
	}
	after[slotOf("moves")] = "elsewhere"
	goes := func(state *homeState, group string) bool {
		batch := &staging{remote: r, held: held, state: state, peers: []string{"there", "elsewhere"}, toHome: map[string]*destination{}}
		return batch.decide(&candidate{envelope: &envelope.Envelope{Group: group}}) != nil
	}
	during, ended := &homeState{now: &before, then: &after}, &homeState{now: &after}

	if goes(during, "moves") {
		t.Fatal("a message goes on while its home changes")
	}
	if goes(ended, "moves") {
		t.Error("a message overtakes one of its group")
	}
	if !goes(ended, "stays") {
		t.Error("another group waits too")
	}
	if waiting.restartMover(); !goes(ended, "moves") {
		t.Error("the group still waits when the queue is looked through from its start")
	}
}
