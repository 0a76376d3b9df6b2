package core

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// plan gathers messages for their queues, so that each queue is locked once for
// all of them and the store gets one batch.
//
// A message that must be stored takes its place in its queue at once, which fixes
// the order, but stays pending until the batch is safe.
type plan struct {
	broker *Broker
	now    int64
	// atomic keeps all messages pending until the batch is safe, not only the durable.
	atomic bool
	// awaits counts what was added that needs a store.
	awaits int
	// fleeting counts those of them that may go express, and express is set once they do.
	fleeting int
	express  *confirmation

	messages    []plannedMessage
	targets     []target
	targetIndex map[*queue]int
	lastTarget  int
	batch       store.Batch
	spillBatch  store.Batch
	// spillLost says that the spill store refused its part after the rest was safe.
	spillLost bool

	// reserved is charged to addresses with a limit until the queues have the messages.
	reserved []reservation
	holds    []store.Body
	claims   []*duplicateID
	shares   []atomic.Int32
	scratch  []byte
	toNotify []*Consumer
	// pins lets a cluster wait for what was routed before a change.
	pins *atomic.Int64
}

type plannedMessage struct {
	envelope *envelope.Envelope
	// withRecords keeps the message pending in every queue until its records are safe.
	withRecords bool
	assigned    bool
	// redelivered and attempts are the past of a message that comes from another queue of a cluster.
	redelivered     bool
	attempts        uint16
	stored, spilled []store.Placement
}

type target struct {
	queue *queue
	items []item
	// waits says that some of the items are not available yet.
	waits bool
}

type item struct {
	message int
	share   *atomic.Int32
	key     store.Key
	waits   bool
}

type reservation struct {
	address *address
	usage   usage
}

var planPool = sync.Pool{New: func() any { return &plan{targetIndex: map[*queue]int{}} }}

func (b *Broker) newPlan() *plan {
	p, _ := planPool.Get().(*plan)
	p.broker, p.now = b, nowMilliseconds()
	if b.remote != nil {
		p.pins = b.remote.pinRouting()
	}
	return p
}

// grow extends a slice by an element that keeps the memory it had in an earlier use.
func grow[Element any](list *[]Element) *Element {
	*list = slices.Grow(*list, 1)[:len(*list)+1]
	return &(*list)[len(*list)-1]
}

// hold keeps a large body until the plan is done. It reports false if it is gone.
func (p *plan) hold(sent *envelope.Envelope) bool {
	if sent.Large == nil {
		return true
	}
	held := sent.Large.Hold()
	if held {
		p.holds = append(p.holds, sent.Large)
	}
	return held
}

func (p *plan) addRecords(records []store.Record) {
	if len(records) > 0 && p.broker.persistent {
		p.batch.Records = append(p.batch.Records, records...)
		p.awaits++
	}
}

func (p *plan) addMessage(sent *envelope.Envelope) (index int) {
	sent.Measure()
	added := grow(&p.messages)
	added.envelope, added.stored, added.spilled = sent, added.stored[:0], added.spilled[:0]
	added.withRecords, added.assigned, added.redelivered, added.attempts = false, false, false, 0
	return len(p.messages) - 1
}

func (p *plan) assign(message int, q *queue, share *atomic.Int32) {
	// The messages of a batch mostly meet the same queues in the same order.
	index := p.lastTarget + 1
	if index >= len(p.targets) {
		index = 0
	}
	if len(p.targets) == 0 || p.targets[index].queue != q {
		var known bool
		if index, known = p.targetIndex[q]; !known {
			index, p.targetIndex[q] = len(p.targets), len(p.targets)
			added := grow(&p.targets)
			*added = target{queue: q, items: added.items[:0]}
		}
	}
	p.lastTarget, p.messages[message].assigned = index, true
	p.targets[index].items = append(p.targets[index].items, item{message: message, share: share})
	if sent := p.messages[message].envelope; sent.Durable && q.Durable || sent.DeliverAt > p.now {
		p.awaits++
	}
}

// place assigns a message to the queues on a route that want it, and reports
// whether any did or a policy dropped it. The envelope is the plan's from then on.
func (p *plan) place(sent *envelope.Envelope, path *route, mayDrop bool) (placed bool) {
	offered := candidate{envelope: sent}
	if len(path.diverts) > 0 {
		var taken bool
		if placed, taken = p.divert(&offered, path); taken {
			return placed
		}
	}
	message := p.addMessage(sent)
	for _, part := range path.branches {
		if mayDrop && p.dropsFor(part.address) {
			placed = true
			continue
		}
		multicast, anycast := path.queues[part.start:part.firstAnycast], path.queues[part.firstAnycast:part.end]
		var share *atomic.Int32
		if len(multicast)+min(len(anycast), 1) > 1 {
			share = p.newShare()
		}
		taken := false
		for _, q := range multicast {
			if q.admits(&offered) {
				p.assign(message, q, share)
				taken = true
			}
		}
		if q := part.address.rotate(anycast, &offered); q != nil {
			p.assign(message, q, share)
			taken = true
		}
		if taken && part.address.hasLimit() {
			p.reserve(part.address, sent)
		}
		placed = placed || taken
	}
	if path.remote != nil {
		placed = p.placeRemote(&offered, message, path.remote, mayDrop) || placed
	}
	return placed
}

func (q *queue) admits(offered *candidate) bool {
	return (q.NoLocal == "" || q.NoLocal != offered.envelope.Sender) && offered.matches(q.filter)
}

// rotate returns the next of the anycast queues that wants a message.
func (a *address) rotate(queues []*queue, offered *candidate) *queue {
	turn := 0
	if len(queues) > 1 {
		turn = int(a.turn.Add(1) % uint32(len(queues)))
	}
	for step := range queues {
		if q := queues[(turn+step)%len(queues)]; q.admits(offered) {
			return q
		}
	}
	return nil
}

func (p *plan) dropsFor(a *address) bool {
	if a.policy().AddressFullPolicy != settings.Drop && a.policy().PageFullPolicy != settings.Drop {
		return false
	}
	action, cause := a.pressure()
	if action == settings.Drop {
		p.broker.countDrop(addressFull, "address", a.name, "limit", cause)
	}
	return action == settings.Drop
}

func (p *plan) newShare() *atomic.Int32 {
	if len(p.shares) == 0 {
		p.shares = make([]atomic.Int32, 64)
	}
	share := &p.shares[0]
	p.shares = p.shares[1:]
	return share
}

// reserve lets the next message of this same plan see that the address has filled.
func (p *plan) reserve(a *address, sent *envelope.Envelope) {
	used := usage{memoryBytes: memoryBytes(sent) + slotOverheadBytes, messages: 1}
	if sent.Large != nil {
		used.largeBytes = sent.Large.Size()
	}
	a.adjust(1, used)
	p.reserved = append(p.reserved, reservation{a, used})
}

func (a *address) adjust(sign int64, used usage) {
	a.memoryBytes.Add(sign * used.memoryBytes)
	a.messages.Add(sign * used.messages)
	a.largeBytes.Add(sign * used.largeBytes)
}
