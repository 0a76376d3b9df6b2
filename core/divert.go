package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
)

// divert moves or copies the messages of one address to another.
type divert struct {
	name, forwardingAddress string
	filter                  *selector.Selector
	exclusive               bool
}

func (one divert) takesAll() bool {
	return one.exclusive && one.filter == nil
}

// parseDiverts lists the diverts of each address, the exclusive ones first.
func parseDiverts(configured []settings.Divert) (map[string][]divert, error) {
	byAddress := map[string][]divert{}
	for _, one := range configured {
		filter, err := parseSelector(one.Filter)
		if err = cmp.Or(err, checkPlainAddress(one.Address), checkPlainAddress(one.ForwardingAddress)); err != nil {
			return nil, fmt.Errorf("divert %q: %w", one.Name, err)
		}
		if leadsTo(byAddress, one.ForwardingAddress, one.Address, map[string]bool{}) {
			return nil, fmt.Errorf("divert %q would send messages in a circle, back to address %q", one.Name, one.Address)
		}
		added, list := divert{one.Name, one.ForwardingAddress, filter, one.Exclusive}, byAddress[one.Address]
		index := slices.IndexFunc(list, func(other divert) bool { return added.exclusive && !other.exclusive })
		if index < 0 {
			index = len(list)
		}
		byAddress[one.Address] = slices.Insert(list, index, added)
	}
	return byAddress, nil
}

func leadsTo(byAddress map[string][]divert, from, to string, seen map[string]bool) bool {
	if from == to || seen[from] {
		return from == to
	}
	seen[from] = true
	return slices.ContainsFunc(byAddress[from], func(one divert) bool { return leadsTo(byAddress, one.forwardingAddress, to, seen) })
}

// divert places the diverted copies of a message, and reports whether an exclusive
// divert took it away from its own address.
func (p *plan) divert(offered *candidate, path *route) (placed, taken bool) {
	for index := range path.diverts {
		one := &path.diverts[index]
		if taken && !one.exclusive || !offered.matches(one.filter) {
			continue
		}
		forwarded := offered.envelope.Amended(envelope.Amendment{Properties: message.Properties{
			{Name: envelope.OriginalAddressProperty, Value: path.address},
			{Name: envelope.OriginalQueueProperty, Value: one.name},
		}})
		forwarded.Address, forwarded.ID = one.forwardingAddress, p.broker.lastMessageID.Add(1)
		placed = p.place(forwarded, &one.route, true) || placed
		taken = taken || one.exclusive
	}
	return placed, taken
}
