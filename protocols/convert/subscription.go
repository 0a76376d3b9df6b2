package convert

import "strings"

// The escapes keep the names of different owners apart, and clear of "::".
var (
	ownerEscapes = strings.NewReplacer(`\`, `\\`, `.`, `\.`, `::`, `\:\:`)
	nameEscapes  = strings.NewReplacer(`\`, `\\`, `:`, `\:`)
)

// Subscription is a named subscription, which a client finds again through AMQP,
// STOMP and both connectors.
type Subscription struct {
	// ClientID owns the name, unless that is Global.
	ClientID, Name  string
	Durable, Global bool
}

// Queue returns Artemis's name for the subscription's queue.
func (subscription Subscription) Queue() string {
	name := nameEscapes.Replace(subscription.Name)
	if !subscription.Durable {
		name += ":shared-volatile"
	}
	if subscription.Global {
		return name + ":global"
	}
	owner := ownerEscapes.Replace(subscription.ClientID)
	if strings.HasPrefix(owner, ":") {
		owner = `\` + owner
	}
	return owner + "." + name
}
