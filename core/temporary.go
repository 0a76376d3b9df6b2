package core

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

const temporaryPrefix = "temporary-"

func newTemporaryName() string {
	return temporaryPrefix + uuid.NewString()
}

// isTemporaryName keeps a late reply from creating a queue that nobody will read.
func isTemporaryName(name string) bool {
	rest, found := strings.CutPrefix(name, temporaryPrefix)
	return found && uuid.Validate(rest) == nil
}

func isTemporary(kind message.Kind) bool {
	return kind == message.TemporaryQueue || kind == message.TemporaryTopic
}

func errTemporaryGone(name string) error {
	return fmt.Errorf("%w: %.200q", ErrTemporaryGone, name)
}

// CreateTemporary makes a queue or topic that anyone may send to, that only this
// client may read, and that ends with it.
func (c *Client) CreateTemporary(kind message.Kind) (name string, err error) {
	if !c.flush() {
		return "", ErrStopped
	}
	r := &c.broker.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	name = newTemporaryName()
	if err := c.broker.permit(c.who, access.CreateNonDurableQueue, name, ""); err != nil {
		return "", err
	}
	if err := cmp.Or(r.checkRoom(max(len(r.addresses), len(r.queues)), "addresses or queues"), r.checkQuota(c.who)); err != nil {
		return "", err
	}
	multicast := kind == message.Topic || kind == message.TemporaryTopic
	a := r.addAddress(name, multicast)
	a.owner, c.announcing = c, c.broker.remote != nil
	c.own(a)
	if multicast {
		r.owned[c.who.User]++
	} else {
		_, err = r.addQueue(definition{Name: a.name, Address: a.name, Owner: c.who.User}, settings.Queue{})
	}
	return a.name, err
}

// DeleteTemporary deletes a destination that this client created.
func (c *Client) DeleteTemporary(name string) {
	if !c.flush() {
		return
	}
	r := &c.broker.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if a := r.addresses[name]; a != nil && a.owner == c {
		delete(c.belongings, a)
		r.deleteAddress(a)
	}
}

func (a *address) abandon() {
	a.owner.DeleteTemporary(a.name)
}
