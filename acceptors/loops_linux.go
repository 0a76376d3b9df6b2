//go:build !poll_opt

package acceptors

import (
	"cmp"
	"fmt"
	"net"
	"runtime"
	"slices"
	"sync"
)

// loops is the event loop driver. A nil one has no loops.
type loops struct {
	all     []*loop
	watcher *watcher
	// rejoining lets one parked socket return at a time, since each needs two
	// more descriptors meanwhile.
	rejoining sync.Mutex
}

func startLoops(server *Server) (*loops, error) {
	watcher, err := startWatcher(server.log)
	if err != nil {
		return nil, fmt.Errorf("cannot start the event loops: %w", err)
	}
	group := &loops{watcher: watcher}
	for range runtime.GOMAXPROCS(0) {
		started, err := startLoop(server.log)
		if err != nil {
			group.stop()
			return nil, fmt.Errorf("cannot start the event loops: %w", err)
		}
		group.all = append(group.all, started)
	}
	return group, nil
}

// take serves or refuses a new client, unless it needs the goroutine driver.
func (group *loops) take(port *acceptor, client *net.TCPConn) bool {
	remote, _ := client.RemoteAddr().(*net.TCPAddr)
	local, _ := client.LocalAddr().(*net.TCPAddr)
	// gnet would put the zone of a link-local address into its pool of bytes.
	if remote == nil || local == nil || remote.Zone != "" || local.Zone != "" {
		return false
	}
	home := slices.MinFunc(group.all, func(a, b *loop) int { return cmp.Compare(a.load.Load(), b.load.Load()) })
	socket := &loopSocket{loop: home, descriptor: -1}
	socket.acceptor, socket.socket, socket.remote = port, socket, remote.String()
	socket.deadline = port.server.now() + port.handshakeTimeout
	if !port.server.admit(&socket.connection) {
		_ = client.Close()
		return true
	}
	home.load.Add(1)
	if err := home.enrol(client, socket.joined); err != nil {
		port.server.noteRefusal(err.Error())
		socket.release()
	}
	return true
}

// descriptors counts the drivers' own: a poller has two, and so has a doorbell.
func (group *loops) descriptors() int {
	if group == nil {
		return 0
	}
	return 2 + 4*len(group.all)
}

func (group *loops) probes() map[string]func() {
	if group == nil {
		return nil
	}
	probes := map[string]func(){}
	for index, loop := range group.all {
		probes[fmt.Sprintf("event loop %d", index+1)] = loop.probe
	}
	return probes
}

func (group *loops) stop() {
	if group == nil {
		return
	}
	group.watcher.stop()
	for _, loop := range group.all {
		loop.stop()
	}
}
