package core_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

const stressProducers, stressSends = 3, 600

// Consumers of the rough queues fail, release and reject. Those of the others only accept.
var (
	roughQueues  = []string{"steady", "rough.a", "rough.b"}
	stressQueues = append([]string{"ordered", "DLQ", "expired"}, roughQueues...)
)

// The states of a message, as its clients know them.
const (
	unsent int32 = iota
	inBroker
	withConsumer
	finished
)

// stress runs each client on a goroutine of its own, on the real clock. The seed
// fixes what the clients try, and the scheduler how that interleaves.
type stress struct {
	*world
	states [stressProducers * stressSends]atomic.Int32
	// lastOrdered is each producer's latest message that came from the queue "ordered".
	lastOrdered [stressProducers]atomic.Int64
}

func (s *stress) move(id int, from, to int32) {
	if !s.states[id].CompareAndSwap(from, to) {
		s.t.Errorf("message %d is in state %d, on its way from %d to %d", id, s.states[id].Load(), from, to)
	}
}

// actor is a connection that runs only when it is woken, so a lost wake-up hangs it.
type actor struct {
	*core.Client
	*stress
	random *rand.Rand
	woken  chan struct{}
	// unanswered counts the confirmations and commits that are still to come.
	unanswered int
	ready      bool
}

func (s *stress) actor(random *rand.Rand) *actor {
	a := &actor{stress: s, random: random, woken: make(chan struct{}, 1)}
	a.Client = s.broker.Connect(core.ClientOptions{Wake: func() {
		select {
		case a.woken <- struct{}{}:
		default:
		}
	}})
	return a
}

func (a *actor) runUntil(limit context.Context, condition func() bool) bool {
	for a.Run(); !condition(); a.Run() {
		select {
		case <-a.woken:
		case <-limit.Done():
			return false
		}
	}
	return true
}

func (a *actor) answered(err error) {
	if a.unanswered--; err != nil {
		a.t.Error(err)
	}
}

func (a *actor) Confirmed(_ uint64, err error) { a.answered(err) }
func (a *actor) Unblocked()                    {}
func (a *actor) Ready()                        { a.ready = true }
func (a *actor) Ended(err error)               { a.t.Error(err) }

func (a *actor) oneIn(count int) bool { return a.random.IntN(count) == 0 }

func (a *actor) someMilliseconds() time.Duration {
	return time.Duration(a.random.IntN(5000)) * time.Microsecond
}

func (a *actor) transaction() *core.Transaction {
	// Begin fails only on a closed client, or past thousands of open transactions.
	begun, _ := a.Begin()
	return begun
}

func (a *actor) compose(id int, rough bool) *envelope.Envelope {
	model := message.Message{Body: padded(id, 500), Durable: a.oneIn(2), Properties: message.Properties{{Name: "red", Value: a.oneIn(3)}}}
	if rough {
		model.Priority = new(a.random.IntN(2))
		if a.oneIn(3) {
			model.Group, model.GroupSequence = fmt.Sprint(a.random.IntN(4)), int32(-a.random.IntN(2))
		}
		if a.oneIn(8) {
			model.Expires = time.Now().Add(a.someMilliseconds())
		}
		if a.oneIn(8) {
			model.DeliverAt = time.Now().Add(a.someMilliseconds())
		}
	}
	return envelope.FromModel(&model)
}

func (a *actor) produce(limit context.Context, first int) {
	defer a.Close(false)
	producer, _ := a.NewProducer(message.Destination{}, a)
	for id, end := first, first+stressSends; id < end; {
		name, count := "ordered", 1+a.random.IntN(8)
		if !a.oneIn(3) {
			name, count = roughQueues[a.random.IntN(len(roughQueues))], 1+a.random.IntN(30)
		}
		var open *core.Transaction
		if a.oneIn(3) {
			open = a.transaction()
		}
		rollsBack := open != nil && a.oneIn(4)
		for last := min(id+count, end); id < last; id++ {
			if a.unanswered++; !rollsBack {
				a.move(id, unsent, inBroker)
			}
			producer.Send(core.Send{To: queue(name), Envelope: a.compose(id, name != "ordered"), Transaction: open})
		}
		if rollsBack {
			open.Rollback()
		} else if open != nil {
			a.unanswered++
			open.Commit(a.answered)
		}
		a.runUntil(limit, func() bool { return a.unanswered < 40 })
		if a.oneIn(4) {
			time.Sleep(a.someMilliseconds())
		}
	}
	// What is still blocked must go in after the connection has closed.
}

// consume takes up to quota messages and leaves.
func (a *actor) consume(limit context.Context, source core.Source, quota int) {
	consumer, err := a.NewConsumer(source, a)
	if err != nil {
		a.t.Error(err)
		return
	}
	for quota > 0 && a.runUntil(limit, func() bool { return a.ready }) {
		delivery, found := consumer.Next()
		if a.ready = found; found {
			quota--
			a.handle(consumer, delivery)
		}
	}
	a.Close(a.oneIn(2))
}

func (a *actor) handle(consumer *core.Consumer, delivery core.Delivery) {
	id, choice := number(delivery), a.random.IntN(16)
	a.move(id, inBroker, withConsumer)
	if consumer.Queue() == "ordered" {
		if before := a.lastOrdered[id/stressSends].Swap(int64(id)); before > int64(id) {
			a.t.Errorf("message %d came after %d", id, before)
		}
	}
	if choice >= 4 || !slices.Contains(roughQueues, consumer.Queue()) {
		a.move(id, withConsumer, finished)
	} else {
		a.move(id, withConsumer, inBroker)
	}
	switch {
	case choice >= 6 || !slices.Contains(roughQueues, consumer.Queue()):
		consumer.Settle(delivery.Ticket, core.Accept)
	case choice == 0:
		consumer.Settle(delivery.Ticket, core.Fail)
	case choice == 1:
		consumer.Settle(delivery.Ticket, core.Release)
	case choice == 2:
		consumer.Reject(delivery.Ticket, "no")
	default:
		open := a.transaction()
		if open.Settle(consumer, delivery.Ticket, core.Accept); choice == 3 {
			open.Rollback()
		} else {
			open.Commit(a.answered)
		}
	}
}

// visit opens one short-lived consumer after another.
func (s *stress) visit(limit context.Context, random *rand.Rand) {
	for limit.Err() == nil {
		a := s.actor(random)
		source := core.Source{From: queue(stressQueues[random.IntN(len(stressQueues))]), Window: random.IntN(20)}
		if source.From.Name != "ordered" && a.oneIn(3) {
			source.Selector = "red"
		}
		stay, leave := context.WithTimeout(limit, 2*a.someMilliseconds())
		a.consume(stay, source, 1+random.IntN(30))
		leave()
	}
}

func (s *stress) run(seed uint64) {
	all, stop := context.WithTimeout(s.t.Context(), time.Minute)
	visiting, endVisits := context.WithCancel(all)
	var producers, visitors, stayers sync.WaitGroup
	defer stayers.Wait()
	defer stop()
	stream := uint64(0)
	newRandom := func() *rand.Rand {
		stream++
		return rand.New(rand.NewPCG(seed, stream))
	}
	stay := func(name string) {
		a := s.actor(newRandom())
		stayers.Go(func() { a.consume(all, core.Source{From: queue(name)}, 1<<30) })
	}

	stay("steady")
	for index := range stressProducers {
		a, random := s.actor(newRandom()), newRandom()
		producers.Go(func() { a.produce(all, index*stressSends) })
		visitors.Go(func() { s.visit(visiting, random) })
	}
	producers.Wait()
	for _, name := range stressQueues {
		if name != "steady" {
			stay(name)
		}
	}
	endVisits()
	visitors.Wait()

	for id := range s.states {
		for state := &s.states[id]; state.Load() != unsent && state.Load() != finished; time.Sleep(time.Millisecond) {
			if all.Err() != nil {
				s.t.Fatalf("message %d never came: %+v\n%v", id, s.broker.Queues(), s.broker.Drops())
			}
		}
	}
	for s.broker.MemoryBytes() != 0 || slices.ContainsFunc(s.broker.Queues(), isNotEmpty) {
		if time.Sleep(time.Millisecond); all.Err() != nil {
			s.t.Fatalf("%d bytes are left: %+v", s.broker.MemoryBytes(), s.broker.Queues())
		}
	}
}

func isNotEmpty(status report.Queue) bool {
	return status.Messages != 0 || status.Unacked != 0 || status.Paged != 0
}

func TestConcurrentClientsAccountForEveryMessage(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := &world{t: t, disk: faulty.New(), config: settings.Config{
				GlobalMaxSize: 100_000, AddressQueueScanPeriod: time.Millisecond, MessageExpiryScanPeriod: 2 * time.Millisecond,
				Logger: slog.New(slog.DiscardHandler),
				AddressSettings: []settings.AddressSetting{
					{Match: "#", ExpiryAddress: new("expired"), MaxDeliveryAttempts: new(-1)},
					{Match: "rough.#", MaxDeliveryAttempts: new(3), RedeliveryDelay: new(time.Duration(seed%2) * time.Millisecond)},
					{Match: "rough.b", DefaultGroupRebalance: new(true), MaxSizeBytes: new(settings.Size(10_000))},
					{Match: "ordered", DefaultExclusiveQueue: new(true), AddressFullPolicy: settings.Block, MaxSizeMessages: new(30)},
				},
			}}
			w.start()
			defer w.stop()
			(&stress{world: w}).run(seed)
			w.restart()
			expect(w, "messages after a restart", slices.ContainsFunc(w.broker.Queues(), isNotEmpty), false)
		})
	}
}
