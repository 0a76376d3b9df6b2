package core_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

// simulation drives one queue with random sends, consumers and outcomes, and
// checks each delivery against what it knows of the messages.
type simulation struct {
	*world
	random  *rand.Rand
	sender  *writer
	tracked []tracked
	// unacked lists the messages of each group, by their number.
	unacked map[string][]int
	workers []*worker
}

type tracked struct {
	group    string
	priority int
	red      bool
	holder   *worker
	acked    bool
}

type worker struct {
	*reader
	onlyRed bool
	held    []core.Delivery
}

func number(delivery core.Delivery) int {
	parsed, _ := strconv.Atoi(text(delivery))
	return parsed
}

func (s *simulation) send() {
	for range 1 + s.random.IntN(40) {
		added := tracked{priority: 4 + s.random.IntN(8)/7}
		model := message.Message{Body: padded(len(s.tracked), 300), Durable: s.random.IntN(2) == 0}
		if s.random.IntN(2) == 0 {
			added.group = fmt.Sprint("g", s.random.IntN(6))
			s.unacked[added.group] = append(s.unacked[added.group], len(s.tracked))
			model.GroupSequence = int32(-s.random.IntN(10) / 9)
		} else {
			added.red = s.random.IntN(5) == 0
		}
		model.Group, model.Priority, model.Properties = added.group, new(added.priority), message.Properties{{Name: "red", Value: added.red}}
		s.tracked = append(s.tracked, added)
		s.sender.stage(core.Send{}, model)
	}
}

func (s *simulation) hire(onlyRed bool, window int) *worker {
	source := core.Source{From: jobs.From, Window: window, Priority: s.random.IntN(2), Presettled: s.random.IntN(2) == 0}
	if onlyRed {
		source.Selector = "red"
	}
	hired := &worker{reader: s.connect().reader(source), onlyRed: onlyRed}
	hired.onDelivery = func(delivery core.Delivery) { s.checkDelivery(hired, delivery) }
	s.workers = append(s.workers, hired)
	return hired
}

func (s *simulation) checkDelivery(taker *worker, delivery core.Delivery) {
	index := number(delivery)
	delivered := &s.tracked[index]
	if delivered.acked || delivered.holder != nil || taker.onlyRed && !delivered.red {
		s.t.Fatalf("message %d was delivered wrongly: %+v", index, *delivered)
	}
	for _, otherIndex := range s.unacked[delivered.group] {
		switch other := &s.tracked[otherIndex]; {
		case other.holder != nil && other.holder != taker:
			s.t.Fatalf("group %s has two owners, at messages %d and %d", other.group, otherIndex, index)
		case other.holder == nil && otherIndex < index && other.priority == delivered.priority:
			s.t.Fatalf("message %d overtook %d in group %s", index, otherIndex, other.group)
		}
	}
	delivered.holder = taker
	taker.held = append(taker.held, delivery)
}

func (s *simulation) answer(by *worker, count int, outcome core.Outcome) {
	for _, delivery := range by.held[:count] {
		index := number(delivery)
		answered := &s.tracked[index]
		answered.holder, answered.acked = nil, outcome == core.Accept
		if at, found := slices.BinarySearch(s.unacked[answered.group], index); found && answered.acked {
			s.unacked[answered.group] = slices.Delete(s.unacked[answered.group], at, at+1)
		}
		by.Settle(delivery.Ticket, outcome)
	}
	by.held = by.held[count:]
}

func (s *simulation) dismiss(index int) {
	leaving := s.workers[index]
	for _, delivery := range leaving.held {
		s.tracked[number(delivery)].holder = nil
	}
	leaving.peer.Close(s.random.IntN(2) == 0)
	s.workers = slices.Delete(s.workers, index, index+1)
}

func (s *simulation) step() {
	choice := s.random.IntN(20)
	switch {
	case choice < 4:
		s.send()
	case choice < 6 && len(s.workers) < 5 || len(s.workers) == 0:
		s.hire(s.random.IntN(4) == 0, 1+s.random.IntN(60))
	case choice < 7:
		s.dismiss(s.random.IntN(len(s.workers)))
	case choice < 9:
		s.pass(time.Duration(s.random.IntN(30)) * time.Millisecond)
	default:
		by := s.workers[s.random.IntN(len(s.workers))]
		outcome := []core.Outcome{core.Fail, core.Release, core.Accept}[min(s.random.IntN(8), 2)]
		s.answer(by, s.random.IntN(len(by.held)+1), outcome)
	}
	s.settle()
}

func TestRandomTrafficKeepsEveryPromise(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			config := forAll(settings.AddressSetting{
				MaxDeliveryAttempts: new(-1), RedeliveryDelay: new(time.Duration(seed%2) * 20 * time.Millisecond),
				DefaultGroupRebalance: new(seed%4 == 3),
			})
			config.GlobalMaxSize = []settings.Size{1 << 30, 60_000, 300_000}[seed%3]
			inWorld(t, config, func(w *world) {
				s := &simulation{world: w, unacked: map[string][]int{}, random: rand.New(rand.NewPCG(seed, 0)), sender: w.connect().writer(jobs.From)}
				for range 400 {
					s.step()
				}
				// The consumers that are there must get the rest: a newcomer would hide a lost cursor.
				if !slices.ContainsFunc(s.workers, func(one *worker) bool { return !one.onlyRed }) {
					s.hire(false, 50)
				}
				w.until("everything is acked", func() bool {
					for _, one := range s.workers {
						s.answer(one, len(one.held), core.Accept)
					}
					return !slices.ContainsFunc(s.tracked, func(one tracked) bool { return !one.acked })
				})
				w.settle()
				expect(w, "memory", w.broker.MemoryBytes(), 0)
				w.restart()
				expect(w, "messages", w.queue("jobs").Messages, 0)
			})
		})
	}
}
