package core

import (
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

// Stamp returns a message as routing to an address would stamp it.
func (c *Client) Stamp(sent *envelope.Envelope, addressName string) *envelope.Envelope {
	return c.stamped(sent, c.broker.policyOf(addressName), nowMilliseconds())
}

func (c *Client) stamped(sent *envelope.Envelope, rules *policy, now int64) *envelope.Envelope {
	if !c.broker.config.PopulateValidatedUser && !*rules.EnableIngressTimestamp {
		return sent
	}
	stamps := message.Properties{{Name: envelope.IngressTimestampProperty, Value: now}}
	if known := c.label.Load(); c.broker.config.PopulateValidatedUser {
		stamps = append(stamps,
			message.Property{Name: envelope.ValidatedUserProperty, Value: known.user},
			message.Property{Name: envelope.ClientIDProperty, Value: known.clientID})
	}
	return sent.Amended(envelope.Amendment{Properties: stamps})
}

func (p *plan) stamp(c *Client, sent *envelope.Envelope, path *route) {
	sent.ID, sent.ArrivedAt = p.broker.lastMessageID.Add(1), p.now
	if sent.Address = path.address; path.to.Kind != directedKind {
		sent.Sender = c.sender()
	}
	sent.Priority = min(sent.Priority, 9)
	sent.UntypedIsText = path.policy.UntypedBody == settings.TextBody
	if delay := *path.policy.ExpiryDelay; delay > 0 && sent.ExpiresAt == 0 {
		sent.ExpiresAt = p.now + delay.Milliseconds()
	}
}
