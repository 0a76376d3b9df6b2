package packet

// CheckForwarded refuses a block that AppendForwarded could not have made of a valid one.
func (properties Properties) CheckForwarded() error {
	var property Property
	var present propertySet
	for rest := properties; len(rest) > 0; rest = rest[len(property.Encoded):] {
		id := PropertyID(rest[0])
		if !forwardedProperties.has(id) || !property.read(rest) || present.has(id) && id != UserProperty {
			return malformed("a property is cut short, repeated or not for a subscriber")
		}
		if err := property.check(); err != nil {
			return err
		}
		present |= 1 << id
	}
	return nil
}
