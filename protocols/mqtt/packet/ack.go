package packet

// maxReasonBytes keeps a reason string short, though it may quote a long name.
const maxReasonBytes = 512

// Peer is what decides the form of the packets for one client.
type Peer struct {
	// MaxPacketBytes is the size of the largest packet that it takes.
	MaxPacketBytes int
	Version        Version
	// Terse says that it wants reason strings only on CONNACK and DISCONNECT.
	Terse bool
}

// explanation returns the reason string for a packet of the given size without
// one, or nothing if the client could not take it.
func (peer Peer) explanation(text string, packetBytes int) string {
	// The property's identifier and length, and a byte more for each of two lengths.
	const overheadBytes = 5
	text = safeString(text, maxReasonBytes)
	if packetBytes+overheadBytes+len(text) > peer.MaxPacketBytes {
		return ""
	}
	return text
}

// ReadAck reads the body of a PUBACK, PUBREC, PUBREL or PUBCOMP.
func ReadAck(body []byte, version Version) (id uint16, reason Reason, err error) {
	id, rest, err := cutPacketID(body)
	if err != nil || len(rest) == 0 {
		return id, Success, err
	}
	reason, _, err = readReason(rest, version, ackProperties)
	return id, reason, err
}

// readReason reads a reason code and the properties that may follow it.
func readReason(data []byte, version Version, allowed propertySet) (Reason, checkedProperties, error) {
	var properties checkedProperties
	var err error
	rest := data[1:]
	if version == V5 && len(rest) > 0 {
		properties, rest, err = cutProperties(rest, allowed)
	}
	if err == nil && (version != V5 || len(rest) > 0) {
		err = errTrailingBytes
	}
	return Reason(data[0]), properties, err
}

var errTrailingBytes = malformed("a packet has bytes after its last field")

// AppendAck appends a successful PUBACK, PUBREC, PUBREL or PUBCOMP, in the short
// form that every version shares.
func AppendAck(buffer []byte, kind Type, id uint16) []byte {
	return append(buffer, ackFirstByte(kind), 2, byte(id>>8), byte(id))
}

func ackFirstByte(kind Type) byte {
	if kind == TypePubrel {
		return byte(kind)<<4 | requestFlags
	}
	return byte(kind) << 4
}

// AppendAck appends an acknowledgement with as much of a reason as the client takes.
func (peer Peer) AppendAck(buffer []byte, kind Type, id uint16, reason Reason, text string) []byte {
	if peer.Version != V5 || reason == Success {
		return AppendAck(buffer, kind, id)
	}
	if peer.Terse {
		text = ""
	}
	return appendExplained(buffer, ackFirstByte(kind), []byte{byte(id >> 8), byte(id), byte(reason)}, peer.explanation(text, 6))
}

// AppendDisconnect appends a DISCONNECT, which only MQTT 5 has from a server.
func (peer Peer) AppendDisconnect(buffer []byte, reason Reason, text string) []byte {
	if peer.Version != V5 {
		return buffer
	}
	return appendExplained(buffer, byte(TypeDisconnect)<<4, []byte{byte(reason)}, peer.explanation(text, 4))
}

func appendExplained(buffer []byte, first byte, fields []byte, text string) []byte {
	if text != "" {
		fields = AppendText(appendVarint(fields, 3+len(text)), reasonString, text)
	}
	return append(appendVarint(append(buffer, first), len(fields)), fields...)
}

// AppendPingresp appends a PINGRESP.
func AppendPingresp(buffer []byte) []byte {
	return append(buffer, byte(TypePingresp)<<4, 0)
}

// Disconnect is a client's DISCONNECT.
type Disconnect struct {
	Reason Reason
	// SessionExpirySeconds is nil when the client leaves it as it was.
	SessionExpirySeconds *uint32
}

// ReadDisconnect reads the body of a DISCONNECT.
func ReadDisconnect(body []byte, version Version) (Disconnect, error) {
	if len(body) == 0 {
		return Disconnect{}, nil
	}
	reason, properties, err := readReason(body, version, disconnectProperties)
	if err != nil {
		return Disconnect{}, err
	}
	disconnect := Disconnect{Reason: reason}
	if properties.present.has(sessionExpiry) {
		disconnect.SessionExpirySeconds = new(properties.number(sessionExpiry))
	}
	return disconnect, nil
}
