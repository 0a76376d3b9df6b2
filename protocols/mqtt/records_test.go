package mqtt

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

func sampleSession() (sample *session, records []store.Record) {
	kept := keptMessage{topic: "t", head: appendHead(nil, 2, true, nil), body: []byte("b"), expiresAt: 9}
	sample = &session{
		clientID: "c", user: "u", generation: 7, stored: true, expirySeconds: 60, connectedAt: 6, fresh: true, disconnectedAt: 1000,
		will: &will{message: kept, expirySeconds: 3, delaySeconds: 4, user: "u", roles: []string{"r"}}, received: map[uint16]bool{258: true},
	}
	sub, _ := sample.newSubscription("t/#", packet.Options{QoS: 2, NoLocal: true, Identifier: 5})
	sample.add(sub)
	records = []store.Record{sample.record(), sample.subscriptionRecord(sub), sample.receivedRecord(258)}
	for _, stored := range []flight{
		{id: 1, qos: 2, order: 1, released: true},
		{id: 2, qos: 2, order: 2, sub: sub, envelopeID: 11, expiresAt: 12},
		{id: 3, qos: 2, order: 3, kept: &keptDelivery{&kept, terms{[]uint32{5}, 2, true}, 4}},
	} {
		sample.flights.restore(stored)
		records = append(records, sample.flightRecord(&stored))
	}
	return sample, append(records, store.Record{Space: store.MQTTRetainedSpace, Key: "t", Value: encodeRetained(&kept)})
}

func loadRecords(records []store.Record) (*loader, error) {
	l := &loader{sessions: map[string]*session{}}
	for _, record := range records {
		var err error
		switch {
		case record.Space == store.MQTTRetainedSpace:
			_, err = decodeRetained(record.Key, record.Value)
		case record.Space == store.MQTTFlightSpace:
			err = l.loadPacket(record.Key, record.Value)
		case strings.HasPrefix(record.Key, "s"):
			err = l.loadSession(record.Key, record.Value)
		default:
			err = l.loadSubscription(record.Key, record.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

func TestRecordsOfVersion1(t *testing.T) {
	sample, records := sampleSession()
	for index, wanted := range []struct{ key, value string }{
		{"sc", "01073c0601e8070175010403" + "0175010172" + "017409020106" + "0162"},
		{"fc\x00t/#", "010702010005"},
		{"i\x01\x02c", "0107"},
		{"o\x00\x01c", "01070100"},
		{"o\x00\x02c", "0107020103742f230b0c"},
		{"o\x00\x03c", "010703020105040174090201060162"},
		{"t", "0109020106016200"},
	} {
		if got := hex.EncodeToString(records[index].Value); records[index].Key != wanted.key || got != wanted.value {
			t.Errorf("record %q is %s, wanted %q as %s", records[index].Key, got, wanted.key, wanted.value)
		}
	}
	if l, err := loadRecords(records); err != nil || !reflect.DeepEqual(l.sessions["c"], sample) {
		t.Errorf("loaded %+v: %v", l, err)
	}
}

func TestRecordsOfAnEarlierSessionAreDeleted(t *testing.T) {
	sample, records := sampleSession()
	sample.generation++
	records[0] = sample.record()
	l, err := loadRecords(records)
	if err != nil || len(l.strays) != 5 || len(l.sessions["c"].deletions()) != 1 {
		t.Errorf("loaded %+v: %v", l, err)
	}
}

func TestANewerRecordIsRefused(t *testing.T) {
	t.Parallel()
	s := newStage(t, settings.Config{})
	client := s.Core.Connect(core.ClientOptions{Wake: func() {}})
	client.Write(store.Record{Space: store.MQTTRetainedSpace, Key: "t", Value: []byte{recordVersion + 1}})
	client.Close(false)
	s.run("a+ expiry=1")
	if _, err := New(s.Core); err == nil || !strings.Contains(err.Error(), `record "t": the record has version 2`) {
		t.Errorf("got %v", err)
	}
}

func FuzzRecords(f *testing.F) {
	_, records := sampleSession()
	for index, record := range records {
		f.Add(uint8(index), record.Key, record.Value)
	}
	f.Fuzz(func(t *testing.T, index uint8, key string, value []byte) {
		_, records := sampleSession()
		changed := &records[int(index)%len(records)]
		if key != changed.Key && len(key) >= 3 && key[0] == flightKey && key[1] == 0 && key[2] <= 3 {
			return // A store holds each key once.
		}
		changed.Key, changed.Value = key, value
		l, err := loadRecords(records)
		if err != nil {
			return
		}
		for clientID, loaded := range l.sessions {
			again, err := decodeSession(clientID, loaded.record().Value)
			if err != nil || !reflect.DeepEqual(again.will, loaded.will) || again.expiresAt() != loaded.expiresAt() {
				t.Errorf("%+v came back as %+v: %v", loaded, again, err)
			}
		}
	})
}
