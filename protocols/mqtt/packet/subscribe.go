package packet

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// RetainHandling says when a subscription is sent the retained messages.
type RetainHandling uint8

// The kinds of retain handling.
const (
	SendRetained RetainHandling = iota
	SendRetainedIfNew
	SendNoRetained
)

// Options are what a client asks of one subscription.
type Options struct {
	// Identifier is absent when zero.
	Identifier        uint32
	QoS               uint8
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
}

// Filter is one entry of a SUBSCRIBE or an UNSUBSCRIBE. Its text is a valid
// string, but may not be a valid filter.
type Filter struct {
	Text    string
	Options Options
}

// ReadFilters reads the body of a SUBSCRIBE or an UNSUBSCRIBE with at most limit
// filters. The result shares no memory with it.
func ReadFilters(kind Type, body []byte, version Version, limit int) (id uint16, filters []Filter, err error) {
	if err := checkFilters(kind, body, version, limit); err != nil {
		return 0, nil, err
	}
	decoded := packets.Packet{FixedHeader: packets.FixedHeader{Type: byte(kind)}, ProtocolVersion: byte(version)}
	decoder := decoded.SubscribeDecode
	if kind == TypeUnsubscribe {
		decoder = decoded.UnsubscribeDecode
	}
	if err := decode(decoder, body); err != nil {
		return 0, nil, err
	}
	for _, filter := range decoded.Filters {
		filters = append(filters, Filter{strings.Clone(filter.Filter), Options{
			Identifier: uint32(filter.Identifier), QoS: filter.Qos, NoLocal: filter.NoLocal,
			RetainAsPublished: filter.RetainAsPublished, RetainHandling: RetainHandling(filter.RetainHandling),
		}})
	}
	return decoded.PacketID, filters, nil
}

func checkFilters(kind Type, body []byte, version Version, limit int) error {
	_, rest, err := cutPacketID(body)
	if err == nil && version == V5 {
		allowed := unsubscribeProperties
		if kind == TypeSubscribe {
			allowed = subscribeProperties
		}
		_, rest, err = cutProperties(rest, allowed)
	}
	if err != nil {
		return err
	}
	if len(rest) == 0 {
		return violation("a SUBSCRIBE or UNSUBSCRIBE has no filter")
	}
	for count := 1; len(rest) > 0; count++ {
		filter, after, whole := cutField(rest)
		if !whole || !validString(filter) {
			return malformed("a filter is cut short, is not UTF-8, or has a NUL")
		}
		if count > limit {
			return &Error{QuotaExceeded, "a packet has more filters than a session may hold"}
		}
		if rest = after; kind == TypeSubscribe {
			if len(rest) == 0 {
				return malformed("a filter has no options")
			}
			if err := checkOptions(rest[0], version); err != nil {
				return err
			}
			rest = rest[1:]
		}
	}
	return nil
}

func checkOptions(options byte, version Version) error {
	switch {
	case options>>6 != 0 || version != V5 && options>>2 != 0:
		return malformed("a filter has reserved option bits set")
	case options&3 == 3:
		return violation("a filter asks for QoS 3")
	case options>>4 == 3:
		return violation("a filter asks for retain handling 3")
	}
	return nil
}

// AppendFilterAck appends a SUBACK or an UNSUBACK, with one code for each filter.
// A code below 0x80 in a SUBACK is the QoS granted.
func (peer Peer) AppendFilterAck(buffer []byte, kind Type, id uint16, reasons []Reason, text string) []byte {
	answer := peer.answer(byte(kind))
	answer.PacketID = id
	for _, reason := range reasons {
		if reason.Failed() && peer.Version != V5 {
			reason = UnspecifiedError
		}
		answer.ReasonCodes = append(answer.ReasonCodes, byte(reason))
	}
	if !peer.Terse {
		answer.Properties.ReasonString = peer.explanation(text, 4+varintBytes(3+len(reasons))+len(reasons))
	}
	if kind == TypeUnsuback {
		return encode(buffer, answer.UnsubackEncode)
	}
	return encode(buffer, answer.SubackEncode)
}
