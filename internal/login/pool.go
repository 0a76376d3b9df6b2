package login

import (
	"fmt"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/access"
)

const (
	maxQueued = 8192
	// maxQueueWait lets a client hear that the broker is busy before its handshake times out.
	maxQueueWait = 8 * time.Second
	maxDelayed   = 16384
	// On one processor the worker rests as long as it has worked, in turns of at least minTurn.
	minTurn = 4 * time.Millisecond
	maxRest = 50 * time.Millisecond
)

var (
	errQueueFull = fmt.Errorf("%w: too many logins await their check", access.ErrBusy)
	errAbandoned = fmt.Errorf("%w: the client left before its turn", access.ErrBusy)
	errStopping  = fmt.Errorf("%w: the broker is stopping", access.ErrBusy)
)

// The lanes share the workers' time equally, so that neither costly hashes nor a guesser can starve the rest.
type laneID int

const (
	quickLane laneID = iota
	slowLane
	suspectLane
	laneCount
)

// A task is called once: with nil to do its work, or with the reason why it cannot.
type task func(error)

type queued struct {
	task  task
	since time.Time
}

type lane struct {
	tasks []queued
	used  time.Duration
}

// pool runs what costs processor time on at most half of the processors, and keeps the timers of what must wait.
type pool struct {
	workers sync.WaitGroup

	mutex sync.Mutex
	ready sync.Cond
	lanes [laneCount]lane
	// level is the time used by the lane that was served last, at which an idle lane joins in.
	level   time.Duration
	delayed map[*task]*time.Timer
	closed  bool
}

func startPool(processors int) *pool {
	p := &pool{delayed: map[*task]*time.Timer{}}
	p.ready.L = &p.mutex
	for range max(1, processors/2) {
		p.workers.Go(func() { p.work(processors == 1) })
	}
	return p
}

func (p *pool) submit(id laneID, work task) {
	p.mutex.Lock()
	lane := &p.lanes[id]
	err := p.admit(len(lane.tasks), maxQueued)
	if err == nil {
		lane.used = max(lane.used, p.level)
		lane.tasks = append(lane.tasks, queued{work, time.Now()})
		p.ready.Signal()
	}
	p.mutex.Unlock()
	if err != nil {
		work(err)
	}
}

// after calls work when delay has passed. It must be quick.
func (p *pool) after(delay time.Duration, work task) {
	if delay <= 0 {
		work(nil)
		return
	}
	p.mutex.Lock()
	err := p.admit(len(p.delayed), maxDelayed)
	if err == nil {
		p.delayed[&work] = time.AfterFunc(delay, func() {
			p.mutex.Lock()
			_, due := p.delayed[&work]
			delete(p.delayed, &work)
			p.mutex.Unlock()
			if due {
				work(nil)
			}
		})
	}
	p.mutex.Unlock()
	if err != nil {
		work(err)
	}
}

func (p *pool) admit(count, limit int) error {
	if p.closed {
		return errStopping
	}
	if count >= limit {
		return errQueueFull
	}
	return nil
}

func (p *pool) work(resting bool) {
	var worked time.Duration
	for {
		next, lane, err := p.take()
		if lane == nil {
			return
		}
		began := time.Now()
		next.task(err)
		spent := time.Since(began)
		p.mutex.Lock()
		lane.used += spent
		p.mutex.Unlock()
		if worked += spent; resting && worked >= minTurn {
			time.Sleep(min(worked, maxRest))
			worked = 0
		}
	}
}

// take waits for a task. It returns no lane once the pool is closed and empty.
func (p *pool) take() (queued, *lane, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for {
		var chosen *lane
		for index := range p.lanes {
			if lane := &p.lanes[index]; len(lane.tasks) > 0 && (chosen == nil || lane.used < chosen.used) {
				chosen = lane
			}
		}
		if chosen != nil {
			p.level = chosen.used
			next := chosen.tasks[0]
			chosen.tasks[0], chosen.tasks = queued{}, chosen.tasks[1:]
			if p.closed {
				return next, chosen, errStopping
			}
			if time.Since(next.since) > maxQueueWait {
				return next, chosen, errQueueFull
			}
			return next, chosen, nil
		}
		if p.closed {
			return queued{}, nil, nil
		}
		p.ready.Wait()
	}
}

// QueuedQuick counts the logins that await a cheap check, as those of a fleet do.
func (service *Service) QueuedQuick() int {
	service.pool.mutex.Lock()
	defer service.pool.mutex.Unlock()
	return len(service.pool.lanes[quickLane].tasks)
}

func (p *pool) close() {
	p.mutex.Lock()
	delayed := p.delayed
	p.closed, p.delayed = true, nil
	p.ready.Broadcast()
	p.mutex.Unlock()
	for work, timer := range delayed {
		timer.Stop()
		(*work)(errStopping)
	}
	p.workers.Wait()
}
