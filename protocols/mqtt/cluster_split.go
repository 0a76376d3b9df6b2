package mqtt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core"
)

// A client may leave a node that is out of reach for another, so a crash or a cut link
// can leave a session on several nodes. So two nodes compare theirs whenever their link comes up.

// idsPerRequest keeps a request within 4 MiB of client ids.
const idsPerRequest = 4096

func (p *protocol) reachesHome(clientID string) bool {
	home, err := p.cluster.Home(clientID)
	return err == nil && p.cluster.Reachable(home)
}

func (p *protocol) evictIf(clientID string, cause error, wanted func(*seat) bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if found := p.seats[clientID]; found != nil && found.owner != nil && wanted(found) {
		found.evict(cause)
	}
}

// reconcileWith has each session that is both here and on a node gathered where its
// latest copy is, and tries until that has worked or the link is lost.
func (p *protocol) reconcileWith(node string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	_, running := p.reconciling[node]
	if p.reconciling[node] = true; running {
		return
	}
	p.spawn(func() {
		for failed := false; p.reconcilesAgain(node, failed); {
			failed = p.reconcile(node) != nil && p.pause(retryPeriod) && p.cluster.Reachable(node)
		}
	})
}

func (p *protocol) reconcilesAgain(node string, failed bool) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	again := failed || p.reconciling[node]
	if p.reconciling[node] = false; !again {
		delete(p.reconciling, node)
	}
	return again
}

func (p *protocol) reconcile(node string) error {
	gatherers, err := p.findDoubles(node)
	var homed []string
	for clientID := range gatherers {
		if p.reachesHome(clientID) {
			homed = append(homed, clientID)
		} else {
			err = cmp.Or(err, fmt.Errorf("%w: the home of a client id", core.ErrUnreachable))
		}
	}
	return cmp.Or(inParallel(homed, func(clientID string) error {
		_, err := core.Ask[none](p.lifetime, p.cluster, gatherers[clientID], collectSubject, collectRequest{ClientID: clientID})
		return err
	}), err)
}

// findDoubles maps each client id that a node has too to the one with the later copy. Where
// the connection here has to go it does so at once, as the id's home may be away.
func (p *protocol) findDoubles(node string) (map[string]string, error) {
	gatherers := map[string]string{}
	for batch := range slices.Chunk(p.clientIDs(), idsPerRequest) {
		theirs, err := core.Ask[[]sessionCopy](p.lifetime, p.cluster, node, describeSubject, batch)
		if err != nil {
			return gatherers, err
		}
		for _, other := range theirs {
			other.node = node
			copies := p.ownCopies(other.ClientID)
			if len(copies) == 0 || copies[0].Leaving || other.Leaving {
				continue
			}
			own := copies[0]
			copies = append(copies, other)
			slices.SortFunc(copies, latestFirst)
			gatherers[own.ClientID] = copies[0].node
			if kept, _ := sortOut(copies, ownerOf(copies), claim{}); other.Connected && (len(kept) == 0 || kept[0] != own) {
				p.evictIf(own.ClientID, errTakenOver, func(found *seat) bool { return found.session.connectedAt == own.ConnectedAt })
			}
		}
	}
	return gatherers, nil
}
