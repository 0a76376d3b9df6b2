package core

import "context"

// AwaitKnown returns once a node knows this one's queues as they are now. Unlike
// Client.Sync, it does not give up on a node that is slow.
func (r *Remote) AwaitKnown(ctx context.Context, node string) error {
	return r.awaitKnown(ctx, []string{node})
}
