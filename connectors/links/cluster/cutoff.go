package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A node cannot tell a peer that has died from one that it is cut off from. But peers die
// one by one, or leave ports that refuse connections. So a node takes itself for cut off
// if it has lost most of the mesh at once, and their ports do not refuse.

// lossGrace lets a link come straight back. It also bounds the wait for a refusal.
const lossGrace = time.Second

// OnCutOff is that of core.Cluster.
func (n *Node) OnCutOff(react func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.onCutOff = append(n.onCutOff, react)
}

// judgeLoss follows the end of a link.
func (n *Node) judgeLoss() {
	// Links that fall silent together are given up less than connection-ttl apart.
	began := time.Now().Add(-n.retry().ConnectionTTL)
	select {
	case <-n.ctx.Done():
		return
	case <-time.After(lossGrace):
	}
	if !n.isCutOff(began) || n.ctx.Err() != nil {
		return
	}
	n.log.Warn("This node is cut off from most of the cluster")
	n.mutex.Lock()
	reactions := n.onCutOff
	n.mutex.Unlock()
	for _, react := range reactions {
		react()
	}
}

func (n *Node) isCutOff(began time.Time) bool {
	lost, left := n.lostSince(began)
	if len(lost) <= left {
		return false
	}
	dead := refusing(n.ctx, lost)
	lost, left = n.lostSince(began)
	return len(slices.DeleteFunc(lost, func(url string) bool { return slices.Contains(dead, url) })) > left
}

// lostSince returns the URLs of the peers whose links have ended since a time, and counts
// the nodes that are left, with this one.
func (n *Node) lostSince(began time.Time) (lost []string, left int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, m := range n.members {
		switch {
		case !m.isPeer():
		case m.reachable():
			left++
		case m.dialed != "" && m.since.After(began):
			lost = append(lost, m.dialed)
		}
	}
	return lost, left + 1
}

// refusing returns the URLs at which a machine answers that nothing listens.
func refusing(ctx context.Context, urls []string) []string {
	refused := make([]string, len(urls))
	var dialing sync.WaitGroup
	for index, url := range urls {
		dialing.Go(func() {
			socket, err := (&net.Dialer{Timeout: lossGrace}).DialContext(ctx, "tcp", placeOf(url))
			if err == nil {
				_ = socket.Close()
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				refused[index] = url
			}
		})
	}
	dialing.Wait()
	return slices.DeleteFunc(refused, func(url string) bool { return url == "" })
}
