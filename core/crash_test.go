package core_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

// Numbered jobs are acked, rejected, or passed to "done" in transactions, until the
// disk stops at a seeded call and the power goes.
func TestPowerLossKeepsEachConfirmedMessageInExactlyOnePlace(t *testing.T) {
	models := numbered(3000, 2000, nil)
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			inWorld(t, settings.Config{}, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 1))
				sender, worker := w.connect().writer(jobs.From), w.reader(with(jobs, func(s *core.Source) { s.Window = 15 }))
				forwarder := worker.peer.writer(queue("done"))
				var callsLeft atomic.Int64
				callsLeft.Store(int64(5 + random.IntN(150)))
				w.disk.Intercept(func(faulty.Call) error {
					if callsLeft.Add(-1) < 0 {
						return errors.New("the power is failing")
					}
					return nil
				})

				acked, mustBeIn := map[int]bool{}, map[int]string{}
				for sent := 0; callsLeft.Load() >= 0; sent += 20 {
					sender.stageAll(models[sent : sent+20])
					for _, delivery := range worker.got {
						switch job := number(delivery); random.IntN(6) {
						case 0:
							worker.Reject(delivery.Ticket, "no")
						case 1:
							transaction := worker.peer.begin()
							transaction.Settle(worker.Consumer, delivery.Ticket, core.Accept)
							forwarder.sendIn(transaction, text(delivery))
							transaction.Commit(func(err error) {
								if err == nil {
									mustBeIn[job] = "done"
								}
							})
						default:
							acked[job] = true
							worker.Settle(delivery.Ticket, core.Accept)
							worker.peer.Sync(func(err error) {
								if err == nil {
									mustBeIn[job] = "no queue"
								}
							})
						}
					}
					worker.got = nil
				}
				w.settle()
				w.losePower(seed)

				found := map[int]string{}
				for _, name := range []string{"jobs", "done", "DLQ"} {
					all := w.reader(core.Source{From: queue(name)})
					w.settle()
					if name == "jobs" && !slices.IsSortedFunc(all.got, func(a, b core.Delivery) int { return number(a) - number(b) }) {
						t.Fatal("the jobs are out of order")
					}
					for _, delivery := range all.got {
						expect(w, "another place of job "+text(delivery), found[number(delivery)], "")
						found[number(delivery)] = name
					}
				}
				for job, err := range sender.results {
					place, wanted := found[job], mustBeIn[job]
					if place == "" {
						place = "no queue"
					}
					if wanted != "" && place != wanted || err == nil && place == "no queue" && !acked[job] {
						t.Fatalf("job %d is in %s; its confirmed place is %q", job, place, wanted)
					}
				}
			})
		})
	}
}
