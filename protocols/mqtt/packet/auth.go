package packet

// reauthenticate is the only reason that a client has to send an AUTH, as no method
// of ours takes a second step.
const reauthenticate Reason = 0x19

const authProperties = ackProperties | 1<<authenticationMethod | 1<<authenticationData

// ReadAuth reads the body of an AUTH. data shares its memory.
func ReadAuth(body []byte, version Version) (method string, data []byte, err error) {
	if version != V5 || len(body) == 0 {
		return "", nil, violation("an AUTH needs MQTT 5 and the reason code 0x19")
	}
	reason, properties, err := readReason(body, version, authProperties)
	if err != nil {
		return "", nil, err
	}
	if reason != reauthenticate || !properties.present.has(authenticationMethod) {
		return "", nil, violation("an AUTH needs the reason code 0x19 and an authentication method")
	}
	for property := range properties.block.All() {
		switch property.ID {
		case authenticationMethod:
			method = string(property.Value)
		case authenticationData:
			data = property.Value
		}
	}
	return method, data, nil
}

// AppendAuth appends the AUTH that accepts a new token.
func AppendAuth(buffer []byte, method string) []byte {
	fields := AppendText(appendVarint([]byte{byte(Success)}, 3+len(method)), authenticationMethod, method)
	return append(appendVarint(append(buffer, byte(TypeAuth)<<4), len(fields)), fields...)
}
