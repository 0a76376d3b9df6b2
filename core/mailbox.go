package core

import (
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/fifo"
)

// mailbox carries news from other goroutines to a client, with one wake-up for
// all that arrives before the client runs.
type mailbox struct {
	// filled says that the client has been woken, and retry that its blocked sends may go.
	filled, retry atomic.Bool

	mutex   sync.Mutex
	letters fifo.List[letter]
	wake    func()
	closed  bool
}

// letter is a task to run, or else a consumer that has deliveries.
type letter struct {
	task  func()
	ready *Consumer
}

var letterPool fifo.Pool[letter]

func (box *mailbox) put(posted letter) (open bool) {
	box.mutex.Lock()
	open = !box.closed
	if open {
		box.letters.Push(&letterPool, posted)
	}
	box.mutex.Unlock()
	if open {
		box.signal()
	}
	return open
}

func (box *mailbox) signal() {
	if box.filled.Swap(true) {
		return
	}
	box.mutex.Lock()
	wake := box.wake
	box.mutex.Unlock()
	wake()
}

func (box *mailbox) take() fifo.List[letter] {
	box.mutex.Lock()
	defer box.mutex.Unlock()
	box.filled.Store(false)
	return box.letters.Take()
}

func (box *mailbox) isClosed() bool {
	box.mutex.Lock()
	defer box.mutex.Unlock()
	return box.closed
}

// close refuses further letters, and sends wake-ups elsewhere.
func (box *mailbox) close(wake func()) {
	box.mutex.Lock()
	defer box.mutex.Unlock()
	box.closed, box.wake = true, wake
}

// Post has a task run in Run. Any goroutine may call it. It reports false once the
// client has closed, and a task posted just before that never runs.
func (c *Client) Post(task func()) bool {
	return c.mailbox.put(letter{task: task})
}

// retryHeld has the client try its blocked sends and commits again. Any goroutine may call it.
func (c *Client) retryHeld() {
	c.mailbox.retry.Store(true)
	c.mailbox.signal()
}

func notifyAll(consumers []*Consumer) {
	for _, consumer := range consumers {
		consumer.client.mailbox.put(letter{ready: consumer})
	}
}

func (c *Client) runMailbox() (called bool) {
	if !c.mailbox.filled.Load() {
		return false
	}
	letters := c.mailbox.take()
	for _, posted := range letters.Items() {
		switch {
		case c.closed:
		case posted.task != nil:
			posted.task()
		case !posted.ready.closed:
			posted.ready.handler.Ready()
		}
	}
	letters.Truncate(0)
	return true
}
