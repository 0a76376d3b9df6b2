package core

import (
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/report"
)

// peers is what the links to other brokers have told the core.
type peers struct {
	sync.Mutex
	backupURLs, memberURLs []string
	links                  []func() []report.Link
}

// FailoverURLs are the other brokers that a client may turn to.
func (b *Broker) FailoverURLs() []string {
	b.peers.Lock()
	defer b.peers.Unlock()
	if given := b.config.HAPolicy.FailoverURLs; len(given) > 0 {
		return slices.Concat(given, b.peers.memberURLs)
	}
	return slices.Concat(b.peers.backupURLs, b.peers.memberURLs)
}

// SetFailoverURLs replaces the addresses of the cluster's other members.
func (b *Broker) SetFailoverURLs(urls []string) {
	b.peers.Lock()
	defer b.peers.Unlock()
	b.peers.memberURLs = urls
}

// SetBackupURLs replaces the addresses of the broker that shares this one's store.
func (b *Broker) SetBackupURLs(urls []string) {
	b.peers.Lock()
	defer b.peers.Unlock()
	b.peers.backupURLs = urls
}

// AddLinks has some links to other brokers show in what an operator sees.
func (b *Broker) AddLinks(describe func() []report.Link) {
	b.peers.Lock()
	defer b.peers.Unlock()
	b.peers.links = append(b.peers.links, describe)
}

func (b *Broker) links() []report.Link {
	b.peers.Lock()
	sources := b.peers.links
	b.peers.Unlock()
	all := []report.Link{}
	for _, describe := range sources {
		all = append(all, describe()...)
	}
	return all
}
