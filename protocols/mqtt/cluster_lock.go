package mqtt

import (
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
)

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

// runLocked is the home's call back.
func (p *protocol) runLocked(ctx context.Context, _ string, token string) (none, error) {
	job, waits := p.locks.jobs.LoadAndDelete(token)
	if !waits {
		return none{}, errors.New("nobody waits for the lock any more")
	}
	job.(func(context.Context))(ctx)
	return none{}, nil
}
