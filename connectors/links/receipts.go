package links

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"sync"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/store"
)

// A forwarder numbers its messages, and the receiver keeps a receipt for each, in
// the same atomic batch as the message. The receipts of a forwarder are a ring in
// store.LinkSpace:
//
//	key:    hash of the user (8)  hash of the node and the forwarder (16)  sequence modulo the ring, in base 36
//	value:  version  sequence  rank and sequence of the message's key at the source  its id there     varints
//
// A single high-water mark would not do. A queue is not handed out in one order:
// priorities, filters and groups change it from one connection to the next.
const (
	receiptVersion = 1
	ringReceipts   = 8192
	userKeyBytes   = 8
	ledgerKeyBytes = userKeyBytes + 16
	// maxLedgers bounds the forwarders of one user, unless that is a node of the cluster or a manager.
	maxLedgers = 256
)

type receipt struct {
	sequence uint64
	mark     core.Mark
	// stored says that the store may have a record for this place in the ring, if only an older one.
	stored bool
	// held is false for an empty place.
	held bool
}

// pageReceipts lets a quiet forwarder keep only a small part of its ring.
const pageReceipts = 64

// ledger is the receipts of one forwarder. It belongs to the inlet that has it.
type ledger struct {
	key   string
	pages [ringReceipts / pageReceipts]*[pageReceipts]receipt
	count int
	// spare is memory for the records of the next receipts.
	spare []receiptRecord
	// The lock of the receipts guards these.
	owner, successor *Inlet
}

// receipts holds the ledgers that are in use or not empty.
type receipts struct {
	mutex   sync.Mutex
	ledgers map[string]*ledger
	perUser map[string]int
}

func ledgerKey(user, nodeID, name string) string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.RawURLEncoding.EncodeToString(sum[:])
	}
	return hash(user)[:userKeyBytes] + hash(strconv.Quote(nodeID) + name)[:ledgerKeyBytes-userKeyBytes]
}

func (all *receipts) load(broker *core.Broker) error {
	all.ledgers, all.perUser = map[string]*ledger{}, map[string]int{}
	return broker.Records(store.LinkSpace, func(key string, value []byte) error {
		in := fields{rest: value}
		version, found := in.number(), receipt{sequence: in.number(), mark: in.mark(), stored: true}
		if version != receiptVersion || in.failed || len(key) <= ledgerKeyBytes {
			return fmt.Errorf("a link's stored receipt is not in format version %d", receiptVersion)
		}
		all.ledger(key[:ledgerKeyBytes]).add(found)
		return nil
	})
}

func (all *receipts) ledger(key string) *ledger {
	if all.ledgers[key] == nil {
		all.ledgers[key] = &ledger{key: key}
		all.perUser[key[:userKeyBytes]]++
	}
	return all.ledgers[key]
}

var errSuperseded = fmt.Errorf("%w: a newer connection has taken this forwarder's place", core.ErrInUse)

// take has an inlet started once the one before it has ended, and knows all that it has received.
func (all *receipts) take(key string, inlet *Inlet, trusted bool) error {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if !trusted && all.ledgers[key] == nil && all.perUser[key[:userKeyBytes]] >= maxLedgers {
		return fmt.Errorf("%w: one user may have %d bridges into a broker", core.ErrLimit, maxLedgers)
	}
	taken := all.ledger(key)
	inlet.ledger = taken
	if taken.owner == nil {
		taken.owner = inlet
		inlet.peer.client.Post(inlet.start)
		return nil
	}
	for _, earlier := range [...]*Inlet{taken.owner, taken.successor} {
		if earlier != nil {
			earlier.peer.client.Post(func() { earlier.halt(errSuperseded) })
		}
	}
	taken.successor = inlet
	return nil
}

func (all *receipts) leave(inlet *Inlet) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	switch left := inlet.ledger; {
	case left.successor == inlet:
		left.successor = nil
	case left.owner != inlet:
	case left.successor != nil:
		left.owner, left.successor = left.successor, nil
		left.owner.peer.client.Post(left.owner.start)
	case left.count > 0:
		left.owner = nil
	default:
		left.owner = nil
		delete(all.ledgers, left.key)
		user := left.key[:userKeyBytes]
		if all.perUser[user]--; all.perUser[user] == 0 {
			delete(all.perUser, user)
		}
	}
}

func (kept *ledger) recordKey(sequence uint64) string {
	var room [ledgerKeyBytes + 4]byte
	return string(strconv.AppendUint(append(room[:0], kept.key...), sequence%ringReceipts, 36))
}

type receiptRecord struct {
	records [1]store.Record
	value   [32]byte
}

func (kept *ledger) records(one receipt) []store.Record {
	if len(kept.spare) == 0 {
		kept.spare = make([]receiptRecord, 16)
	}
	made := &kept.spare[0]
	kept.spare = kept.spare[1:]
	value := appendMark(appendNumbers(made.value[:0], receiptVersion, one.sequence), one.mark)
	made.records[0] = store.Record{Space: store.LinkSpace, Key: kept.recordKey(one.sequence), Value: value}
	return made.records[:]
}

func (kept *ledger) add(one receipt) {
	page := &kept.pages[one.sequence%ringReceipts/pageReceipts]
	if *page == nil {
		*page = new([pageReceipts]receipt)
	}
	place := &(*page)[one.sequence%pageReceipts]
	if !place.held {
		kept.count++
	}
	one.stored, one.held = one.stored || place.stored, true
	*place = one
}

func (kept *ledger) all(yield func(*receipt) bool) {
	for _, page := range kept.pages {
		for index := 0; page != nil && index < pageReceipts; index++ {
			if page[index].held && !yield(&page[index]) {
				return
			}
		}
	}
}

// release forgets the receipts below a sequence, and returns the records that say so.
func (kept *ledger) release(below uint64) (deletions []store.Record) {
	for one := range kept.all {
		if one.sequence >= below {
			continue
		}
		if one.stored {
			deletions = append(deletions, store.Record{Space: store.LinkSpace, Key: kept.recordKey(one.sequence)})
		}
		*one = receipt{}
		kept.count--
	}
	if kept.count == 0 {
		clear(kept.pages[:])
	}
	return deletions
}
