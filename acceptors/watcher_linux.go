//go:build !poll_opt

package acceptors

import (
	"errors"
	"log/slog"
	"sync"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
)

// watcher tells sockets what gnet's loops do not: that a full one has room
// again, and that a parked one was reset.
type watcher struct {
	poller  *netpoll.Poller
	polling sync.WaitGroup

	mutex   sync.Mutex
	sockets map[int]*loopSocket
}

func startWatcher(log *slog.Logger) (*watcher, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, err
	}
	w := &watcher{poller: poller, sockets: map[int]*loopSocket{}}
	w.polling.Go(func() {
		if err := poller.Polling(w.notify); !errors.Is(err, gneterrors.ErrEngineShutdown) {
			log.Error("stopped watching for room in sockets", "error", err)
		}
	})
	return w, nil
}

func (w *watcher) notify(descriptor int, _ netpoll.IOEvent, _ netpoll.IOFlags) error {
	w.mutex.Lock()
	socket := w.sockets[descriptor]
	w.mutex.Unlock()
	if socket != nil {
		socket.stir()
	}
	return nil
}

// add watches by edge, so a socket that has room costs nothing further.
func (w *watcher) add(descriptor int, socket *loopSocket) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if err := w.poller.AddWrite(&netpoll.PollAttachment{FD: descriptor}, true); err != nil {
		return err
	}
	w.sockets[descriptor] = socket
	return nil
}

func (w *watcher) remove(descriptor int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	delete(w.sockets, descriptor)
	_ = w.poller.Delete(descriptor)
}

func (w *watcher) stop() {
	_ = w.poller.Trigger(queue.HighPriority, func(any) error { return gneterrors.ErrEngineShutdown }, nil)
	w.polling.Wait()
	_ = w.poller.Close()
}
