package admin

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
)

const (
	defaultPageItems = 100
	maxPageItems     = 10_000
)

type page[Item any] struct {
	Total int    `json:"total"`
	Items []Item `json:"items"`
}

// cursorPage is a page of a list that is too long to count.
type cursorPage[Item any] struct {
	Items []Item `json:"items"`
	Next  string `json:"next,omitempty"`
}

func newCursorPage[Item any](items []Item, next string) cursorPage[Item] {
	return cursorPage[Item]{append([]Item{}, items...), next}
}

// search keeps the items of which a name holds the search text.
func search[Item any](c *call, items []Item, names func(*Item) []string) []Item {
	wanted := strings.ToLower(c.query.Get("search"))
	if wanted == "" {
		return items
	}
	var found []Item
	for index := range items {
		if slices.ContainsFunc(names(&items[index]), func(name string) bool { return strings.Contains(strings.ToLower(name), wanted) }) {
			found = append(found, items[index])
		}
	}
	return found
}

func replyPage[Item any](c *call, items []Item) error {
	offset, err := c.count("offset", 0, 0, math.MaxInt32)
	if err != nil {
		return err
	}
	limit, err := c.count("limit", defaultPageItems, 1, maxPageItems)
	rest := items[min(offset, len(items)):]
	return c.reply(page[Item]{len(items), append([]Item{}, rest[:min(limit, len(rest))]...)}, err)
}

func showOverview(c *call) error { return c.reply(c.operator.Overview()) }
func showQueue(c *call) error    { return c.reply(c.operator.Queue(c.name())) }
func showWhy(c *call) error      { return c.reply(c.operator.Why(c.name())) }

func listAddresses(c *call) error {
	return replyPage(c, search(c, c.operator.Addresses(), func(address *report.Address) []string { return []string{address.Name} }))
}

func by[Key cmp.Ordered](key func(*report.Queue) Key) func(one, other *report.Queue) int {
	return func(one, other *report.Queue) int { return cmp.Compare(key(one), key(other)) }
}

var queueOrders = map[string]func(one, other *report.Queue) int{
	"name":                 by(func(q *report.Queue) string { return q.Name }),
	"address":              by(func(q *report.Queue) string { return q.Address }),
	"messages":             by(func(q *report.Queue) int64 { return q.Messages }),
	"ready":                by(func(q *report.Queue) int64 { return q.Ready }),
	"unacked":              by(func(q *report.Queue) int64 { return q.Unacked }),
	"scheduled":            by(func(q *report.Queue) int64 { return q.Scheduled }),
	"bytes":                by(func(q *report.Queue) int64 { return q.Bytes }),
	"consumers":            by(func(q *report.Queue) int { return q.Consumers }),
	"oldestReadySeconds":   by(func(q *report.Queue) float64 { return q.OldestReadySeconds }),
	"oldestUnackedSeconds": by(func(q *report.Queue) float64 { return q.OldestUnackedSeconds }),
	"added":                by(func(q *report.Queue) int64 { return q.Added }),
	"acked":                by(func(q *report.Queue) int64 { return q.Acked }),
}

func listQueues(c *call) error {
	compare := queueOrders[cmp.Or(c.query.Get("sort"), "name")]
	if compare == nil {
		return invalid("sort is %.40q; give one of %s", c.query.Get("sort"), strings.Join(slices.Sorted(maps.Keys(queueOrders)), ", "))
	}
	direction := map[string]int{"": 1, "asc": 1, "desc": -1}[c.query.Get("order")]
	if direction == 0 {
		return invalid("order is %.40q; give asc or desc", c.query.Get("order"))
	}
	queues := search(c, c.operator.Queues(), func(queue *report.Queue) []string { return []string{queue.Name, queue.Address} })
	// Pointers are far cheaper to sort than the queues themselves.
	chosen, address := make([]*report.Queue, 0, len(queues)), c.query.Get("address")
	for index := range queues {
		if address == "" || queues[index].Address == address {
			chosen = append(chosen, &queues[index])
		}
	}
	slices.SortStableFunc(chosen, func(one, other *report.Queue) int { return direction * compare(one, other) })
	return replyPage(c, chosen)
}

func connectionNames(connection *report.Connection) []string {
	return []string{connection.Protocol, connection.RemoteAddress, connection.User, connection.ClientID}
}

func listConnections(c *call) error {
	connections, err := c.operator.Connections()
	if err != nil {
		return err
	}
	return replyPage(c, search(c, connections, connectionNames))
}

func listConsumers(c *call) error {
	consumers, err := c.operator.Consumers(c.name())
	if err != nil {
		return err
	}
	return replyPage(c, search(c, consumers, func(consumer *report.Consumer) []string { return connectionNames(&consumer.Connection) }))
}

func listGroups(c *call) error {
	groups, err := c.operator.Groups(c.name())
	if err != nil {
		return err
	}
	return replyPage(c, search(c, groups, func(group *report.Group) []string { return []string{group.Name} }))
}

func listLinks(c *call) error {
	links, err := c.operator.Links()
	if err != nil {
		return err
	}
	return replyPage(c, search(c, links, func(link *report.Link) []string { return []string{link.Kind, link.Name, link.Peer} }))
}

func listMembers(c *call) error {
	if err := c.permit(access.View); err != nil {
		return err
	}
	return replyPage(c, search(c, c.server.node.Members(), func(member *report.Member) []string { return []string{member.Name, member.URL} }))
}
