package mqtt

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/store"
)

// loader rebuilds the sessions from their records.
type loader struct {
	sessions map[string]*session
	// strays delete the records of sessions that are gone.
	strays []store.Record
}

// load changes nothing until it has read every record, so that data of a newer version stays untouched.
func (p *protocol) load() error {
	l := loader{sessions: map[string]*session{}}
	steps := []struct {
		space store.Space
		visit func(key string, value []byte) error
	}{
		{store.MQTTSessionSpace, l.loadSession},
		{store.MQTTSessionSpace, l.loadSubscription},
		{store.MQTTFlightSpace, l.loadPacket},
		{store.MQTTRetainedSpace, func(topic string, value []byte) error {
			kept, err := decodeRetained(topic, value)
			if err == nil {
				p.retained.restore(kept)
			}
			return err
		}},
	}
	for _, step := range steps {
		err := p.broker.Records(step.space, func(key string, value []byte) error {
			if err := step.visit(key, value); err != nil {
				return fmt.Errorf("record %.200q: %w", key, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}

	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(l.strays) > 0 {
		p.client.Write(l.strays...)
	}
	p.restoreQueues(l.sessions)
	now := nowMilliseconds()
	for clientID, loaded := range l.sessions {
		if loaded.disconnectedAt == 0 {
			// It was connected when the broker died, so its time starts now.
			loaded.disconnectedAt = now
			p.client.Write(loaded.record())
		}
		p.seats[clientID] = &seat{clientID: clientID, session: loaded}
		if p.cluster == nil || loaded.will == nil {
			p.schedule(p.seats[clientID])
		} else {
			loaded.will.held = true
		}
	}
	p.storedSessions = len(l.sessions)
	p.client.Run()
	return nil
}

// restoreQueues makes MQTT's queues agree with the subscriptions, which a crash can part.
func (p *protocol) restoreQueues(sessions map[string]*session) {
	wanted := map[string]bool{}
	for _, loaded := range sessions {
		// A queue that has to be made belongs to the session's user.
		_ = p.client.Assume(&access.Identity{User: loaded.user, Trusted: true})
		for _, sub := range loaded.subscriptions {
			if sub.kind == sharedFilter {
				p.members[sub.queue]++
			}
			if sub.queue == "" || wanted[sub.queue] {
				continue
			}
			wanted[sub.queue] = true
			if err := p.client.Subscribe(sub.source()); err != nil {
				p.broker.Log().Warn("an MQTT subscription has no queue", "client", loaded.clientID, "filter", sub.filter, "reason", err.Error())
			}
		}
	}
	_ = p.client.Assume(access.System())
	for _, queue := range p.broker.Queues() {
		if wanted[queue.Name] || !strings.HasPrefix(queue.Name, sessionQueuePrefix) && !strings.HasPrefix(queue.Name, sharedQueuePrefix) {
			continue
		}
		// A mirror copies a session's queues without the session.
		if _, isSubscription := p.client.FindSubscription(queue.Name); isSubscription && !p.broker.HoldsCopies(queue.Name) {
			_ = p.client.DeleteQueue(queue.Name) // Nothing is consuming yet.
		}
	}
}

func (l *loader) loadSession(key string, value []byte) error {
	clientID, found := strings.CutPrefix(key, string(sessionKey))
	if !found {
		return nil
	}
	loaded, err := decodeSession(clientID, value)
	if err == nil {
		l.sessions[clientID] = loaded
	}
	return err
}

// owner reads a value's generation, and returns the session that it belongs to, if any.
func (l *loader) owner(r *recordReader, space store.Space, key, clientID string) *session {
	generation := r.number()
	if found := l.sessions[clientID]; found != nil && found.generation == generation && r.err == nil {
		return found
	}
	l.strays = append(l.strays, store.Record{Space: space, Key: key})
	return nil
}

func (l *loader) loadSubscription(key string, value []byte) error {
	rest, found := strings.CutPrefix(key, string(subscriptionKey))
	if !found {
		return nil
	}
	clientID, filter, _ := strings.Cut(rest, "\x00")
	r := readRecord(value)
	owner := l.owner(r, store.MQTTSessionSpace, key, clientID)
	if owner == nil {
		return r.err
	}
	sub, err := owner.newSubscription(filter, r.options())
	if err != nil {
		return err
	}
	owner.add(sub)
	return r.end()
}

func (l *loader) loadPacket(key string, value []byte) error {
	if len(key) < 3 || key[0] != receivedKey && key[0] != flightKey || key[1:3] == "\x00\x00" {
		return errDamagedRecord
	}
	id := binary.BigEndian.Uint16([]byte(key[1:3]))
	r := readRecord(value)
	owner := l.owner(r, store.MQTTFlightSpace, key, key[3:])
	switch {
	case owner == nil:
		return r.err
	case key[0] == flightKey:
		owner.flights.restore(r.flight(owner, id))
	case owner.received == nil:
		owner.received = map[uint16]bool{id: true}
	default:
		owner.received[id] = true
	}
	return r.end()
}
