package message

// Property is a named value: nil, a bool, a string, a []byte, a time.Time, or
// any of Go's integer and floating-point types. MQTT and STOMP carry each as text.
type Property struct {
	Name  string
	Value any
}

// Properties is a list, not a map, because MQTT keeps their order and lets a
// name repeat.
type Properties []Property

// Get returns the first value of that name.
func (properties Properties) Get(name string) (value any, found bool) {
	for _, property := range properties {
		if property.Name == name {
			return property.Value, true
		}
	}
	return nil, false
}
