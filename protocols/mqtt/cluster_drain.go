package mqtt

import (
	"context"
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
)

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
