package mqtt

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/store"
)

// A session moves in steps of which each is on disk before the next, so a crash leaves
// it on one node or on both, where the copy that was last connected wins:
//
//	old node   closes its connection, and takes the messages of unfinished QoS 2 deliveries into it
//	new node   stores it and makes its queues
//	old node   moves the queued messages, and then deletes its copy
const (
	yieldSubject = "mqtt.session.yield"
	adoptSubject = "mqtt.session.adopt"

	// maxCarriedBytes bounds the messages in flight that move with their packet ids.
	maxCarriedBytes = 4 << 20
	// backlogPatience is how long the CONNACK waits for the queued messages.
	backlogPatience = 2 * time.Second
	// leavingExpirySeconds is the least that a copy waits for its queues to be fetched.
	leavingExpirySeconds = 7 * 24 * 60 * 60
)

type yieldRequest struct {
	Copy sessionCopy `json:"copy"`
	// Latest says that its deliveries in flight are the ones that the client knows of.
	Latest bool `json:"latest"`
}

type adoptRequest struct {
	ClientID string `json:"clientId"`
	// Records are as records.go draws them, each after its key.
	Records [][2][]byte `json:"records"`
}

// yield gives a session to the node that asks, and lets its queues follow in the background.
func (p *protocol) yield(ctx context.Context, node string, request yieldRequest) (none, error) {
	reserved, err := p.reserve(ctx, request.Copy.ClientID, isGeneration(request.Copy.Generation), errTakenOver)
	if reserved == nil {
		return none{}, err
	}
	work := p.newErrand()
	defer work.close()
	var queues []string
	if err = p.awaitSettled(ctx, reserved); err == nil && reserved.session != nil {
		queues, err = p.handOver(ctx, work, reserved.session, node, request.Latest)
	}
	if err != nil || reserved.session == nil {
		p.release(reserved, nil)
		// The other node may have stored its copy all the same.
		p.reconcileWith(node)
		return none{}, err
	}

	moving, stop := context.WithCancel(p.lifetime)
	p.mutex.Lock()
	leaving := reserved.session
	reserved.stopMoving, leaving.will, leaving.expirySeconds = stop, nil, max(leaving.expirySeconds, leavingExpirySeconds)
	reserved.announce()
	p.mutex.Unlock()
	work.client.Write(leaving.record())
	p.movingAway.Add(1)
	go func() { // The reservation makes Close wait for it.
		defer p.movingAway.Add(-1)
		defer stop()
		p.moveQueues(moving, reserved, node, queues)
	}()
	// A long backlog goes on moving while the client reads it, as it may not fit otherwise.
	select {
	case <-moving.Done():
	case <-time.After(backlogPatience):
	}
	return none{}, nil
}

// handOver returns the queues that the other node wants.
func (p *protocol) handOver(ctx context.Context, work *errand, s *session, node string, latest bool) (queues []string, err error) {
	if latest {
		err = work.carryFlights(ctx, s)
	}
	if err = cmp.Or(err, work.sync(ctx)); err != nil {
		return nil, err
	}
	request := adoptRequest{ClientID: s.clientID}
	// A message gets a new id when it moves, so no flight can wait for one.
	for _, record := range s.records(func(f flight) flight { f.sub = nil; return f }) {
		request.Records = append(request.Records, [2][]byte{[]byte(record.Key), record.Value})
	}
	return core.Ask[[]string](ctx, p.cluster, node, adoptSubject, request)
}

func (p *protocol) moveQueues(ctx context.Context, reserved *seat, node string, queues []string) {
	if err := inParallel(queues, func(name string) error { return p.cluster.MoveQueue(ctx, name, node) }); err != nil {
		p.release(reserved, nil)
		if ctx.Err() == nil && p.pause(retryPeriod) {
			p.broker.Log().Warn("the messages of an MQTT session have yet to follow it to another node", "client", reserved.clientID, "node", node, "reason", err.Error())
			p.reconcileWith(node)
		}
		return
	}
	slices.Sort(queues)
	p.mutex.Lock()
	for _, sub := range reserved.session.subscriptions {
		if _, moved := slices.BinarySearch(queues, sub.queue); moved {
			sub.queue = "" // The cluster deletes it, once nothing is on its way to it.
		}
	}
	p.mutex.Unlock()
	work := p.newErrand()
	defer work.close()
	p.release(reserved, work.client)
}

// idleHandler is for a consumer that its errand polls.
type idleHandler struct{}

func (idleHandler) Ready()      {}
func (idleHandler) Ended(error) {}

// carryFlights takes into a session the messages that its client may have got at QoS 2,
// so that another node repeats them under the same packet ids.
func (work *errand) carryFlights(ctx context.Context, s *session) error {
	awaited := map[*subscription]map[uint64]*flight{}
	for _, f := range s.flights.inOrder() {
		if f.qos == 2 && f.sub != nil && f.sub.kind == ownFilter && !f.sub.left {
			if awaited[f.sub] == nil {
				awaited[f.sub] = map[uint64]*flight{}
			}
			awaited[f.sub][f.envelopeID] = f
		}
	}
	for sub, flights := range awaited {
		source := sub.source()
		source.ManualCredit, source.Presettled = true, false
		consumer, err := work.client.NewConsumer(source, idleHandler{})
		if err != nil {
			return err
		}
		// They went back to the head of the queue.
		consumer.SetCredit(maxOrphans)
		consumer.Drain()
		err = work.until(ctx, func() bool {
			for len(flights) > 0 {
				delivery, found := consumer.Next()
				if !found {
					return consumer.Drained()
				}
				if f := flights[delivery.Envelope.ID]; f != nil {
					delete(flights, delivery.Envelope.ID)
					work.carry(s, f, consumer, delivery)
				}
			}
			return true
		})
		// The commits come first, or the close would give their messages back.
		err = cmp.Or(err, work.sync(ctx))
		if consumer.Close(false); err != nil {
			return err
		}
	}
	return nil
}

func (work *errand) carry(s *session, f *flight, from *core.Consumer, delivery core.Delivery) {
	sent := delivery.Envelope
	if sent.Large != nil || s.flights.keptBytes >= maxCarriedBytes {
		return
	}
	transaction, err := work.client.Begin()
	if err != nil {
		return
	}
	head, body := sent.As(Codec)
	kept := &keptMessage{topic: string(appendTopic(nil, sent.Address, false)), head: head, body: body, expiresAt: sent.ExpiresAt}
	agreed := terms{qos: 2, retain: f.sub.options.RetainAsPublished && headRetain(head)}
	agreed.identify(f.sub)
	f.sub, f.kept = nil, &keptDelivery{message: kept, terms: agreed, chargeBytes: kept.size()}
	s.flights.keptBytes += f.kept.chargeBytes
	transaction.Settle(from, delivery.Ticket, core.Accept)
	transaction.Write(s.flightRecord(f))
	transaction.Commit(func(error) {})
}

func (request adoptRequest) session() (*session, error) {
	l := loader{sessions: map[string]*session{}}
	for _, record := range request.Records {
		key, visit := string(record[0]), l.loadPacket
		switch {
		case key != "" && key[0] == sessionKey:
			visit = l.loadSession
		case key != "" && key[0] == subscriptionKey:
			visit = l.loadSubscription
		}
		if err := visit(key, record[1]); err != nil {
			return nil, err
		}
	}
	if l.sessions[request.ClientID] == nil {
		return nil, errDamagedRecord
	}
	return l.sessions[request.ClientID], nil
}

// adopt stores another node's copy of a session, and returns the session's own queues.
func (p *protocol) adopt(ctx context.Context, from string, request adoptRequest) (queues []string, _ error) {
	arrived, err := request.session()
	if err != nil {
		return nil, err
	}
	reserved, err := p.reserve(ctx, request.ClientID, func(*session) bool { return true }, errTakenOver)
	if err != nil {
		return nil, err
	}
	defer p.release(reserved, nil)
	if err := p.awaitSettled(ctx, reserved); err != nil {
		return nil, err
	}
	work := p.newErrand()
	defer work.close()
	p.merge(work.client, reserved, arrived)
	// The queues belong to the session's user.
	_ = work.client.Assume(&access.Identity{User: reserved.session.user, Trusted: true})
	for _, sub := range reserved.session.subscriptions {
		if sub.queue == "" {
			continue
		}
		if err := work.client.Subscribe(sub.source()); err != nil {
			return nil, err
		}
		if sub.kind == ownFilter {
			queues = append(queues, sub.queue)
		}
	}
	// The old node hands on the messages of a shared queue only if it knows of this one's.
	return queues, cmp.Or(work.sync(ctx), p.broker.Remote().AwaitKnown(ctx, from))
}

// merge puts into a seat the later of its session and one that has arrived. If the two
// are not copies of one, the client began anew only because a node was out of reach,
// and so it keeps the subscriptions of both.
func (p *protocol) merge(client *core.Client, into *seat, arrived *session) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if into.session != nil && into.session.expiresAt() <= nowMilliseconds() {
		p.discard(client, into)
	}
	present, later, earlier := into.session, arrived, into.session
	var before []*subscription
	var stale []store.Record
	if present == nil {
		p.storedSessions++
	} else if before, stale = slices.Clone(present.subscriptions), present.deletions(); present.connectedAt > arrived.connectedAt {
		later, earlier = present, arrived
	}
	if earlier != nil && earlier.generation != later.generation {
		later.user = cmp.Or(later.user, earlier.user)
		for _, sub := range earlier.subscriptions {
			if _, found := later.find(sub.filter); !found {
				later.add(&subscription{filter: sub.filter, from: sub.from, options: sub.options, kind: sub.kind, queue: sub.queue})
			}
		}
	}
	into.session = later
	changes := map[string]store.Record{}
	for _, record := range append(stale, later.records(func(f flight) flight { return f })...) {
		changes[record.Key] = record
	}
	client.Write(slices.Collect(maps.Values(changes))...)
	for _, sub := range later.subscriptions {
		if sub.kind == sharedFilter {
			p.members[sub.queue]++
		}
	}
	for _, sub := range before {
		if later != present {
			present.endWalk(sub)
		}
		if _, stays := later.find(sub.filter); !stays || sub.kind == sharedFilter {
			p.dropQueue(sub)
		}
	}
}
