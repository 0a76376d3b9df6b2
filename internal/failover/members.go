package failover

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
)

// The states of a member, as report.Member has them.
const (
	Starting    = "starting"
	Standby     = "standby"
	Active      = "active"
	Unreachable = "unreachable"
)

const (
	noteVersion = 1
	beatPeriod  = 250 * time.Millisecond
	// silence is how long a note stays the same before its broker counts as gone.
	// The reader measures it, so that no two clocks are compared.
	silence = 3 * time.Second
)

// note is what a broker of a pair says of itself. It is stored as JSON.
type note struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Role    string `json:"role"`
	State   string `json:"state"`
	URL     string `json:"url,omitempty"`
	NodeID  string `json:"nodeId,omitempty"`
	// Beat rises with each writing.
	Beat uint64 `json:"beat"`
}

func parseNote(content []byte) (parsed note, valid bool) {
	err := json.Unmarshal(content, &parsed)
	return parsed, err == nil && parsed.Version == noteVersion && slices.Contains([]string{Starting, Standby, Active, Unreachable}, parsed.State)
}

func (n note) sameBroker(other note) bool { return n.Name == other.Name && n.Role == other.Role }

type peer struct {
	note
	changed time.Time
	// seenAlive says that the note has changed since it was first read.
	seenAlive bool
}

func (p peer) mayBeAlive() bool { return p.State != Unreachable && time.Since(p.changed) < silence }

func (p peer) alive() bool { return p.seenAlive && p.mayBeAlive() }

// roster is the members as one of them knows them.
type roster struct {
	id string
	// posting keeps an older note from being written over a newer one.
	posting sync.Mutex

	mutex     sync.Mutex
	own       note
	peers     map[string]peer
	onPartner func(urls []string)
}

func (r *roster) prepare(id string, config *settings.Config) {
	r.id, r.own = id, note{Version: noteVersion, Name: config.Name, Role: config.HAPolicy.Role, State: Starting}
}

func (r *roster) change(apply func(own *note)) note {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	apply(&r.own)
	return r.own
}

// current leaves out the notes of processes that have since been started again. It needs the mutex.
func (r *roster) current() (peers []peer) {
	all := slices.Collect(maps.Values(r.peers))
	for _, one := range all {
		succeeds := func(other peer) bool { return other.alive() && other.sameBroker(one.note) }
		if one.alive() || !one.sameBroker(r.own) && !slices.ContainsFunc(all, succeeds) {
			peers = append(peers, one)
		}
	}
	slices.SortFunc(peers, func(a, b peer) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.URL, b.URL)) })
	return peers
}

func (r *roster) any(holds func(peer) bool) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.ContainsFunc(r.current(), holds)
}

func (r *roster) anotherIsActive() bool {
	return r.any(func(one peer) bool { return one.mayBeAlive() && one.State == Active })
}

func (r *roster) primaryStandsBy() bool {
	return r.any(func(one peer) bool { return one.alive() && one.Role == settings.Primary && one.State == Standby })
}

// read takes in the others' notes, and returns the ids of those that are of no more use.
func (r *roster) read(notes map[string][]byte) (obsolete []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	peers, hasPartner := map[string]peer{}, false
	for id, content := range notes {
		// A note may be read while it is being written.
		parsed, valid := parseNote(content)
		one, known := r.peers[id]
		if id == r.id || !valid && !known {
			continue
		}
		if valid && (!known || one.Beat != parsed.Beat) {
			one = peer{note: parsed, changed: time.Now(), seenAlive: known}
		}
		peers[id], hasPartner = one, hasPartner || one.alive()
	}
	// A partner that is down is remembered until another takes its place.
	for id, one := range peers {
		if !one.mayBeAlive() && (hasPartner || one.sameBroker(r.own)) {
			obsolete = append(obsolete, id)
			delete(peers, id)
		}
	}
	r.peers = peers
	r.tellPartner()
	return obsolete
}

func (r *roster) tellPartner() {
	if r.onPartner == nil {
		return
	}
	var urls []string
	for _, one := range r.current() {
		if one.URL != "" && one.URL != r.own.URL && !slices.Contains(urls, one.URL) {
			urls = append(urls, one.URL)
		}
	}
	r.onPartner(urls)
}

func (s *Seat) beat(ctx context.Context) {
	for failing := false; pause(ctx, beatPeriod); {
		err := s.exchangeNotes(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			s.log.Warn("cannot exchange notes with the other broker through the store", "error", err)
		}
		failing = err != nil
	}
}

func (s *Seat) exchangeNotes(ctx context.Context) error {
	if err := s.post(ctx); err != nil {
		return err
	}
	notes, err := s.medium.notes(ctx)
	if err != nil {
		return err
	}
	for _, id := range s.roster.read(notes) {
		err = cmp.Or(err, s.medium.post(ctx, id, nil))
	}
	return err
}

func (s *Seat) post(ctx context.Context) error {
	s.roster.posting.Lock()
	defer s.roster.posting.Unlock()
	content, err := json.Marshal(s.roster.change(func(own *note) { own.Beat++ }))
	if err != nil {
		return err
	}
	return s.medium.post(ctx, s.roster.id, content)
}

// Announce sets the broker's state, and tells the others at once if the store is there.
func (s *Seat) Announce(ctx context.Context, state string) {
	s.roster.change(func(own *note) { own.State = state })
	if s.paired() {
		// The next beat tries again.
		_ = s.post(ctx)
	}
}

// Describe sets where clients reach the broker, and its node id once that is known.
func (s *Seat) Describe(url, nodeID string) {
	s.roster.change(func(own *note) { own.URL, own.NodeID = url, cmp.Or(nodeID, own.NodeID) })
}

// OnPartner has tell called with the others' URLs, now and at each beat. It must not wait. Nil ends that.
func (s *Seat) OnPartner(tell func(urls []string)) {
	s.roster.mutex.Lock()
	defer s.roster.mutex.Unlock()
	s.roster.onPartner = tell
	s.roster.tellPartner()
}

// Members returns this broker, and then the others that share its store.
func (s *Seat) Members() []report.Member {
	r := &s.roster
	r.mutex.Lock()
	defer r.mutex.Unlock()
	members := []report.Member{{Name: r.own.Name, URL: r.own.URL, Self: true, Role: r.own.Role, State: r.own.State}}
	nodeID := r.own.NodeID
	for _, one := range r.current() {
		if !one.mayBeAlive() || one.State == Active && r.own.State == Active {
			one.State = Unreachable
		}
		members = append(members, report.Member{Name: one.Name, URL: one.URL, Role: one.Role, State: one.State})
		nodeID = cmp.Or(nodeID, one.NodeID)
	}
	// The node id is the store's.
	for index := range members {
		members[index].NodeID = nodeID
	}
	return members
}
