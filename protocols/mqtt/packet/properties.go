package packet

import (
	"encoding/binary"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"
)

// PropertyID identifies an MQTT 5 property.
type PropertyID uint8

// The properties that a client may send.
const (
	PayloadFormat        PropertyID = 1
	MessageExpiry        PropertyID = 2
	ContentType          PropertyID = 3
	ResponseTopic        PropertyID = 8
	CorrelationData      PropertyID = 9
	subscriptionID       PropertyID = 11
	sessionExpiry        PropertyID = 17
	authenticationMethod PropertyID = 21
	authenticationData   PropertyID = 22
	requestProblemInfo   PropertyID = 23
	willDelay            PropertyID = 24
	requestResponseInfo  PropertyID = 25
	serverReference      PropertyID = 28
	reasonString         PropertyID = 31
	receiveMaximum       PropertyID = 33
	topicAliasMaximum    PropertyID = 34
	TopicAlias           PropertyID = 35
	UserProperty         PropertyID = 38
	maximumPacketSize    PropertyID = 39
)

// propertySet has one bit for each identifier.
type propertySet uint64

const (
	forwardedProperties propertySet = 1<<PayloadFormat | 1<<ContentType | 1<<ResponseTopic | 1<<CorrelationData | 1<<UserProperty

	// A subscription identifier is well-formed in a PUBLISH, but not a client's to send.
	publishProperties                 = forwardedProperties | 1<<MessageExpiry | 1<<TopicAlias | 1<<subscriptionID
	willProperties                    = forwardedProperties | 1<<MessageExpiry | 1<<willDelay
	ackProperties         propertySet = 1<<reasonString | 1<<UserProperty
	disconnectProperties              = ackProperties | 1<<sessionExpiry | 1<<serverReference
	subscribeProperties   propertySet = 1<<subscriptionID | 1<<UserProperty
	unsubscribeProperties propertySet = 1 << UserProperty
	connectProperties     propertySet = 1<<sessionExpiry | 1<<authenticationMethod | 1<<authenticationData |
		1<<requestProblemInfo | 1<<requestResponseInfo | 1<<receiveMaximum | 1<<topicAliasMaximum |
		1<<UserProperty | 1<<maximumPacketSize
)

func (set propertySet) has(id PropertyID) bool { return set>>id&1 != 0 }

// Properties is a block of encoded properties, without its length.
type Properties []byte

// Property is one property of a block, whose memory it shares.
type Property struct {
	ID PropertyID
	// Name is set for a user property, Value for strings and binary data, and
	// Number for all others.
	Name, Value []byte
	Number      uint32
	// Encoded is the whole property.
	Encoded []byte
}

// All yields the properties in order, up to the first that is damaged.
func (properties Properties) All() iter.Seq[Property] {
	return func(yield func(Property) bool) {
		var property Property
		for rest := properties; len(rest) > 0 && property.read(rest) && yield(property); {
			rest = rest[len(property.Encoded):]
		}
	}
}

// AppendForwarded appends those properties that pass unchanged from publisher to subscriber.
func (properties Properties) AppendForwarded(buffer []byte) []byte {
	for property := range properties.All() {
		if forwardedProperties.has(property.ID) {
			buffer = append(buffer, property.Encoded...)
		}
	}
	return buffer
}

// read takes the first property of a block that is not empty.
func (property *Property) read(block []byte) (whole bool) {
	*property = Property{ID: PropertyID(block[0])}
	rest := block[1:]
	numberBytes := 0
	switch property.ID {
	case PayloadFormat, requestProblemInfo, requestResponseInfo:
		numberBytes = 1
	case receiveMaximum, topicAliasMaximum, TopicAlias:
		numberBytes = 2
	case MessageExpiry, sessionExpiry, willDelay, maximumPacketSize:
		numberBytes = 4
	case subscriptionID:
		value, size := readVarint(rest)
		if whole = size == varintBytes(value); whole {
			property.Number, rest = uint32(value), rest[size:]
		}
	case UserProperty:
		property.Name, rest, _ = cutField(rest)
		property.Value, rest, whole = cutField(rest)
	case ContentType, ResponseTopic, CorrelationData, authenticationMethod, authenticationData, serverReference, reasonString:
		property.Value, rest, whole = cutField(rest)
	}
	if numberBytes > 0 && len(rest) >= numberBytes {
		for _, digit := range rest[:numberBytes] {
			property.Number = property.Number<<8 | uint32(digit)
		}
		rest, whole = rest[numberBytes:], true
	}
	property.Encoded = block[:len(block)-len(rest)]
	return whole
}

func (property *Property) check() error {
	switch property.ID {
	case CorrelationData, authenticationData:
	case ResponseTopic:
		if CheckTopic(property.Value) != nil {
			return violation("the response topic is not a topic name")
		}
	case PayloadFormat, requestProblemInfo, requestResponseInfo:
		if property.Number > 1 {
			return violation(fmt.Sprintf("property %d must be 0 or 1", property.ID))
		}
	case subscriptionID, receiveMaximum, maximumPacketSize:
		if property.Number == 0 {
			return violation(fmt.Sprintf("property %d must not be 0", property.ID))
		}
	case TopicAlias:
		if property.Number == 0 {
			return &Error{TopicAliasInvalid, "a topic alias must not be 0"}
		}
	default:
		if !validString(property.Name) || !validString(property.Value) {
			return malformed("a property is not UTF-8, or has a NUL")
		}
	}
	return nil
}

// checkedProperties is a valid block, and which properties it has.
type checkedProperties struct {
	block   Properties
	present propertySet
}

// number returns a numeric property, or zero.
func (properties checkedProperties) number(id PropertyID) uint32 {
	if properties.present.has(id) {
		for property := range properties.block.All() {
			if property.ID == id {
				return property.Number
			}
		}
	}
	return 0
}

// cutProperties splits a block and its length from the start of data.
func cutProperties(data []byte, allowed propertySet) (properties checkedProperties, rest []byte, err error) {
	length, size := readVarint(data)
	if size != varintBytes(length) || length > len(data)-size {
		return properties, nil, malformed("the properties' length does not fit the packet")
	}
	properties.block = data[size : size+length]
	var property Property
	for block := properties.block; len(block) > 0; block = block[len(property.Encoded):] {
		switch id := PropertyID(block[0]); {
		case !allowed.has(id):
			return properties, nil, malformed(fmt.Sprintf("property %d does not belong in this packet", id))
		case !property.read(block):
			return properties, nil, malformed(fmt.Sprintf("property %d is cut short", id))
		case properties.present.has(id) && id != UserProperty:
			return properties, nil, violation(fmt.Sprintf("property %d is repeated", id))
		}
		if err := property.check(); err != nil {
			return properties, nil, err
		}
		properties.present |= 1 << property.ID
	}
	return properties, data[size+length:], nil
}

// AppendText appends a property whose value is a string, made safe.
func AppendText(buffer []byte, id PropertyID, text string) []byte {
	return appendField(append(buffer, byte(id)), safeString(text, MaxStringBytes))
}

// AppendUserProperty appends a user property, with name and value made safe.
func AppendUserProperty(buffer []byte, name, value string) []byte {
	return appendField(AppendText(buffer, UserProperty, name), safeString(value, MaxStringBytes))
}

// AppendCorrelationData appends as much of data as the property can hold.
func AppendCorrelationData(buffer, data []byte) []byte {
	return appendField(append(buffer, byte(CorrelationData)), data[:min(len(data), MaxStringBytes)])
}

func appendUint32Property(buffer []byte, id PropertyID, value uint32) []byte {
	return binary.BigEndian.AppendUint32(append(buffer, byte(id)), value)
}

// safeString replaces what an MQTT string must not hold, and cuts the result
// between characters.
func safeString(text string, limitBytes int) string {
	const replacement = string(utf8.RuneError)
	text = strings.ReplaceAll(strings.ToValidUTF8(text, replacement), "\x00", replacement)
	if len(text) <= limitBytes {
		return text
	}
	for !utf8.RuneStart(text[limitBytes]) {
		limitBytes--
	}
	return text[:limitBytes]
}
