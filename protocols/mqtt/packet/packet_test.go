package packet

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
	"pgregory.net/rapid"
)

func mochiPublish(version Version, withProperties bool) packets.Packet {
	sent := packets.Packet{
		FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: 1}, ProtocolVersion: byte(version), PacketID: 7,
		TopicName: "sensors/t1", Payload: make([]byte, 256), Mods: packets.Mods{AllowResponseInfo: true},
	}
	if withProperties {
		sent.Properties = packets.Properties{ContentType: "a/b", ResponseTopic: "r", CorrelationData: []byte{0}, User: []packets.UserProperty{{Key: "k", Val: "v"}}}
	}
	return sent
}

func split(t interface{ Fatal(...any) }, data []byte, version Version) (Header, []byte) {
	header, err := ReadHeader(data, version)
	if err != nil || header.Bytes+header.Remaining != len(data) {
		t.Fatal(header, len(data), err)
	}
	return header, data[header.Bytes:]
}

func TestPublishAgreesWithMochi(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		version := Version(rapid.IntRange(3, 5).Draw(t, "version"))
		sent := mochiPublish(version, rapid.Bool().Draw(t, "properties"))
		sent.Payload = make([]byte, rapid.OneOf(rapid.IntRange(0, 130), rapid.IntRange(16300, 16400)).Draw(t, "size"))
		sent.FixedHeader.Qos, sent.FixedHeader.Retain = rapid.ByteMax(2).Draw(t, "qos"), rapid.Bool().Draw(t, "retain")
		sent.FixedHeader.Dup = sent.FixedHeader.Qos > 0 && rapid.Bool().Draw(t, "dup")
		sent.PacketID = rapid.Uint16Min(1).Draw(t, "id") * uint16(min(sent.FixedHeader.Qos, 1))
		sent.Properties.MessageExpiryInterval = rapid.Uint32().Draw(t, "expiry")
		sent.Properties.TopicAlias, sent.Properties.TopicAliasFlag = rapid.Uint16().Draw(t, "alias"), true
		theirs := encode(nil, sent.PublishEncode)

		header, body := split(t, theirs, version)
		var publish Publish
		payload, err := publish.Read(header, body, version)
		if err != nil || len(payload) != len(sent.Payload) || PayloadOffset(header, body, version) != len(body)-len(payload) {
			t.Fatal(err, len(payload))
		}
		publish.Properties = publish.Properties.AppendForwarded(nil)
		publish.SubscriptionIDs = rapid.SliceOfN(rapid.Uint32Range(1, MaxRemainingBytes), 0, 40).Draw(t, "identifiers")
		for _, id := range publish.SubscriptionIDs {
			sent.Properties.SubscriptionIdentifier = append(sent.Properties.SubscriptionIdentifier, int(id))
		}
		ours := append(publish.Append(nil, version, len(payload)), payload...)
		if size := int64(len(payload)); !publish.Fits(version, size, len(ours)) || publish.Fits(version, size, len(ours)-1) {
			t.Fatal("Fits disagrees with Append")
		}

		_, body = split(t, ours, version)
		again := packets.Packet{ProtocolVersion: byte(version), Mods: sent.Mods}
		if err := errors.Join(again.FixedHeader.Decode(ours[0]), again.PublishDecode(body)); err != nil {
			t.Fatal(err)
		}
		if got, wanted := encode(nil, again.PublishEncode), encode(nil, sent.PublishEncode); !bytes.Equal(got, wanted) {
			t.Fatalf("got    %.80x\nwanted %.80x", got, wanted)
		}
	})
}

func TestAcksAgreeWithMochi(t *testing.T) {
	peer := Peer{Version: V5, MaxPacketBytes: MaxPacketBytes}
	for _, text := range []string{"", "full", strings.Repeat("x", 200)} {
		_, body := split(t, peer.AppendAck(nil, TypePubrec, 513, QuotaExceeded, text), V5)
		theirs := packets.Packet{ProtocolVersion: 5, FixedHeader: packets.FixedHeader{Type: packets.Pubrec, Remaining: len(body)}}
		if err := theirs.PubrecDecode(body); err != nil || theirs.PacketID != 513 || theirs.ReasonCode != 0x97 || theirs.Properties.ReasonString != text {
			t.Errorf("mochi read %+v: %v", theirs, err)
		}
		_, body = split(t, encode(nil, theirs.PubrecEncode), V5)
		if id, reason, err := ReadAck(body, V5); id != 513 || reason != QuotaExceeded || err != nil {
			t.Errorf("read %d, %x, %v", id, reason, err)
		}
	}
	if got := peer.AppendAck(nil, TypePubrel, 1, Success, "unused"); string(got) != "\x62\x02\x00\x01" {
		t.Errorf("a successful PUBREL is % x", got)
	}
}

func TestDisconnectInAllItsLengths(t *testing.T) {
	theirs := packets.Packet{ProtocolVersion: 5, FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: 4}
	theirs.Properties.SessionExpiryIntervalFlag = true
	_, full := split(t, encode(nil, theirs.DisconnectEncode), V5)
	for body, wanted := range map[string]Disconnect{"": {}, "\x04": {Reason: 4}, "\x04\x00": {Reason: 4}, string(full): {4, new(uint32(0))}} {
		if got, err := ReadDisconnect([]byte(body), V5); err != nil || !reflect.DeepEqual(got, wanted) {
			t.Errorf("% x gave %+v: %v", body, got, err)
		}
	}
}

func TestReasonStringsNeverBreakTheClientsLimit(t *testing.T) {
	for limit := 8; limit < 160; limit++ {
		peer, text := Peer{Version: V5, MaxPacketBytes: limit}, strings.Repeat("x", 126)
		for _, written := range [][]byte{
			peer.AppendAck(nil, TypePuback, 1, QuotaExceeded, text), peer.AppendDisconnect(nil, QuotaExceeded, text),
			peer.AppendRefusal(nil, QuotaExceeded, text), peer.AppendFilterAck(nil, TypeSuback, 1, []Reason{0, QuotaExceeded}, text),
		} {
			if len(written) > limit || limit > 140 && len(written) < len(text) {
				t.Fatalf("wrote % x for a limit of %d", written, limit)
			}
		}
	}
}

func TestMalformedConnects(t *testing.T) {
	const v4, v5 = "\x00\x04MQTT\x04", "\x00\x04MQTT\x05"
	for body, wanted := range map[string]Reason{
		"\x00\x04MQTT": MalformedPacket,
		"\x00\x06MQIsdp\x04\x02\x00\x00\x00\x01a":                     UnsupportedVersion,
		v4 + "\x03\x00\x00\x00\x01a":                                  MalformedPacket, // the reserved flag
		v4 + "\x22\x00\x00\x00\x01a":                                  MalformedPacket, // will retain without a will
		v4 + "\x1e\x00\x00\x00\x01a\x00\x01t\x00\x00":                 MalformedPacket, // will QoS 3
		v4 + "\x42\x00\x00\x00\x01a\x00\x01p":                         MalformedPacket, // a password alone
		v4 + "\x82\x00\x00\x00\x01a":                                  MalformedPacket, // no user name
		v4 + "\x02\x00\x00\x00\x01\xff":                               MalformedPacket,
		v4 + "\x02\x00\x00\x00\x01ab":                                 MalformedPacket,
		v5 + "\x02\x00\x00\x03\x21\x00\x00\x00\x01a":                  ProtocolError, // Receive Maximum 0
		v5 + "\x02\x00\x00\x03\x16\x00\x00\x00\x01a":                  ProtocolError, // authentication data alone
		v5 + "\x42\x00\x00\x00\x00\x01a\x00\x01p":                     Success,
		v5 + "\x06\x00\x00\x00\x00\x01a\x00\x00\x01t\x00\x00":         Success, // an empty will
		v4 + "\xc2\x00\x00\x00\x01a\x00\x00\x00\x00":                  Success, // empty credentials
		v5 + "\x06\x00\x00\x00\x00\x01a\x02\x01\x02\x00\x01t\x00\x00": ProtocolError,
	} {
		got := Success
		if _, err := ReadConnect([]byte(body)); err != nil {
			refused, _ := errors.AsType[*Error](err)
			got = refused.Reason
		}
		if got != wanted {
			t.Errorf("%q gave %#x, wanted %#x", body, got, wanted)
		}
	}
}

// FuzzPackets holds that nothing panics, and that mochi reads the same from each PUBLISH that we accept.
func FuzzPackets(f *testing.F) {
	publish := mochiPublish(V5, true)
	publish.Payload = []byte("x")
	f.Add(encode(nil, publish.PublishEncode), uint8(2))
	f.Add([]byte("\x10\x14\x00\x04MQTT\x05\x06\x00\x00\x00\x00\x01a\x00\x00\x01t\x00\x00"), uint8(2))
	f.Add([]byte("\x82\x09\x00\x01\x02\x0b\x01\x00\x01t\x01"), uint8(2))
	f.Fuzz(func(t *testing.T, data []byte, level uint8) {
		version := V31 + Version(level%3)
		header, err := ReadHeader(data, version)
		if err != nil || header.Bytes == 0 {
			return
		}
		body := data[header.Bytes:]
		_, _ = ReadConnect(body)
		_, _, _ = ReadAck(body, version)
		_, _ = ReadDisconnect(body, version)
		_, _, _ = ReadFilters(TypeSubscribe, body, version, 10)
		_, _, _ = ReadFilters(TypeUnsubscribe, body, version, 10)

		var ours Publish
		offset := PayloadOffset(header, body, version)
		payload, err := ours.Read(header, body, version)
		if err != nil || CheckTopic(ours.Topic) != nil {
			return
		}
		theirs := packets.Packet{ProtocolVersion: byte(version), FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: header.QoS()}}
		if err := theirs.PublishDecode(body); err != nil || theirs.TopicName != string(ours.Topic) || theirs.PacketID != ours.ID ||
			!bytes.Equal(theirs.Payload, payload) || offset != len(body)-len(payload) ||
			theirs.Properties.TopicAlias != ours.Alias || theirs.Properties.MessageExpiryInterval != ours.ExpirySeconds {
			t.Errorf("we read %+v, and mochi %+v: %v", ours, theirs, err)
		}
	})
}

func BenchmarkPublish(b *testing.B) {
	for _, kind := range []struct {
		version    Version
		properties bool
	}{{V311, false}, {V5, false}, {V5, true}} {
		sent := mochiPublish(kind.version, kind.properties)
		data := encode(nil, sent.PublishEncode)
		name := fmt.Sprintf("level=%d/properties=%t", kind.version, kind.properties)
		var publish Publish
		header, body := split(b, data, kind.version)
		payload, _ := publish.Read(header, body, kind.version)
		b.Run("read/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				header, _ := ReadHeader(data, kind.version)
				if _, err := publish.Read(header, data[header.Bytes:], kind.version); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run("append/"+name, func(b *testing.B) {
			b.ReportAllocs()
			buffer := make([]byte, 0, len(data))
			for b.Loop() {
				buffer = append(publish.Append(buffer[:0], kind.version, len(payload)), payload...)
			}
		})
	}
}
