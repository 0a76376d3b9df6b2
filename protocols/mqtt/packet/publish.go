package packet

import "encoding/binary"

// Publish is a PUBLISH without its payload.
type Publish struct {
	Topic []byte
	// Properties, when read, are all that the packet has. When written, they are
	// those that the fields below do not cover.
	Properties      Properties
	SubscriptionIDs []uint32
	// ExpirySeconds and Alias are absent when zero.
	ExpirySeconds uint32
	Alias         uint16

	ID        uint16
	QoS       uint8
	Retain    bool
	Duplicate bool
}

// PayloadOffset returns where the payload starts in a PUBLISH's body, of which
// it needs only the start. A result past the end of that says how much it needs
// to know more. [Publish.Read] finds any fault.
func PayloadOffset(header Header, start []byte, version Version) int {
	if len(start) < 2 {
		return 2
	}
	offset := 2 + int(binary.BigEndian.Uint16(start))
	if header.QoS() > 0 {
		offset += 2
	}
	if version != V5 {
		return offset
	}
	if offset >= len(start) {
		return offset + 1
	}
	length, size := readVarint(start[offset:])
	switch {
	case size == 0:
		return len(start) + 1
	case size < 0:
		return offset + 4
	}
	return offset + size + length
}

// Read takes a client's PUBLISH from its body, whose memory it shares, and returns
// as much of the payload as is there. It leaves the topic to [CheckTopic], so
// that a repeated one is checked once.
func (publish *Publish) Read(header Header, body []byte, version Version) (payload []byte, err error) {
	topic, rest, whole := cutField(body)
	if !whole {
		return nil, malformed("a PUBLISH ends within its topic")
	}
	*publish = Publish{Topic: topic, QoS: header.QoS(), Retain: header.Retain(), Duplicate: header.Flags&duplicateFlag != 0}
	if publish.QoS > 0 {
		if publish.ID, rest, err = cutPacketID(rest); err != nil {
			return nil, err
		}
	}
	if version != V5 {
		return rest, nil
	}
	if len(rest) > 0 && rest[0] == 0 {
		return rest[1:], nil
	}
	properties, rest, err := cutProperties(rest, publishProperties)
	if err != nil {
		return nil, err
	}
	if properties.present.has(subscriptionID) {
		return nil, violation("a client's PUBLISH has a subscription identifier")
	}
	publish.Properties = properties.block
	publish.ExpirySeconds = properties.number(MessageExpiry)
	publish.Alias = uint16(properties.number(TopicAlias))
	return rest, nil
}

func cutPacketID(data []byte) (id uint16, rest []byte, err error) {
	if len(data) < 2 {
		return 0, nil, malformed("a packet ends before its identifier")
	}
	if id = binary.BigEndian.Uint16(data); id == 0 {
		return 0, nil, violation("a packet identifier must not be 0")
	}
	return id, data[2:], nil
}

func (publish *Publish) propertyBytes() int {
	size := len(publish.Properties)
	if publish.ExpirySeconds != 0 {
		size += 5
	}
	if publish.Alias != 0 {
		size += 3
	}
	for _, id := range publish.SubscriptionIDs {
		size += 1 + varintBytes(int(id))
	}
	return size
}

func (publish *Publish) variableHeaderBytes(version Version) int {
	size := 2 + len(publish.Topic)
	if publish.QoS > 0 {
		size += 2
	}
	if version == V5 {
		propertyBytes := publish.propertyBytes()
		size += varintBytes(propertyBytes) + propertyBytes
	}
	return size
}

// Fits reports whether the packet, with its payload, is within a client's limit
// and the protocol's own.
func (publish *Publish) Fits(version Version, payloadBytes int64, limitBytes int) bool {
	remaining := int64(publish.variableHeaderBytes(version)) + payloadBytes
	return len(publish.Topic) <= MaxStringBytes && remaining <= MaxRemainingBytes &&
		1+varintBytes(int(remaining))+int(remaining) <= limitBytes
}

// Append appends all of a packet that fits but its payload.
func (publish *Publish) Append(buffer []byte, version Version, payloadBytes int) []byte {
	first := byte(TypePublish)<<4 | publish.QoS<<1
	if publish.Retain {
		first |= retainFlag
	}
	if publish.Duplicate {
		first |= duplicateFlag
	}
	buffer = appendVarint(append(buffer, first), publish.variableHeaderBytes(version)+payloadBytes)
	buffer = appendField(buffer, publish.Topic)
	if publish.QoS > 0 {
		buffer = binary.BigEndian.AppendUint16(buffer, publish.ID)
	}
	if version != V5 {
		return buffer
	}
	buffer = appendVarint(buffer, publish.propertyBytes())
	if publish.ExpirySeconds != 0 {
		buffer = appendUint32Property(buffer, MessageExpiry, publish.ExpirySeconds)
	}
	if publish.Alias != 0 {
		buffer = binary.BigEndian.AppendUint16(append(buffer, byte(TopicAlias)), publish.Alias)
	}
	for _, id := range publish.SubscriptionIDs {
		buffer = appendVarint(append(buffer, byte(subscriptionID)), int(id))
	}
	return append(buffer, publish.Properties...)
}
