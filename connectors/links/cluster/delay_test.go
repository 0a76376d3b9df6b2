package cluster

import (
	"context"
	"sync/atomic"
)

// Delay is Stall, but the request can still be served later: as one whose link this
// node knows to be lost, or as one whose link only the other node has given up.
func (n *Node) Delay(subject string) (late *atomic.Pointer[func(lossIsKnown bool)]) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	late, serve := new(atomic.Pointer[func(bool)]), n.handlers[subject]
	n.handlers[subject] = func(ctx context.Context, from string, body []byte) ([]byte, error) {
		arrive := func(lossIsKnown bool) {
			if lossIsKnown {
				_, _ = serve(ctx, from, body)
			} else {
				_, _ = serve(n.ctx, from, body)
			}
		}
		if !late.CompareAndSwap(nil, &arrive) {
			return serve(ctx, from, body)
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return late
}
