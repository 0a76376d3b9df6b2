package core_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/journal"
	"github.com/trivium-mq/trivium/core/store/memory"
)

// world is a broker on a simulated disk and clock, with clients that all run on
// the test's goroutine.
type world struct {
	t       *testing.T
	config  settings.Config
	disk    *faulty.FileSystem
	options core.Options
	broker  *core.Broker
	peers   []*peer
	log     logBuffer
}

type logBuffer struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (l *logBuffer) Write(data []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.Write(data)
}

func (l *logBuffer) String() string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.String()
}

func inWorld(t *testing.T, config settings.Config, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, config: config, disk: faulty.New()}
		w.config.Logger = slog.New(slog.NewTextHandler(&w.log, nil))
		w.start()
		defer w.stop()
		test(w)
	})
}

func forAll(block settings.AddressSetting) settings.Config {
	block.Match = "#"
	return settings.Config{AddressSettings: []settings.AddressSetting{block}}
}

func (w *world) start() {
	w.t.Helper()
	w.options = core.Options{Config: settings.WithDefaults(w.config)}
	if *w.options.Config.PersistenceEnabled {
		open := func(directory string, volatile bool) *journal.Store {
			opened, err := journal.Open(journal.Options{
				Directory: directory, Volatile: volatile, FileSystem: w.disk, Logger: w.config.Logger,
				MinFreeBytes: int64(w.options.Config.MinDiskFree),
			})
			w.check(err)
			return opened
		}
		w.options.Store, w.options.Spill = open("journal", false), open("paging", true)
	} else {
		w.options.Store = memory.New()
	}
	var err error
	w.broker, err = core.Open(w.options)
	w.check(err)
}

func (w *world) stop() {
	for _, p := range w.peers {
		p.Close(false)
	}
	w.peers = nil
	w.broker.Close()
	// After a power loss the old disk fails every call.
	_ = w.options.Store.Close()
	if w.options.Spill != nil {
		_ = w.options.Spill.Close()
	}
}

func (w *world) restart() {
	w.stop()
	w.start()
}

func (w *world) losePower(seed uint64) {
	survivor := w.disk.PowerLoss(seed)
	w.stop()
	w.disk = survivor
	w.start()
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) expectError(err, wanted error) {
	w.t.Helper()
	if !errors.Is(err, wanted) {
		w.t.Fatalf("got error %v, want %v", err, wanted)
	}
}

func expect[Value comparable](w *world, what string, got, wanted Value) {
	w.t.Helper()
	if got != wanted {
		w.t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func (w *world) expectLog(text string) {
	w.t.Helper()
	if !strings.Contains(w.log.String(), text) {
		w.t.Fatalf("the log lacks %q:\n%s", text, w.log.String())
	}
}

// settle runs everything until nothing more happens without time passing.
func (w *world) settle() {
	for busy := true; busy; {
		for _, p := range w.peers {
			p.run()
		}
		synctest.Wait()
		busy = slices.ContainsFunc(w.peers, func(p *peer) bool { return p.woken.Load() })
	}
}

// pass lets simulated time go by, in steps short enough for the clients to keep up.
func (w *world) pass(duration time.Duration) {
	step := max(duration/200, time.Millisecond)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		w.settle()
		time.Sleep(min(step, time.Until(end)))
		synctest.Wait()
	}
	w.settle()
}

func (w *world) until(what string, condition func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if w.settle(); condition() {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("never happened: %s\n%+v\n%s", what, w.broker.Queues(), w.log.String())
		}
	}
}

func (w *world) queue(name string) report.Queue {
	for _, status := range w.broker.Queues() {
		if status.Name == name {
			return status
		}
	}
	return report.Queue{}
}

type peer struct {
	*core.Client
	w       *world
	woken   atomic.Bool
	readers []*reader
	killed  error
}

func (w *world) connect() *peer {
	p := &peer{w: w}
	p.Client = w.broker.Connect(core.ClientOptions{
		Protocol: "test", RemoteAddress: fmt.Sprint("peer-", len(w.peers)),
		Wake: func() { p.woken.Store(true) }, Kill: func(reason error) { p.killed = reason },
	})
	w.peers = append(w.peers, p)
	return p
}

func (p *peer) run() {
	p.woken.Store(false)
	p.Run()
	for _, r := range p.readers {
		r.read()
	}
	p.Run()
}

func queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}
func topic(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Topic}
}
func bare(name string) message.Destination { return message.Destination{Name: name} }

// writer is a producer that records its results.
type writer struct {
	*core.Producer
	peer      *peer
	sent      uint64
	results   []error
	unblocked int
}

func (p *peer) writer(to message.Destination) *writer {
	p.w.t.Helper()
	created := &writer{peer: p}
	var err error
	created.Producer, err = p.NewProducer(to, created)
	p.w.check(err)
	return created
}

func (r *writer) Confirmed(tag uint64, err error) {
	expect(r.peer.w, "the tag of a confirmation", tag, uint64(len(r.results)))
	r.results = append(r.results, err)
}

func (r *writer) Unblocked() { r.unblocked++ }

func (r *writer) stage(send core.Send, model message.Message) {
	send.Envelope, send.Tag = envelope.FromModel(&model), r.sent
	r.sent++
	r.Send(send)
}

// put sends messages and waits until all are confirmed.
func (r *writer) put(models ...message.Message) {
	w := r.peer.w
	w.t.Helper()
	first := len(r.results)
	for index, model := range models {
		if r.stage(core.Send{}, model); index%100 == 99 {
			w.settle()
		}
	}
	w.until("confirmations", func() bool { return len(r.results) == int(r.sent) })
	w.check(errors.Join(r.results[first:]...))
}

func (w *world) put(to message.Destination, models ...message.Message) {
	w.t.Helper()
	p := w.connect()
	p.writer(to).put(models...)
	p.Close(false)
	w.peers = w.peers[:len(w.peers)-1]
}

// texts makes a durable message of each word. "a1@A" is in group A.
func texts(words string) (models []message.Message) {
	for word := range strings.FieldsSeq(words) {
		body, group, _ := strings.Cut(word, "@")
		models = append(models, message.Message{Body: []byte(body), Group: group, Durable: true})
	}
	return models
}

func padded(number, length int) []byte {
	digits := strconv.Itoa(number)
	return []byte(digits + strings.Repeat(" ", max(length-len(digits), 0)))
}

// numbered makes count messages whose bodies start with their number.
func numbered(count, bodyBytes int, change func(index int, model *message.Message)) []message.Message {
	models := make([]message.Message, count)
	for index := range models {
		models[index] = message.Message{Body: padded(index, bodyBytes), Durable: true}
		if change != nil {
			change(index, &models[index])
		}
	}
	return models
}

func numbers(from, to, step int) string {
	var words []string
	for number := from; number < to; number += step {
		words = append(words, fmt.Sprint(number))
	}
	return strings.Join(words, " ")
}

// reader is a consumer that takes all it is given, unless it is stalled.
type reader struct {
	*core.Consumer
	peer       *peer
	ready      bool
	stalled    bool
	drained    bool
	ended      error
	got        []core.Delivery
	onDelivery func(core.Delivery)
}

func (p *peer) tryReader(source core.Source) (*reader, error) {
	created := &reader{peer: p}
	var err error
	if created.Consumer, err = p.NewConsumer(source, created); err == nil {
		p.readers = append(p.readers, created)
	}
	return created, err
}

func (p *peer) reader(source core.Source) *reader {
	p.w.t.Helper()
	created, err := p.tryReader(source)
	p.w.check(err)
	return created
}

// reader starts a consumer that fair dispatch leaves alone.
func (w *world) reader(source core.Source) *reader {
	w.t.Helper()
	source.Presettled = true
	return w.connect().reader(source)
}

func (r *reader) Ready()          { r.ready = true }
func (r *reader) Ended(err error) { r.ended = err }

func (r *reader) acking() *reader {
	r.onDelivery = func(delivery core.Delivery) { r.Settle(delivery.Ticket, core.Accept) }
	return r
}

func (r *reader) read() {
	for r.ready && !r.stalled {
		delivery, found := r.Next()
		if !found {
			r.ready, r.drained = false, r.drained || r.Drained()
			return
		}
		r.got = append(r.got, delivery)
		if r.onDelivery != nil {
			r.onDelivery(delivery)
		}
	}
}

func text(delivery core.Delivery) string {
	word, _, _ := bytes.Cut(delivery.Envelope.Body, []byte(" "))
	return string(word)
}

// take returns the deliveries since the last call, which must have these bodies.
func (r *reader) take(wanted string) []core.Delivery {
	w := r.peer.w
	w.t.Helper()
	w.settle()
	taken := r.got
	r.got = nil
	var words []string
	for _, delivery := range taken {
		words = append(words, text(delivery))
	}
	if got := strings.Join(words, " "); got != wanted {
		w.t.Fatalf("delivered %d: %.300q, want %.300q", len(taken), got, wanted)
	}
	return taken
}

func (r *reader) answer(outcome core.Outcome, deliveries ...core.Delivery) {
	for _, delivery := range deliveries {
		r.Settle(delivery.Ticket, outcome)
	}
	r.peer.w.settle()
}

func property(delivery core.Delivery, name string) any {
	value, _ := delivery.Envelope.Fields().Properties.Get(name)
	return value
}

// watchedStore counts the entries that are read, and can treat messages as a full or slow disk, or an absent database, does.
type watchedStore struct {
	store.Store
	scanned atomic.Int64
	refuses atomic.Bool
	delay   time.Duration
	// back, unless nil, is closed when the store is no longer away.
	back chan struct{}
	// noticed is set by the first read that has waited for that a while.
	noticed, full atomic.Bool
}

func (s *watchedStore) Full() bool { return s.full.Load() || s.Store.Full() }

func (s *watchedStore) Away() bool {
	select {
	case <-s.back:
		return false
	default:
		return s.noticed.Load()
	}
}

func (s *watchedStore) Scan(id store.QueueID, from, to store.Key, limit store.Limit) ([]store.Entry, bool, error) {
	if s.back != nil {
		time.AfterFunc(time.Second, func() { s.noticed.Store(true) })
		<-s.back
	}
	entries, more, err := s.Store.Scan(id, from, to, limit)
	s.scanned.Add(int64(len(entries)))
	return entries, more, err
}

func (s *watchedStore) Apply(batch *store.Batch, done func(error)) {
	switch {
	case len(batch.Messages) > 0 && s.refuses.Load():
		s.Store.Apply(new(store.Batch), func(error) { done(store.ErrFull) })
	case len(batch.Messages) > 0 && s.delay > 0:
		s.Store.Apply(batch, func(err error) { time.AfterFunc(s.delay, func() { done(err) }) })
	default:
		s.Store.Apply(batch, done)
	}
}

// watchStores opens the broker anew, before any client has connected.
func (w *world) watchStores() (durable, spill *watchedStore) { return w.watchStoresAway(nil) }

func (w *world) watchStoresAway(back chan struct{}) (durable, spill *watchedStore) {
	w.broker.Close()
	durable, spill = &watchedStore{Store: w.options.Store, back: back}, &watchedStore{Store: w.options.Spill}
	w.options.Store, w.options.Spill = durable, spill
	var err error
	w.broker, err = core.Open(w.options)
	w.check(err)
	return durable, spill
}
