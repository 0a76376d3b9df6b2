package invm

import (
	"strings"

	"github.com/trivium-mq/trivium/connectors"
)

var (
	ownerEscapes = strings.NewReplacer(`\`, `\\`, `.`, `\.`, `::`, `\:\:`)
	nameEscapes  = strings.NewReplacer(`\`, `\\`, `:`, `\:`)
)

// subscriptionName names a subscription's queue as AMQP does, so that a program
// finds its subscriptions again through the other connector.
func subscriptionName(clientID string, options connectors.ReceiverOptions) string {
	name := nameEscapes.Replace(options.Subscription)
	if !options.Durable {
		name += ":shared-volatile"
	}
	if clientID == "" {
		return name + ":global"
	}
	return ownerEscapes.Replace(clientID) + "." + name
}
