package mqtt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

var _ protocols.Inspector = (*protocol)(nil)

// pager picks the first keys after a given one, out of any number in any order.
type pager[Item any] struct {
	after string
	limit int
	items map[string]Item
	// beyond, once set, is a key past the page.
	beyond string
}

func newPager[Item any](after string, limit int) *pager[Item] {
	return &pager[Item]{after: after, limit: max(limit, 1), items: map[string]Item{}}
}

func (p *pager[Item]) offer(key string, item Item) {
	if key > p.after && (p.beyond == "" || key < p.beyond) {
		if p.items[key] = item; len(p.items) > 2*p.limit {
			p.page()
		}
	}
}

func (p *pager[Item]) page() (page []Item, next string) {
	keys := slices.Sorted(maps.Keys(p.items))
	if len(keys) > p.limit {
		p.beyond = keys[p.limit]
	}
	for index, key := range keys {
		if index >= p.limit {
			delete(p.items, key)
		} else if page = append(page, p.items[key]); p.beyond != "" {
			next = key
		}
	}
	return page, next
}

func (p *protocol) Sessions(search, after string, limit int) (page []report.MQTTSession, next string) {
	found := newPager[*seat](after, limit)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	visited := 0
	for clientID, candidate := range p.seats {
		if candidate.session != nil && strings.Contains(clientID, search) {
			found.offer(clientID, candidate)
		}
		if visited++; visited%nodesPerStep == 0 {
			// Clients must not wait for a walk over a million sessions.
			p.mutex.Unlock()
			time.Sleep(time.Microsecond)
			p.mutex.Lock()
		}
	}
	seats, next := found.page()
	page = make([]report.MQTTSession, 0, len(seats))
	for _, listed := range seats {
		if listed.session != nil {
			page = append(page, listed.describe())
		}
	}
	return page, next
}

func (s *seat) describe() report.MQTTSession {
	described := report.MQTTSession{
		ClientID: s.clientID, User: s.session.user, Connected: s.owner != nil, Persistent: s.session.stored,
		Subscriptions: []string{}, Queues: []string{},
	}
	if s.owner == nil && s.session.expiresAt() != never {
		described.ExpiresAt = time.UnixMilli(s.session.expiresAt()).UTC()
	}
	for _, sub := range s.session.subscriptions {
		described.Subscriptions = append(described.Subscriptions, sub.filter)
		if sub.queue != "" {
			described.Queues = append(described.Queues, sub.queue)
		}
	}
	return described
}

func (p *protocol) DeleteSession(ctx context.Context, clientID string) error {
	idle, err := p.reserve(ctx, clientID, func(found *session) bool { return found != nil },
		refusal(packet.AdministrativeAction, "an operator has deleted the session"))
	if err != nil {
		return err
	}
	if idle == nil {
		return fmt.Errorf("%w: there is no MQTT session %.200q", core.ErrNotFound, clientID)
	}
	work := p.newErrand()
	defer work.close()
	p.release(idle, work.client)
	return work.sync(ctx)
}

func (p *protocol) RetainedMessages(filter, after string, limit int) (page []report.Retained, next string, err error) {
	if filter != "" {
		if kind, _, _, err := parseFilter(filter); err != nil || kind != ownFilter {
			return nil, "", fmt.Errorf("%w: %.200q is no MQTT topic filter, such as sensors/+/state or sensors/#", core.ErrInvalid, filter)
		}
	}
	found, now := newPager[*keptMessage](after, limit), nowMilliseconds()
	for kept := range p.retained.matching(filter) {
		if kept.holdsValue(now) {
			found.offer(kept.topic, kept)
		}
	}
	messages, next := found.page()
	page = make([]report.Retained, 0, len(messages))
	for _, kept := range messages {
		page = append(page, kept.describe())
	}
	return page, next, nil
}

func (kept *keptMessage) describe() report.Retained {
	described := report.Retained{Topic: kept.topic, Bytes: int64(len(kept.body)), QoS: int(headQoS(kept.head))}
	if kept.expiresAt != 0 {
		described.ExpiresAt = time.UnixMilli(kept.expiresAt).UTC()
	}
	return described
}

func (p *protocol) ReadRetained(topic string) (report.Retained, *envelope.Envelope, error) {
	kept := p.retained.get(topic)
	if kept == nil || !kept.holdsValue(nowMilliseconds()) {
		return report.Retained{}, nil, fmt.Errorf("%w: topic %.200q has no retained message", core.ErrNotFound, topic)
	}
	read := envelope.New(Codec, kept.head, kept.body)
	read.Address, read.ExpiresAt = addressOf(topic, false), kept.expiresAt
	readRouting(read)
	return kept.describe(), read, nil
}

func (p *protocol) DeleteRetained(ctx context.Context, topic string) error {
	if _, _, err := p.ReadRetained(topic); err != nil {
		return err
	}
	work := p.newErrand()
	defer work.close()
	p.retained.set(work.client, p.retained.newValue(&keptMessage{topic: topic}))
	return work.sync(ctx)
}
