package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// A node that does not answer a CONNECT's question may have a connection with its client id.
// The CONNECT goes on once that node is dead, or has closed the connection at the request of
// a witness, which is any node that did answer, or must have closed it of its own accord:
// half of the mesh, with the id's home, has been without it for so long that it is cut off.

const (
	witnessSubject = "mqtt.session.witness"
	evictSubject   = "mqtt.session.evict"
)

var (
	errCutOff   = refusal(packet.UseAnotherServer, "this node is cut off from the home of the client id; connect to another")
	errForeign  = fmt.Errorf("%w: the client id belongs to another user", core.ErrForbidden)
	errSilent   = errors.New("a node that does not answer may still have a connection with the client id; try again shortly")
	errMinority = errors.New("this node reaches less than half of the cluster, where the client id may be connected; " +
		"connect to another, or give up the members that have stopped for good with trivium cluster remove")
)

// evictHomeless closes the connections whose client ids the rest of the cluster can give out again.
func (p *protocol) evictHomeless() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	// Under the mutex, so that none is hit that came after a link's return.
	silent := p.cluster.CutOffFrom()
	for clientID, found := range p.seats {
		if len(silent) > 0 && found.owner != nil && found.admitted {
			if home, err := p.cluster.Home(clientID); err != nil || slices.Contains(silent, home) {
				found.evict(errCutOff)
			}
		}
	}
}

type evictRequest struct {
	ClientID string `json:"clientId"`
	User     string `json:"user"`
	Manages  bool   `json:"manages"`
	// Nodes are those that a witness is to pass the request on to.
	Nodes []string `json:"nodes,omitempty"`
}

// testimony is what a witness says of one node.
type testimony struct {
	// Closed says that the node has no connection with the client id now, and Foreign that the id is another user's there.
	Closed  bool `json:"closed"`
	Foreign bool `json:"foreign"`
	// Unnoticed is that of core.Cluster's Absence.
	Unnoticed time.Duration `json:"unnoticed"`
}

func (p *protocol) manages(user *access.Identity) bool {
	return p.broker.Operate(user).Permit(access.Manage, access.ManagementAddress) == nil
}

// findAllRivals is findCopies for a CONNECT: it returns once no other node than those of the
// copies can have a connection with the client id.
func (p *protocol) findAllRivals(ctx context.Context, clientID string, by *access.Identity) ([]sessionCopy, error) {
	began := time.Now()
	deadline, _ := ctx.Deadline()
	for pause := homePoll; ; pause = min(2*pause, retryPeriod) {
		copies, witnesses := p.findCopies(ctx, clientID)
		wait, err := p.ruleOutOthers(ctx, clientID, by, witnesses)
		if err == nil || errors.Is(err, errForeign) {
			return copies, err
		}
		// Where waiting cannot help, a link still gets a moment to come back.
		hopeless := wait > time.Until(deadline) && time.Since(began) > homePatience
		if hopeless || !p.pause(min(pause, wait)) || ctx.Err() != nil {
			return nil, err
		}
	}
}

// ruleOutOthers fails while a peer that is no witness may have a connection with the client id,
// and says how long that lasts if no link comes back.
func (p *protocol) ruleOutOthers(ctx context.Context, clientID string, by *access.Identity, witnesses []string) (wait time.Duration, err error) {
	living, doubtful := 1, map[string]time.Duration{}
	request := evictRequest{ClientID: clientID, User: by.User}
	for _, node := range p.cluster.Peers() {
		unnoticed, dead := p.cluster.Absence(node)
		if !dead {
			living++
		}
		if slices.Contains(witnesses, node) {
			continue
		}
		// One that looks dead from here may be behind a firewall that lets a witness through.
		if request.Nodes = append(request.Nodes, node); !dead {
			doubtful[node] = unnoticed
		}
	}
	if len(request.Nodes) == 0 {
		return 0, nil
	}
	request.Manages = p.manages(by)
	answers := askNodes[map[string]testimony](ctx, p, witnesses, 2*describeTimeout, witnessSubject, request)
	for _, answer := range answers {
		for node, said := range answer {
			if unnoticed, open := doubtful[node]; said.Foreign {
				return 0, errForeign
			} else if said.Closed {
				delete(doubtful, node)
			} else if open {
				doubtful[node] = max(unnoticed, said.Unnoticed)
			}
		}
	}
	for _, unnoticed := range doubtful {
		wait = max(wait, unnoticed)
	}
	home, _ := p.cluster.Home(clientID)
	switch {
	case len(doubtful) == 0:
		return 0, nil
	case 2*(1+len(answers)) < living:
		return never, errMinority
	case home != p.broker.NodeID() && answers[home] == nil:
		return never, errSilent
	case wait > 0:
		return wait, errSilent
	}
	return 0, nil
}

func (p *protocol) witness(ctx context.Context, _ string, request evictRequest) (map[string]testimony, error) {
	answers := askNodes[testimony](ctx, p, request.Nodes, describeTimeout, evictSubject, request)
	for _, node := range request.Nodes {
		if _, answered := answers[node]; !answered {
			unnoticed, _ := p.cluster.Absence(node)
			answers[node] = testimony{Unnoticed: unnoticed}
		}
	}
	return answers, nil
}

// evictRival answers once the connection is closed.
func (p *protocol) evictRival(ctx context.Context, _ string, request evictRequest) (testimony, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	found := p.seats[request.ClientID]
	if found == nil || found.owner == nil {
		return testimony{Closed: true}, nil
	}
	if !request.Manages && cmp.Or(found.session.user, request.User) != request.User {
		return testimony{Foreign: true}, nil
	}
	found.evict(errTakenOver)
	for rival := found.owner; found.owner == rival; {
		if err := p.awaitChange(ctx, found); err != nil {
			return testimony{}, err
		}
	}
	return testimony{Closed: true}, nil
}
