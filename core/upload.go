package core

import (
	"fmt"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
)

// Upload takes a large body to the store as it arrives. A goroutine writes for as
// long as there is something to write, so an idle upload has none.
type Upload struct {
	client *Client
	size   int64

	mutex   sync.Mutex
	pending []*[]byte
	// complete says that nothing more comes, and finished that the store has it all.
	complete, durable, aborted bool
	running, finished          bool
	body                       store.Body
	err                        error

	// These belong to the goroutine that is writing.
	writer       store.BodyWriter
	writtenBytes int64
}

// Chunks of one size never grow, so a stream of them makes no garbage.
const uploadChunkBytes = 128 << 10

var uploadChunkPool = sync.Pool{New: func() any { return new(make([]byte, 0, uploadChunkBytes)) }}

// NewUpload starts a large body. It ends by Abort, or by being passed to Send.
func (c *Client) NewUpload() *Upload {
	u := &Upload{client: c, aborted: c.closed}
	if !c.closed {
		c.own(u)
	}
	return u
}

// Write copies the next part of the body. The caller keeps the copies bounded by
// heeding Congested, and learns of an error from its Send.
func (u *Upload) Write(data []byte) {
	u.size += int64(len(data))
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.err != nil || u.aborted {
		return
	}
	u.client.uploadBacklog.Add(int64(len(data)))
	for len(data) > 0 {
		if len(u.pending) == 0 || len(*u.pending[len(u.pending)-1]) == uploadChunkBytes {
			fresh, _ := uploadChunkPool.Get().(*[]byte)
			u.pending = append(u.pending, fresh)
		}
		last := u.pending[len(u.pending)-1]
		taken := min(len(data), uploadChunkBytes-len(*last))
		*last, data = append(*last, data[:taken]...), data[taken:]
	}
	u.start()
}

// Size is the number of bytes written so far.
func (u *Upload) Size() int64 {
	return u.size
}

// Abort removes what was written, unless the upload was passed to Send.
func (u *Upload) Abort() {
	if _, owned := u.client.belongings[u]; owned {
		delete(u.client.belongings, u)
		u.abandon()
	}
}

func (u *Upload) abandon() {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.aborted = true
	u.start()
}

func (u *Upload) finish(durable bool) {
	delete(u.client.belongings, u)
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.complete, u.durable = true, durable
	u.start()
}

// result gives the body with its hold, once the upload has finished.
func (u *Upload) result() (body store.Body, finished bool, err error) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	return u.body, u.finished, u.err
}

func (u *Upload) start() {
	if !u.running {
		u.running = u.client.broker.spawn(u.run)
	}
}

func (u *Upload) run() {
	b := u.client.broker
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for len(u.pending) > 0 {
		chunks, skip := u.pending, u.err != nil || u.aborted
		u.pending = nil
		u.mutex.Unlock()
		err := u.writeAll(chunks, skip)
		u.mutex.Lock()
		if err != nil {
			u.err = err
		}
	}
	if u.complete && !u.finished && u.err == nil && !u.aborted {
		u.mutex.Unlock()
		body, err := u.close()
		u.mutex.Lock()
		u.body, u.err = body, err
	}
	if writer := u.writer; writer != nil && (u.err != nil || u.aborted) {
		u.writer = nil
		u.mutex.Unlock()
		writer.Abort()
		u.mutex.Lock()
	}
	if u.aborted && u.body != nil {
		u.body.Release()
		u.body = nil
	}
	if u.writer == nil {
		b.flow.uploadBytes.Add(-u.writtenBytes)
		u.writtenBytes = 0
	}
	if u.complete && !u.finished {
		u.finished = true
		u.client.retryHeld()
	}
	u.running = false
}

// writeAll frees the chunks' share of the backlog only at the end, so that a paused
// connection resumes for more than one read.
func (u *Upload) writeAll(chunks []*[]byte, skip bool) (err error) {
	bytes := int64(0)
	for _, chunk := range chunks {
		if !skip && err == nil {
			err = u.write(*chunk)
		}
		bytes += int64(len(*chunk))
		*chunk = (*chunk)[:0]
		uploadChunkPool.Put(chunk)
	}
	if u.client.uploadBacklog.Add(-bytes)+bytes >= maxUploadBacklogBytes {
		u.client.mailbox.signal()
	}
	return err
}

func (u *Upload) write(data []byte) (err error) {
	b := u.client.broker
	u.writtenBytes += int64(len(data))
	if total := b.flow.uploadBytes.Add(int64(len(data))); !b.persistent && total > b.maxMemoryBytes {
		return fmt.Errorf("%w: without persistence, large messages must fit in global-max-size", ErrFull)
	}
	if u.writtenBytes > b.maxMessageBytes {
		return fmt.Errorf("%w: the message is over max-message-size, which is %d bytes", ErrTooLarge, b.maxMessageBytes)
	}
	if u.writer == nil {
		if u.writer, err = b.store.CreateBody(); err != nil {
			u.writer = nil
			return b.storeError(err)
		}
	}
	_, err = u.writer.Write(data)
	return b.storeError(err)
}

func (u *Upload) close() (store.Body, error) {
	if u.writer == nil {
		if err := u.write(nil); err != nil {
			return nil, err
		}
	}
	body, err := u.writer.Finish(u.durable)
	if err != nil {
		return nil, u.client.broker.storeError(err)
	}
	u.writer = nil
	return body, nil
}
