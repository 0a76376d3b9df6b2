package envelope

import (
	"strings"
	"unicode"
)

// The names under which Artemis's clients look for a stamp in a protocol's own place.
const (
	UserIDName            = "JMSXUserID"
	IngressHeaderName     = "ingress-timestamp"
	IngressAnnotationName = "x-opt-ingress-time"
)

var stampSpellings = map[string][]string{
	ValidatedUserProperty:    {ValidatedUserProperty, UserIDName},
	ClientIDProperty:         {ClientIDProperty},
	IngressTimestampProperty: {IngressTimestampProperty, IngressHeaderName, IngressAnnotationName},
}

// Replaces reports whether a sender's property must go: the amendment has one of
// that name, or a stamp that some receiver could take it for.
func (changes Amendment) Replaces(name string) bool {
	// Clients trim names and ignore their case, and STOMP cuts a prefix.
	bare := name
	for cut := true; cut; {
		bare, cut = strings.CutPrefix(strings.TrimFunc(bare, isPadding), "property-")
	}
	for _, property := range changes.Properties {
		if property.Name == name {
			return true
		}
		for _, spelling := range stampSpellings[property.Name] {
			if strings.EqualFold(bare, spelling) {
				return true
			}
		}
	}
	return false
}

func isPadding(character rune) bool {
	return character <= ' ' || unicode.IsSpace(character) || character == '\uFEFF'
}
