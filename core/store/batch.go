package store

// Batch is a set of changes that happen together or not at all, in the order of
// its fields. A change to a queue or an entry that does not exist is ignored.
type Batch struct {
	CreatedQueues []QueueID
	Messages      []Message
	Attempts      []Placement
	Removals      []Position
	Records       []Record
	// DroppedQueues go with all their entries.
	DroppedQueues []QueueID
}

// Message is written once, however many queues it is placed in.
type Message struct {
	// Parts come back joined. They are separate to save the caller a copy.
	Parts [3][]byte
	// Body, if set, comes from the same store, and the caller has a hold on it
	// until the batch is done.
	Body       Body
	Placements []Placement
}

// Bytes is the size of the parts together.
func (message *Message) Bytes() int {
	return len(message.Parts[0]) + len(message.Parts[1]) + len(message.Parts[2])
}

// Position names one entry.
type Position struct {
	Queue QueueID
	Key   Key
}

// Placement is an entry with its number of failed deliveries.
type Placement struct {
	Position
	Attempts uint32
}

// Space keeps the records of one owner apart from all others.
type Space uint8

// The spaces are stored, so their numbers never change.
const (
	QueueSpace        Space = 1
	AddressSpace      Space = 2
	DuplicateSpace    Space = 3
	NodeSpace         Space = 4
	MQTTSessionSpace  Space = 5
	MQTTFlightSpace   Space = 6
	MQTTRetainedSpace Space = 7
	LinkSpace         Space = 8
	MirrorSpace       Space = 9
	ClusterSpace      Space = 10
)

// Record sets a key's value. A nil Value deletes the key.
type Record struct {
	Space Space
	Key   string
	Value []byte
}

// Empty reports whether the batch changes nothing.
func (batch *Batch) Empty() bool {
	return len(batch.CreatedQueues)+len(batch.Messages)+len(batch.Attempts)+
		len(batch.Removals)+len(batch.Records)+len(batch.DroppedQueues) == 0
}

// Measure adds up the batch's messages and records.
func (batch *Batch) Measure() (totalBytes, largestBytes int) {
	for i := range batch.Messages {
		size := batch.Messages[i].Bytes()
		totalBytes, largestBytes = totalBytes+size, max(largestBytes, size)
	}
	for i := range batch.Records {
		size := len(batch.Records[i].Key) + len(batch.Records[i].Value)
		totalBytes, largestBytes = totalBytes+size, max(largestBytes, size)
	}
	return totalBytes, largestBytes
}

// Reset empties the batch and keeps its memory.
func (batch *Batch) Reset() {
	clear(batch.Messages)
	clear(batch.Records)
	batch.CreatedQueues = batch.CreatedQueues[:0]
	batch.Messages = batch.Messages[:0]
	batch.Attempts = batch.Attempts[:0]
	batch.Removals = batch.Removals[:0]
	batch.Records = batch.Records[:0]
	batch.DroppedQueues = batch.DroppedQueues[:0]
}
