package cluster

import (
	"context"
	"sync/atomic"
)

// HandOverSteps are the leader's requests, in their order.
var HandOverSteps = []string{prepareSubject, flushSubject, sealSubject, endSubject}

// Stall keeps the next request of a subject from being served, until its link is lost.
func (n *Node) Stall(subject string) (asked *atomic.Bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	asked, serve := new(atomic.Bool), n.handlers[subject]
	n.handlers[subject] = func(ctx context.Context, from string, body []byte) ([]byte, error) {
		if asked.Swap(true) {
			return serve(ctx, from, body)
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return asked
}
