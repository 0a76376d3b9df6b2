package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// guard is the security settings and the users' limits. A reload replaces it whole.
type guard struct {
	rules  *access.Rules
	limits map[string]settings.ResourceLimit
	// lastResorts are the dead-letter and expiry addresses.
	lastResorts map[string]bool
}

type userLimit struct {
	connections, queues int
}

func newGuard(config *settings.Config) *guard {
	made := &guard{rules: access.NewRules(config.SecuritySettings), limits: map[string]settings.ResourceLimit{}}
	made.lastResorts = map[string]bool{*settings.DefaultAddressSetting().DeadLetterAddress: true}
	for _, block := range config.AddressSettings {
		for _, target := range []*string{block.DeadLetterAddress, block.ExpiryAddress} {
			if target != nil {
				made.lastResorts[*target] = true
			}
		}
	}
	for _, limit := range config.ResourceLimits {
		made.limits[limit.Match] = limit
	}
	return made
}

func (g *guard) limitOf(identity *access.Identity) userLimit {
	if identity.Trusted || identity.User == "" {
		return userLimit{math.MaxInt, math.MaxInt}
	}
	bound := func(own, common *int) int {
		if given := cmp.Or(own, common); given != nil && *given >= 0 {
			return *given
		}
		return math.MaxInt
	}
	own, common := g.limits[identity.User], g.limits["*"]
	return userLimit{bound(own.MaxConnections, common.MaxConnections), bound(own.MaxQueues, common.MaxQueues)}
}

func (b *Broker) allows(who *access.Identity, permission access.Permission, addressName, queueName string) bool {
	if isInternal(addressName) && permission != access.View {
		// The cluster's own queues carry the messages of every address.
		permission, addressName, queueName = access.Manage, access.ManagementAddress, ""
	}
	return b.guard.Load().rules.Allows(who, permission, guardedName(addressName), queueName)
}

// guardedName makes a temporary name two words, so that one match can cover them all.
func guardedName(addressName string) string {
	if isTemporaryName(addressName) {
		return "temporary." + addressName[len(temporaryPrefix):]
	}
	return addressName
}

// permit is the one place that refuses for lack of a permission.
func (b *Broker) permit(who *access.Identity, permission access.Permission, addressName, queueName string) error {
	switch {
	case b.allows(who, permission, addressName, queueName):
		return nil
	case who == nil:
		return fmt.Errorf("%w: the connection is not logged in", ErrForbidden)
	}
	if addressName = guardedName(addressName); isInternal(addressName) && permission != access.View {
		permission, addressName = access.Manage, access.ManagementAddress
	}
	b.log.Warn("A client lacks a permission", "user", who.User, "roles", who.Roles, "permission", permission, "address", addressName)
	user, scope := "an anonymous client", "address"
	if who.User != "" {
		user = fmt.Sprintf("user %.200q", who.User)
	}
	if wildcard.IsPattern(addressName) {
		scope = "some of the addresses that match"
	}
	return fmt.Errorf("%w: %s lacks the permission %s on %s %.200q", ErrForbidden, user, permission, scope, addressName)
}

// Permit checks a permission on an address, a wildcard or address::queue, for what
// does not pass through the core. It refuses a queue that is another's, as NewConsumer would.
func (c *Client) Permit(permission access.Permission, name string) error {
	addressName, queueName, err := parseName(name)
	if err != nil {
		return err
	}
	if err := c.broker.permit(c.who, permission, addressName, queueName); err != nil || queueName == "" {
		return err
	}
	switch q := c.broker.registry.named(queueName); {
	case q == nil || q.Address != addressName || permission != access.Consume || c.manages():
		return nil
	case q.address.owner != nil && q.address.owner != c:
		return fmt.Errorf("%w: only the connection that created a temporary destination may read it", ErrForbidden)
	default:
		return c.mayUse(q)
	}
}

// permitName judges a new queue's name as an address too, where it could do harm there:
// the consumers of that address would read what a confined user sends to its anycast
// queue, and a dead-letter address whose name is taken can get no queue.
func (b *Broker) permitName(who *access.Identity, defined definition) error {
	current := b.guard.Load()
	if current.lastResorts[defined.Name] || who != nil && !defined.Multicast && current.rules.Confines(who, defined.Address) {
		if defined.Name != defined.Address {
			return b.permit(who, creation(defined.Durable), defined.Name, "")
		}
	}
	return nil
}

// MayTakeOver refuses the client what belongs to another user, unless it may manage the broker.
func (c *Client) MayTakeOver(owner string) error {
	if c.who != nil && (owner == "" || owner == c.who.User) || c.manages() {
		return nil
	}
	c.broker.log.Warn("A client asked for a client id or subscription of another user", append(c.logAttributes(), "owner", owner)...)
	return fmt.Errorf("%w: the client id or subscription belongs to another user", ErrForbidden)
}

func (c *Client) manages() bool {
	return c.broker.allows(c.who, access.Manage, access.ManagementAddress, "")
}

func creation(durable bool) access.Permission {
	if durable {
		return access.CreateDurableQueue
	}
	return access.CreateNonDurableQueue
}

func deletion(durable bool) access.Permission {
	if durable {
		return access.DeleteDurableQueue
	}
	return access.DeleteNonDurableQueue
}

func reading(browse bool) access.Permission {
	if browse {
		return access.Browse
	}
	return access.Consume
}

// mayUse refuses another user's subscription, unless that is shared.
func (c *Client) mayUse(q *queue) error {
	if q.Subscription && !q.Shared {
		return c.MayTakeOver(q.Owner)
	}
	return nil
}

func (c *Client) mayDelete(q *queue) error {
	if err := c.mayUse(q); err != nil {
		return err
	}
	return c.broker.permit(c.who, deletion(q.Lifetime == Durable || q.Durable), q.Address, q.Name)
}

// checkQuota is called with the registry's lock.
func (r *registry) checkQuota(who *access.Identity) error {
	if count := r.owned[who.User]; count >= r.broker.guard.Load().limitOf(who).queues {
		return fmt.Errorf("%w: the user has created %d queues, which is max-queues", ErrLimit, count)
	}
	return nil
}

func (c *Client) endForbiddenConsumers() {
	for _, consumer := range slices.Clone(c.consumers) {
		q := consumer.queue
		if consumer.closed || q.address.owner == c {
			continue
		}
		if err := c.broker.permit(c.who, reading(consumer.browsing), q.Address, q.Name); err != nil {
			consumer.Close(false)
			consumer.handler.Ended(err)
		}
	}
}
