package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func grouped(group string, number int) message.Message {
	made := durable(fmt.Sprintf("%s %04d", group, number))
	made.Group = group
	return made
}

// groupAt returns a group whose home is a node.
func groupAt(home *node) string {
	for number := 0; ; number++ {
		group := fmt.Sprint("g", number)
		if at, err := home.cluster().Home(group); err == nil && at == home.ID {
			return group
		}
	}
}

// ledger is what consumers on several nodes have got, in one order.
type ledger struct {
	t *testing.T

	mutex sync.Mutex
	count int
	// next is the number that each group is due, and owners who has had it.
	next   map[string]int
	owners map[string][]string
}

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, next: map[string]int{}, owners: map[string][]string{}}
}

// work consumes jobs on a node, until stop is called.
func (book *ledger) work(n *node) (stop func()) {
	client := n.Connect("")
	worker := n.OpenOn(client, jobs, connectors.ReceiverOptions{Prefetch: 10})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			delivery, err := worker.Receive(ctx)
			if err != nil {
				return
			}
			book.note(n.Config.Name, delivery)
			transaction, err := client.Begin(context.Background())
			if err == nil {
				err = errors.Join(transaction.Ack(context.Background(), delivery), transaction.Commit(context.Background()))
			}
			if err != nil {
				book.t.Errorf("an ack on %s: %v", n.Config.Name, err)
			}
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		_ = client.Close()
	})
	book.t.Cleanup(stop)
	return stop
}

func (book *ledger) note(owner string, delivery *connectors.Delivery) {
	book.mutex.Lock()
	defer book.mutex.Unlock()
	group := delivery.Group
	if due := grouped(group, book.next[group]); string(due.Body) != string(delivery.Body) {
		book.t.Errorf("%s got %q, when %q was due", owner, delivery.Body, due.Body)
	}
	book.next[group]++
	book.count++
	book.owners[group] = slices.Compact(append(book.owners[group], owner))
}

func (book *ledger) await(count int) {
	book.t.Helper()
	brokertest.Eventually(book.t, fmt.Sprint(count, " messages"), func() bool {
		book.mutex.Lock()
		defer book.mutex.Unlock()
		return book.count >= count
	})
}

func (book *ledger) checkOneOwnerEach() {
	book.t.Helper()
	book.mutex.Lock()
	defer book.mutex.Unlock()
	for group, owners := range book.owners {
		if len(owners) != 1 {
			book.t.Errorf("group %s went to %v", group, owners)
		}
	}
}

const groupCount = 24

// sendRound sends each group its message of a number.
func (n *node) sendRound(number int) {
	n.T.Helper()
	var messages []message.Message
	for group := range groupCount {
		messages = append(messages, grouped(fmt.Sprint("g", group), number))
	}
	n.Send(jobs, messages...)
}

func TestGroupHasOneConsumerWhicheverNodeItIsSentTo(t *testing.T) {
	nodes, book := newMesh(t, 3), newLedger(t)
	// The first node is a home without a consumer, and without the queue.
	book.work(nodes[1])
	book.work(nodes[2])
	for round := range 6 {
		nodes[round%3].sendRound(round)
		book.await((round + 1) * groupCount)
	}
	book.checkOneOwnerEach()
}

func TestGroupsFollowTheConsumersInOrder(t *testing.T) {
	nodes, book := newMesh(t, 3, withJobs), newLedger(t)
	round := 0
	for turn := range 7 {
		for range 5 {
			nodes[0].sendRound(round)
			round++
		}
		stop := book.work(nodes[turn%3])
		nodes[0].sendRound(round)
		round++
		// Some are left for the next.
		book.await((round - 3) * groupCount)
		stop()
	}
	book.work(nodes[1])
	book.await(round * groupCount)
}

func TestGroupDoesNotMoveWhileAMessageIsUnsettled(t *testing.T) {
	nodes := newMesh(t, 2, withJobs)
	group, ctx := groupAt(nodes[0]), nodes[0].Context()
	first := nodes[0].Open(jobs, connectors.ReceiverOptions{Prefetch: 1})
	nodes[0].Send(jobs, grouped(group, 0), grouped(group, 1))
	open, err := nodes[0].Client.Begin(ctx)
	must(t, err)
	must(t, open.Ack(ctx, first.Next()))
	must(t, first.Close())

	second := nodes[1].Consume(jobs)
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if early, err := second.Receive(brief); err == nil {
		t.Fatalf("%q went to another consumer while the first was at work", early.Body)
	}
	must(t, open.Rollback())
	second.Expect(group+" 0000", group+" 0001")
}

func TestGroupWaitsForItsHomeAndForItsHolder(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	group := groupAt(nodes[1])
	holder := nodes[2].Consume(jobs)
	nodes[0].Send(jobs, grouped(group, 0))
	holder.Expect(group + " 0000")
	other := nodes[0].Consume(jobs)

	// A message can reach its consumer before the link that brought it has its confirmation.
	toHome, toHolder := "$cluster.forward."+nodes[1].ID+"."+jobs.Name, "$cluster.move."+nodes[2].ID+"."+jobs.Name
	nodes[0].AwaitCount(toHome, 0)
	nodes[1].crash(1)
	nodes[0].Send(jobs, grouped(group, 1))
	nodes[0].AwaitCount(toHome, 1)
	nodes[1].Start()
	holder.Expect(group + " 0001")

	nodes[1].AwaitCount(toHolder, 0)
	nodes[2].crash(2)
	nodes[0].Send(jobs, grouped(group, 2))
	nodes[1].AwaitCount(toHolder, 1)
	// It comes back without its consumer, and gives the group up.
	nodes[2].Start()
	other.Expect(group + " 0002")
}

func TestGroupsKeepTheirOrderAndOwnersWhenANodeJoins(t *testing.T) {
	nodes, book := newNodes(t, 3), newLedger(t)
	nodes[0].Start()
	nodes[1].Start()
	awaitMesh(nodes[:2]...)
	book.work(nodes[0])
	book.work(nodes[1])
	nodes[0].sendRound(0)
	book.await(groupCount)

	nodes[2].Start()
	book.work(nodes[2])
	round := 1
	for after := 0; after < 3; round++ {
		nodes[0].sendRound(round)
		if len(nodes[0].Core().Remote().Homes().Current.Members) == 3 {
			after++
		}
		book.await((round - 2) * groupCount)
	}
	book.await(round * groupCount)
	book.checkOneOwnerEach()
}

func TestGroupsWaitForTheFirstMemberList(t *testing.T) {
	nodes := newNodes(t, 2)
	nodes[0].Start()
	nodes[0].SendBodies(jobs, "plain")
	if _, err := nodes[0].cluster().Home("g"); !errors.Is(err, core.ErrNoHome) {
		t.Fatalf("half of a cluster has a home for a key: %v", err)
	}
	sent, sender, ctx := make(chan error, 1), nodes[0].Connect(""), nodes[0].Context()
	go func() { sent <- sender.Send(ctx, jobs, grouped("g", 0)) }()
	nodes[0].AwaitLog("agreement on the home")
	nodes[1].Start()
	must(t, <-sent)
	nodes[0].Consume(jobs).Expect("plain", "g 0000")
}

func TestGroupsSurviveCrashesDuringSheds(t *testing.T) {
	nodes, book := newMesh(t, 3, withJobs), newLedger(t)
	round := 0
	for turn := range 6 {
		for range 4 {
			nodes[0].sendRound(round)
			round++
		}
		stop := book.work(nodes[turn%3])
		victim := nodes[(turn+1+turn/3)%3]
		victim.crash(uint64(turn))
		victim.Start()
		book.await((round - 2) * groupCount)
		stop()
	}
	book.work(nodes[0])
	book.await(round * groupCount)
	for _, n := range nodes {
		brokertest.Eventually(t, "empty queues on "+n.Config.Name, func() bool { return n.Core().Remote().Remaining() == 0 })
		if strings.Contains(n.Logged(), "level=ERROR") {
			t.Errorf("%s has logged an error", n.Config.Name)
		}
	}
}
