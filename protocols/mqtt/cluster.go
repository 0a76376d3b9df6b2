package mqtt

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
)

const retryPeriod = time.Second

type none struct{}

// joinCluster follows load.
func (p *protocol) joinCluster() {
	p.replicas, p.willsReleased = serveReplicas(p), make(chan struct{})
	serve(p, lockSubject, p.holdLock)
	serve(p, lockedSubject, p.runLocked)
	serve(p, describeSubject, func(_ context.Context, _ string, clientIDs []string) ([]sessionCopy, error) {
		return p.ownCopies(clientIDs...), nil
	})
	serve(p, endSubject, p.endCopy)
	serve(p, yieldSubject, p.yield)
	serve(p, adoptSubject, p.adopt)
	serve(p, collectSubject, p.collect)
	serve(p, witnessSubject, p.witness)
	serve(p, evictSubject, p.evictRival)
	p.cluster.OnDrain(p.drain)
	p.cluster.OnCutOff(p.evictHomeless)
	p.cluster.Watch(func(linked string) {
		for _, node := range p.cluster.Peers() {
			if linked == "" || linked == node {
				p.replicas.compareWith(node)
				p.reconcileWith(node)
			}
		}
	})
	p.spawn(p.replicas.compareRegularly)
	p.spawn(p.releaseHeldWills)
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
