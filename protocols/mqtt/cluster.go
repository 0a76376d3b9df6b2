package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core"
)

const (
	lockSubject   = "mqtt.lock"
	lockedSubject = "mqtt.locked"

	// homePatience is how long a client id waits for its home to be agreed and linked.
	homePatience = 3 * time.Second
	homePoll     = 50 * time.Millisecond
	retryPeriod  = time.Second
)

type none struct{}

// homeLocks lets one node at a time deal with a client id. The lock is at the id's
// home, which calls back while it holds it, so that a lost link frees it.
type homeLocks struct {
	// held has a channel for each locked client id, and jobs this node's work by its token.
	held, jobs sync.Map
}

type lockRequest struct {
	ClientID string `json:"clientId"`
	Token    string `json:"token"`
}

// joinCluster follows load.
func (p *protocol) joinCluster() {
	p.replicas = serveReplicas(p)
	serve(p, lockSubject, p.holdLock)
	serve(p, lockedSubject, func(ctx context.Context, _ string, token string) (none, error) {
		job, waits := p.locks.jobs.LoadAndDelete(token)
		if !waits {
			return none{}, errors.New("nobody waits for the lock any more")
		}
		job.(func(context.Context))(ctx)
		return none{}, nil
	})
	serve(p, describeSubject, p.describeCopies)
	serve(p, endSubject, p.endCopy)
	serve(p, yieldSubject, p.yield)
	serve(p, adoptSubject, p.adopt)
	serve(p, collectSubject, p.collect)
	serve(p, evictSubject, p.evictRival)
	p.cluster.OnDrain(p.drain)
	p.cluster.(interface{ OnCutOff(func()) }).OnCutOff(p.evictHomeless)
	p.cluster.Watch(func(linked string) {
		for _, node := range p.cluster.Peers() {
			if linked == "" || linked == node {
				p.replicas.compareWith(node)
				p.reconcileWith(node)
			}
		}
	})
	p.spawn(p.replicas.compareRegularly)
}

// serve is core.Serve for a handler that Close cuts short and waits for.
func serve[Request, Answer any](p *protocol, subject string, handler func(context.Context, string, Request) (Answer, error)) {
	core.Serve(p.cluster, subject, func(ctx context.Context, from string, request Request) (answer Answer, _ error) {
		if !p.enter() {
			return answer, core.ErrStopped
		}
		defer p.background.Done()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(p.lifetime, cancel)()
		return handler(ctx, from, request)
	})
}

// askNodes returns the answers of the nodes that gave one in time.
func askNodes[Answer any](ctx context.Context, p *protocol, nodes []string, patience time.Duration, subject string, request any) map[string]Answer {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers := map[string]Answer{}
	var mutex sync.Mutex
	var asking sync.WaitGroup
	for _, node := range nodes {
		asking.Go(func() {
			if answer, err := core.Ask[Answer](ctx, p.cluster, node, subject, request); err == nil {
				mutex.Lock()
				defer mutex.Unlock()
				answers[node] = answer
			}
		})
	}
	asking.Wait()
	return answers
}

// withLock runs a job under the lock of a client id. After an error the job may still be ending.
func (p *protocol) withLock(ctx context.Context, clientID string, job func(context.Context) error) error {
	token, outcome := uuid.NewString(), make(chan error, 1)
	p.locks.jobs.Store(token, func(held context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(held, cancel)()
		outcome <- job(ctx)
	})
	defer p.locks.jobs.Delete(token)
	for deadline := time.Now().Add(homePatience); ; {
		home, err := p.cluster.Home(clientID)
		if err == nil {
			_, err = core.Ask[none](ctx, p.cluster, home, lockSubject, lockRequest{clientID, token})
		}
		if err == nil {
			return <-outcome
		}
		if _, waits := p.locks.jobs.Load(token); !waits || ctx.Err() != nil || time.Now().After(deadline) || !p.pause(homePoll) {
			return fmt.Errorf("the home node of the client id does not answer: %w", err)
		}
	}
}

func (p *protocol) holdLock(ctx context.Context, from string, request lockRequest) (none, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	freed := make(chan struct{})
	for {
		other, taken := p.locks.held.LoadOrStore(request.ClientID, freed)
		if !taken {
			break
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return none{}, ctx.Err()
		}
	}
	defer close(freed)
	defer p.locks.held.Delete(request.ClientID)
	if home, err := p.cluster.Home(request.ClientID); err != nil || home != p.broker.NodeID() {
		return none{}, core.ErrNoHome
	}
	return core.Ask[none](ctx, p.cluster, from, lockedSubject, request.Token)
}

// drain gives each stored session to the home of its client id.
func (p *protocol) drain(ctx context.Context) error {
	if len(p.cluster.Peers()) == 0 {
		return nil // Along a chain only the queues move.
	}
	if !p.enter() {
		return core.ErrStopped
	}
	defer p.background.Done()
	err := inParallel(p.clientIDs(), func(clientID string) error {
		home, err := p.cluster.Home(clientID)
		if err == nil {
			_, err = core.Ask[none](ctx, p.cluster, home, collectSubject, collectRequest{ClientID: clientID, Drains: true})
		}
		return err
	})
	for _, node := range p.cluster.Peers() {
		err = errors.Join(err, p.replicas.flush(ctx, node))
	}
	for err == nil && p.movingAway.Load() > 0 && p.pause(homePoll) {
		err = ctx.Err()
	}
	if left := len(p.clientIDs()); err == nil && left > 0 {
		err = fmt.Errorf("%d MQTT sessions have yet to move", left)
	}
	return err
}

// inParallel lets the jobs share their syncs, and returns one of their errors.
func inParallel(clientIDs []string, job func(clientID string) error) error {
	const workers = 32
	failures := make([]error, workers)
	var working sync.WaitGroup
	for worker := range min(workers, len(clientIDs)) {
		working.Go(func() {
			for index := worker; index < len(clientIDs) && failures[worker] == nil; index += workers {
				failures[worker] = job(clientIDs[index])
			}
		})
	}
	working.Wait()
	return cmp.Or(failures...)
}
