package packet

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Connect is a CONNECT. It shares no memory with the packet.
type Connect struct {
	Peer       Peer
	ClientID   string
	User       string
	Password   string
	CleanStart bool
	Will       *Will

	KeepAliveSeconds     uint16
	SessionExpirySeconds uint32
	ReceiveMaximum       uint16
	TopicAliasMaximum    uint16
	// Method and MethodData are the Authentication Method and its data.
	Method     string
	MethodData []byte
}

// Will is the message that a client leaves behind.
type Will struct {
	Publish      Publish
	Payload      []byte
	DelaySeconds uint32
}

const (
	reservedConnectFlag = 0x01
	willFlag            = 0x04
	willQoSFlags        = 0x18
	willRetainFlag      = 0x20
	passwordFlag        = 0x40
	userFlag            = 0x80
	// bridgeFlag is set in the protocol level by Mosquitto's bridges.
	bridgeFlag = 0x80
)

// ReadConnect reads the body of a CONNECT. Even with an error, Peer says in what
// form to refuse it; its Version is zero if the packet is not MQTT's at all.
func ReadConnect(body []byte) (Connect, error) {
	connect := Connect{Peer: Peer{MaxPacketBytes: MaxPacketBytes}}
	body = bytes.Clone(body)
	name, rest, _ := cutField(body)
	if len(rest) < 4 || (string(name) != "MQTT" && string(name) != "MQIsdp") {
		return connect, malformed("a CONNECT does not name the protocol MQTT or MQIsdp")
	}
	rest[0] &^= bridgeFlag
	version := Version(rest[0])
	if version < V31 || version > V5 || (version == V31) != (string(name) == "MQIsdp") {
		connect.Peer.Version = V311
		return connect, &Error{UnsupportedVersion, fmt.Sprintf("%s level %d is not MQTT 3.1, 3.1.1 or 5", name, version)}
	}
	connect.Peer.Version = version
	rawWillProperties, err := checkConnect(&rest[1], rest[4:], version)
	if err != nil {
		return connect, err
	}

	decoded := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Connect}}
	if err := decode(decoded.ConnectDecode, body); err != nil {
		return connect, err
	}
	fields, properties := &decoded.Connect, &decoded.Properties
	connect.ClientID = strings.Clone(fields.ClientIdentifier)
	connect.User, connect.Password = string(fields.Username), string(fields.Password)
	connect.CleanStart = fields.Clean
	connect.KeepAliveSeconds = fields.Keepalive
	connect.SessionExpirySeconds = properties.SessionExpiryInterval
	connect.ReceiveMaximum = cmp.Or(properties.ReceiveMaximum, math.MaxUint16)
	connect.TopicAliasMaximum = properties.TopicAliasMaximum
	connect.Method, connect.MethodData = strings.Clone(properties.AuthenticationMethod), properties.AuthenticationData
	connect.Peer.Terse = properties.RequestProblemInfoFlag && properties.RequestProblemInfo == 0
	connect.Peer.MaxPacketBytes = int(min(cmp.Or(properties.MaximumPacketSize, MaxPacketBytes), MaxPacketBytes))
	if !fields.WillFlag {
		return connect, nil
	}
	connect.Will = &Will{
		Publish: Publish{
			Topic: []byte(fields.WillTopic), Properties: rawWillProperties, QoS: fields.WillQos, Retain: fields.WillRetain,
			ExpirySeconds: fields.WillProperties.MessageExpiryInterval,
		},
		Payload:      fields.WillPayload,
		DelaySeconds: fields.WillProperties.WillDelayInterval,
	}
	return connect, CheckTopic(connect.Will.Publish.Topic)
}

// checkConnect checks the flags and all that follows the keep-alive, and returns
// the will's properties.
func checkConnect(flags *byte, rest []byte, version Version) (Properties, error) {
	switch {
	case *flags&reservedConnectFlag != 0:
		return nil, malformed("the reserved connect flag is set")
	case *flags&willQoSFlags == willQoSFlags:
		return nil, malformed("the will has QoS 3")
	case *flags&willFlag == 0 && *flags&(willQoSFlags|willRetainFlag) != 0 && version != V31:
		return nil, malformed("a will's QoS or retain flag is set without a will")
	case *flags&(userFlag|passwordFlag) == passwordFlag && version == V311:
		return nil, malformed("a password is given without a user name")
	}

	var err error
	properties := func(allowed propertySet) (checked checkedProperties) {
		if err == nil && version == V5 {
			checked, rest, err = cutProperties(rest, allowed)
		}
		return checked
	}
	field := func(name string, text bool) {
		value, after, whole := cutField(rest)
		if err == nil && (!whole || text && !validString(value)) {
			err = malformed("the " + name + " is cut short or is not valid text")
		}
		rest = after
	}
	credential := func(flag byte, name string, text bool) {
		if version == V31 && len(rest) == 0 {
			*flags &^= flag // MQTT 3.1 lets the packet's length overrule these flags.
		}
		if *flags&flag != 0 {
			field(name, text)
		}
	}

	if present := properties(connectProperties).present; present.has(authenticationData) && !present.has(authenticationMethod) {
		err = cmp.Or(err, violation("authentication data is given without a method"))
	}
	field("client identifier", true)
	var will checkedProperties
	if *flags&willFlag != 0 {
		will = properties(willProperties)
		field("will topic", true)
		field("will payload", false)
	}
	credential(userFlag, "user name", true)
	credential(passwordFlag, "password", false)
	if err == nil && len(rest) > 0 {
		err = errTrailingBytes
	}
	return will.block, err
}

// decode runs one of mochi's decoders, which index past the end of some bad packets.
func decode(decoder func([]byte) error, body []byte) (err error) {
	defer func() {
		if recover() != nil {
			err = malformed("the packet cannot be read")
		}
	}()
	if err := decoder(body); err != nil {
		return malformed(err.Error())
	}
	return nil
}

// encode runs one of mochi's encoders. Those of a server's packets never fail.
func encode(buffer []byte, encoder func(*bytes.Buffer) error) []byte {
	output := bytes.NewBuffer(buffer)
	if err := encoder(output); err != nil {
		panic(err)
	}
	return output.Bytes()
}

// Connack is a CONNACK that accepts a client. Zero fields are left out.
type Connack struct {
	SessionPresent    bool
	AssignedClientID  string
	Method            string
	ReceiveMaximum    uint16
	TopicAliasMaximum uint16
}

// AppendConnack appends a successful CONNACK.
func (peer Peer) AppendConnack(buffer []byte, connack Connack) []byte {
	answer := peer.answer(packets.Connack)
	answer.SessionPresent = connack.SessionPresent && peer.Version != V31
	answer.Properties = packets.Properties{
		AssignedClientID:     connack.AssignedClientID,
		AuthenticationMethod: connack.Method,
		ReceiveMaximum:       connack.ReceiveMaximum,
		TopicAliasMaximum:    connack.TopicAliasMaximum,
	}
	return encode(buffer, answer.ConnackEncode)
}

// refusalCodes are the return codes of MQTT 3, which for any other fault only closes.
var refusalCodes = map[Reason]byte{
	UnsupportedVersion: 1,
	ClientIDInvalid:    2,
	ServerUnavailable:  3,
	ServerBusy:         3,
	QuotaExceeded:      3,
	BadUserOrPassword:  4,
	NotAuthorized:      5,
}

// AppendRefusal appends the CONNACK that refuses a client, if its version has one
// for the reason.
func (peer Peer) AppendRefusal(buffer []byte, reason Reason, text string) []byte {
	answer := peer.answer(packets.Connack)
	answer.ReasonCode = byte(reason)
	answer.Properties.ReasonString = peer.explanation(text, 5)
	if peer.Version != V5 {
		if answer.ReasonCode = refusalCodes[reason]; answer.ReasonCode == 0 {
			return buffer
		}
	}
	return encode(buffer, answer.ConnackEncode)
}

func (peer Peer) answer(kind byte) packets.Packet {
	return packets.Packet{FixedHeader: packets.FixedHeader{Type: kind}, ProtocolVersion: byte(peer.Version)}
}

// PeerOf returns the form in which to refuse a CONNECT, from the first bytes of its
// body. whole is false while they are too few.
func PeerOf(start []byte) (peer Peer, whole bool) {
	const versionBytes = len("..MQIsdp") + 4
	if len(start) < versionBytes {
		return peer, false
	}
	connect, _ := ReadConnect(start[:versionBytes])
	return connect.Peer, true
}
