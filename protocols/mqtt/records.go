package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// Every value starts with recordVersion. Numbers are unsigned varints, times Unix
// milliseconds, and bytes follow their length. A packet id is two bytes, high first.
//
//	space     key                          value after the version
//	session   s client-id                  generation, expiry seconds, connected at, fresh, disconnected at, user, has will, [will]
//	session   f client-id NUL filter       generation, QoS, no local, retain as published, identifier
//	flight    i packet-id client-id        generation
//	flight    o packet-id client-id        generation, order, state, [queued or kept]
//	retained  topic                        message, changed at
//
//	message = expires at, head, body
//	will    = delay seconds, expiry seconds, user, number of roles, roles, topic, message
//	queued  = filter, envelope id, expires at
//	kept    = retain, identifier, charge, topic, message
const recordVersion = 1

const (
	sessionKey      = 's'
	subscriptionKey = 'f'
	receivedKey     = 'i'
	flightKey       = 'o'
)

// The states of a stored flight.
const (
	releasedFlight = iota
	queuedFlight
	keptFlight
)

var errDamagedRecord = errors.New("the record is damaged")

type recordWriter []byte

func (w recordWriter) number(value uint64) recordWriter { return binary.AppendUvarint(w, value) }

func (w recordWriter) time(value int64) recordWriter { return w.number(uint64(value)) }

func (w recordWriter) flag(value bool) recordWriter {
	if value {
		return w.number(1)
	}
	return w.number(0)
}

func (w recordWriter) bytes(value []byte) recordWriter {
	return append(w.number(uint64(len(value))), value...)
}

func (w recordWriter) text(value string) recordWriter {
	return append(w.number(uint64(len(value))), value...)
}

func (w recordWriter) message(kept *keptMessage) recordWriter {
	return w.time(kept.expiresAt).bytes(kept.head).bytes(kept.body)
}

// recordReader gives zeros after its first error.
type recordReader struct {
	rest []byte
	err  error
}

func readRecord(value []byte) *recordReader {
	r := &recordReader{rest: value}
	if version := r.number(); r.err == nil && version != recordVersion {
		r.rest, r.err = nil, fmt.Errorf("the record has version %d, and this broker reads version %d", version, recordVersion)
	}
	return r
}

func (r *recordReader) require(condition bool) bool {
	if !condition && r.err == nil {
		r.rest, r.err = nil, errDamagedRecord
	}
	return r.err == nil
}

func (r *recordReader) number() uint64 {
	value, size := binary.Uvarint(r.rest)
	if !r.require(size > 0) {
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

func (r *recordReader) upTo(highest uint64) uint64 {
	value := r.number()
	r.require(value <= highest)
	return min(value, highest)
}

func (r *recordReader) time() int64 { return int64(r.number()) }

func (r *recordReader) seconds() uint32 { return uint32(r.upTo(neverExpires)) }

func (r *recordReader) flag() bool { return r.upTo(1) == 1 }

func (r *recordReader) identifier() uint32 { return uint32(r.upTo(packet.MaxRemainingBytes)) }

func (r *recordReader) bytes() []byte {
	size := r.number()
	if !r.require(size <= uint64(len(r.rest))) {
		return nil
	}
	value := r.rest[:size:size]
	r.rest = r.rest[size:]
	return value
}

func (r *recordReader) text() string { return string(r.bytes()) }

func (r *recordReader) message(topic string) *keptMessage {
	kept := &keptMessage{topic: topic, expiresAt: r.time(), head: r.bytes(), body: r.bytes()}
	r.require(len(kept.head) >= headFixedBytes && kept.head[0] == headVersion && headQoS(kept.head) <= 2)
	return kept
}

func (r *recordReader) end() error {
	r.require(len(r.rest) == 0)
	return r.err
}

func deletion(record store.Record) store.Record {
	record.Value = nil
	return record
}

func encodeRetained(kept *keptMessage) []byte {
	const numberBytes = 32
	return make(recordWriter, 0, numberBytes+len(kept.head)+len(kept.body)).number(recordVersion).message(kept).number(kept.changedAt)
}

// decodeRetained returns a message that shares value's memory.
func decodeRetained(topic string, value []byte) (*keptMessage, error) {
	r := readRecord(value)
	kept := r.message(topic)
	kept.changedAt = r.number()
	return kept, r.end()
}

func (s *session) newValue() recordWriter {
	return make(recordWriter, 0, 32).number(recordVersion).number(s.generation)
}

func (s *session) record() store.Record {
	value := s.newValue().number(uint64(s.expirySeconds)).time(s.connectedAt).flag(s.fresh).time(s.disconnectedAt).text(s.user).flag(s.will != nil)
	if will := s.will; will != nil {
		value = value.number(uint64(will.delaySeconds)).number(uint64(will.expirySeconds)).text(will.user).number(uint64(len(will.roles)))
		for _, role := range will.roles {
			value = value.text(role)
		}
		value = value.text(will.message.topic).message(&will.message)
	}
	return store.Record{Space: store.MQTTSessionSpace, Key: string(sessionKey) + s.clientID, Value: value}
}

func decodeSession(clientID string, value []byte) (*session, error) {
	r := readRecord(value)
	decoded := &session{
		clientID: clientID, stored: true, generation: r.number(), expirySeconds: r.seconds(),
		connectedAt: r.time(), fresh: r.flag(), disconnectedAt: r.time(), user: r.text(),
	}
	if r.flag() {
		decoded.will = &will{delaySeconds: r.seconds(), expirySeconds: r.seconds(), user: r.text()}
		for range r.upTo(uint64(len(r.rest))) {
			decoded.will.roles = append(decoded.will.roles, r.text())
		}
		decoded.will.message = *r.message(r.text())
	}
	return decoded, r.end()
}

func (s *session) subscriptionRecord(sub *subscription) store.Record {
	options := sub.options
	return store.Record{
		Space: store.MQTTSessionSpace,
		Key:   string(subscriptionKey) + s.clientID + "\x00" + sub.filter,
		Value: s.newValue().number(uint64(options.QoS)).flag(options.NoLocal).flag(options.RetainAsPublished).number(uint64(options.Identifier)),
	}
}

func (r *recordReader) options() packet.Options {
	return packet.Options{QoS: uint8(r.upTo(2)), NoLocal: r.flag(), RetainAsPublished: r.flag(), Identifier: r.identifier()}
}

func (s *session) packetKey(kind byte, id uint16) string {
	return string([]byte{kind, byte(id >> 8), byte(id)}) + s.clientID
}

func (s *session) receivedRecord(id uint16) store.Record {
	return store.Record{Space: store.MQTTFlightSpace, Key: s.packetKey(receivedKey, id), Value: s.newValue()}
}

func (s *session) flightDeletion(id uint16) store.Record {
	return store.Record{Space: store.MQTTFlightSpace, Key: s.packetKey(flightKey, id)}
}

func (s *session) flightRecord(f *flight) store.Record {
	value := s.newValue().number(f.order)
	switch {
	case f.sub != nil:
		value = value.number(queuedFlight).bytes([]byte(f.sub.filter)).number(f.envelopeID).time(f.expiresAt)
	case f.kept != nil:
		var identifier uint32
		if identifiers := f.kept.terms.identifiers; len(identifiers) > 0 {
			identifier = identifiers[0] // A kept message is for one subscription.
		}
		value = value.number(keptFlight).flag(f.kept.terms.retain).number(uint64(identifier)).number(uint64(f.kept.chargeBytes)).
			bytes([]byte(f.kept.message.topic)).message(f.kept.message)
	default:
		value = value.number(releasedFlight)
	}
	record := s.flightDeletion(f.id)
	record.Value = value
	return record
}

// flight reads a flight of a session whose subscriptions are loaded.
func (r *recordReader) flight(of *session, id uint16) flight {
	decoded := flight{id: id, qos: 2, order: r.number()}
	switch r.upTo(keptFlight) {
	case releasedFlight:
		decoded.released = true
	case queuedFlight:
		if index, found := of.find(string(r.bytes())); found {
			decoded.sub = of.subscriptions[index]
		}
		decoded.envelopeID, decoded.expiresAt = r.number(), r.time()
	case keptFlight:
		decoded.kept = &keptDelivery{terms: terms{qos: 2, retain: r.flag()}}
		if identifier := r.identifier(); identifier != 0 {
			decoded.kept.terms.identifiers = []uint32{identifier}
		}
		decoded.kept.chargeBytes = int(r.upTo(packet.MaxPacketBytes))
		decoded.kept.message = r.message(string(r.bytes()))
	}
	return decoded
}

// records returns all of a stored session's records, in the order in which they are
// loaded, with each flight as adapt has it.
func (s *session) records(adapt func(flight) flight) []store.Record {
	records := []store.Record{s.record()}
	for _, sub := range s.subscriptions {
		records = append(records, s.subscriptionRecord(sub))
	}
	for id := range s.received {
		records = append(records, s.receivedRecord(id))
	}
	for _, f := range s.flights.inOrder() {
		if f.qos == 2 {
			records = append(records, s.flightRecord(new(adapt(*f))))
		}
	}
	return records
}

// deletions remove all of a stored session's records.
func (s *session) deletions() []store.Record {
	records := s.records(func(f flight) flight { return flight{id: f.id} })
	for index := range records {
		records[index].Value = nil
	}
	return records
}
