// Package completion runs a store's callbacks in order, away from their callers.
// It is a part of the broker and not for import.
package completion

import "sync"

type call struct {
	done func(error)
	err  error
}

// Queue has a goroutine only while it has callbacks, so it can answer batches
// that come after their store was closed. Its zero value is ready.
type Queue struct {
	mutex   sync.Mutex
	waiting []call
	running bool
	idle    chan struct{} // made by Wait, closed when the goroutine ends
}

// Post has done called with err, after every callback posted before it.
func (queue *Queue) Post(done func(error), err error) {
	if done == nil {
		return
	}
	queue.mutex.Lock()
	defer queue.mutex.Unlock()
	queue.waiting = append(queue.waiting, call{done, err})
	if !queue.running {
		queue.running = true
		go queue.run()
	}
}

// Wait returns once no callback is left.
func (queue *Queue) Wait() {
	queue.mutex.Lock()
	if !queue.running {
		queue.mutex.Unlock()
		return
	}
	if queue.idle == nil {
		queue.idle = make(chan struct{})
	}
	idle := queue.idle
	queue.mutex.Unlock()
	<-idle
}

func (queue *Queue) run() {
	var calls []call
	queue.mutex.Lock()
	defer queue.mutex.Unlock()
	for len(queue.waiting) > 0 {
		calls, queue.waiting = queue.waiting, calls[:0]
		queue.mutex.Unlock()
		for _, call := range calls {
			call.done(call.err)
		}
		clear(calls)
		queue.mutex.Lock()
	}
	queue.running = false
	if queue.idle != nil {
		close(queue.idle)
		queue.idle = nil
	}
}
