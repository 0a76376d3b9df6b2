package links

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/report"
)

// gatherTime lets changes share a call, and spares the copying of a message that is acked at once.
const gatherTime = 10 * time.Millisecond

// mirror is the source's end of one.
type mirror struct {
	links   *Links
	changes *changes
	dialer  *Dialer
	copied  atomic.Int64
	// ready says that the connection has come far enough for the lag to be true.
	ready atomic.Bool

	// serving lets one connection work at a time, and guards targetRun.
	serving   sync.Mutex
	targetRun []byte
}

func (links *Links) startMirrors() error {
	links.Serve(mirrorService, links.acceptMirror)
	for _, given := range links.broker.Config().Mirrors {
		followed, err := links.store.follow(given.AddressFilter)
		if err != nil {
			return err
		}
		started := &mirror{links: links, changes: followed}
		started.dialer = links.Dial(Dial{
			Service: mirrorService, Name: given.Name, Connectors: links.connectors(given.StaticConnectors), User: given.User,
			Password: given.Password, Retry: given.Retry, Connected: started.connected,
		})
		links.broker.AddLinks(started.describe)
	}
	return nil
}

func (mirror *mirror) describe() []report.Link {
	link := mirror.dialer.describe()
	link.Connected, link.Forwarded = link.Connected && mirror.ready.Load(), mirror.copied.Load()
	mirror.changes.describe(&link)
	slices.Sort(link.Queues)
	return []report.Link{link}
}

func (mirror *mirror) connected(peer *Peer) (Handler, error) {
	mirror.links.spawn(func() { peer.Close(mirror.serve(peer)) })
	return Handler{Received: func(name []byte, _ func([]byte, error)) {
		// The target names its copies, of which some may have been deleted here.
		if _, found := mirror.links.broker.FindStoredQueue(string(name)); !found && !mirror.changes.markStray(string(name)) {
			mirror.links.log.Warn("A mirror's target has too many queues that are gone here, and keeps the rest until the next connection", "peer", peer.Name())
		}
	}}, nil
}

func (mirror *mirror) serve(peer *Peer) error {
	mirror.serving.Lock()
	defer mirror.serving.Unlock()
	ctx := mirror.links.stopping
	run, err := peer.Call(ctx, appendNumbers(nil, runCall))
	if err != nil {
		return err
	}
	// A target that has restarted may be another, or have been restored from a backup.
	if !bytes.Equal(run, mirror.targetRun) {
		mirror.targetRun = run
		mirror.changes.doubt(mirror.links.store.Queues())
	}
	mirror.ready.Store(true)
	defer mirror.ready.Store(false)

	var working sync.WaitGroup
	defer working.Wait()
	workers := make(chan struct{}, mirrorWorkers)
	for {
		select {
		case workers <- struct{}{}:
		case <-peer.Done():
			return ErrLost
		}
		if q, taken := mirror.changes.take(); q != nil {
			working.Go(func() {
				mirror.work(ctx, peer, q, taken)
				<-workers
			})
			continue
		}
		<-workers
		select {
		case <-mirror.changes.news:
			time.Sleep(gatherTime)
		case <-peer.Done():
			return ErrLost
		}
	}
}

func (mirror *mirror) work(ctx context.Context, peer *Peer, q *changedQueue, taken work) {
	job := copying{mirror: mirror, peer: peer, queue: q, left: taken.spans, whole: taken.whole}
	err := job.run(ctx)
	switch {
	case err == nil:
		q.pause = 0
	case errors.Is(err, ErrLost) || ctx.Err() != nil:
		mirror.changes.giveBack(q, job.left, "")
		<-peer.Done()
	default:
		if q.pause == 0 {
			mirror.links.log.Warn("A queue cannot be mirrored for now", "queue", q.name, "peer", peer.Name(), "error", err)
		}
		mirror.changes.giveBack(q, job.left, fmt.Sprintf("queue %.200q: %.1000v", q.name, err))
		q.pause = min(max(2*q.pause, firstPause), maxPause)
		time.AfterFunc(q.pause, func() { mirror.changes.finish(q) })
		return
	}
	mirror.changes.finish(q)
}
