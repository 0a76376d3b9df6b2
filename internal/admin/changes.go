package admin

import (
	"cmp"
	"errors"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

// parseRoutingType lets no text through as no type.
func parseRoutingType(name, text string) (settings.RoutingType, error) {
	routingType := settings.RoutingType(strings.ToUpper(text))
	if text != "" && routingType != settings.Anycast && routingType != settings.Multicast {
		return "", invalid("%s is %.40q; give ANYCAST or MULTICAST", name, text)
	}
	return routingType, nil
}

func createAddress(c *call) error {
	var given struct {
		RoutingType string `json:"routingType"`
	}
	if err := c.read(&given); err != nil {
		return err
	}
	routingType, err := parseRoutingType("routingType", cmp.Or(given.RoutingType, string(settings.Anycast)))
	if err != nil {
		return err
	}
	c.note("routing-type", string(routingType))
	return c.operator.CreateAddress(c.name(), routingType)
}

func deleteAddress(c *call) error { return c.operator.DeleteAddress(c.name()) }

func createQueue(c *call) error {
	given := struct {
		Address     string `json:"address"`
		RoutingType string `json:"routingType"`
		Filter      string `json:"filter"`
		Durable     bool   `json:"durable"`
	}{Durable: true}
	if err := c.read(&given); err != nil {
		return err
	}
	routingType, err := parseRoutingType("routingType", cmp.Or(given.RoutingType, string(settings.Anycast)))
	if err != nil {
		return err
	}
	queue := core.NewQueue{Name: c.name(), Address: cmp.Or(given.Address, c.name()), RoutingType: routingType, Filter: given.Filter, Durable: given.Durable}
	c.note("address", clipped(queue.Address), "routing-type", string(routingType), "filter", clipped(queue.Filter), "durable", queue.Durable)
	return c.operator.CreateQueue(queue)
}

func deleteQueue(c *call) error {
	force, err := parseBool("force", cmp.Or(c.query.Get("force"), "false"))
	if err != nil {
		return err
	}
	c.note("force", force)
	if queue, err := c.operator.Queue(c.name()); err == nil {
		c.note("messages", queue.Messages)
	}
	return c.operator.DeleteQueue(c.name(), force)
}

func pause(c *call) error  { return c.operator.Pause(c.name(), true) }
func resume(c *call) error { return c.operator.Pause(c.name(), false) }

func closeConnection(c *call) error {
	id, err := c.id()
	if err != nil {
		return err
	}
	c.note("connection", id)
	// The number alone means nothing once the connection is gone.
	all, _ := c.operator.Connections()
	for _, connection := range all {
		if connection.ID == id {
			c.note("client-user", connection.User, "client-id", clipped(connection.ClientID), "client-remote", connection.RemoteAddress)
		}
	}
	err = c.operator.CloseConnection(id)
	if held := c.server.leases.heldBy(id); held != nil && errors.Is(err, core.ErrNotFound) {
		c.note("client-user", held.user)
		return held.evict(c.ctx)
	}
	return err
}
