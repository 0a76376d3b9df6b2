package links

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// maxUploadQueues is twice what a source copies at once, as one that fails to read leaves its uploads until it tries again.
	maxUploadQueues = 2 * mirrorWorkers
	// maxUploadHeadBytes bounds what a queue's uploads keep in memory. An update ends at the message that passes updateBytes.
	maxUploadHeadBytes = updateBytes + MaxBodyBytes
)

// upload is a large message that a mirror's source sends ahead of its update.
type upload struct {
	envelope  *envelope.Envelope
	headBytes int
	// writer is nil once the body is whole or malformed.
	writer store.BodyWriter
	check  func(chunk []byte, last bool) error
	// leftBytes have yet to come.
	leftBytes uint64
	// malformed has the rest discarded.
	malformed error
}

// uploads are those of one queue, by their keys at the source.
type uploads map[store.Key]*upload

func (all uploads) has(mark core.Mark) bool {
	one := all[mark.Key]
	return one != nil && (one.malformed != nil || one.writer == nil && one.envelope.ID == mark.ID)
}

// admits says whether another may start. A source sends a queue's bodies one after the other.
func (all uploads) admits(headBytes int) bool {
	for _, one := range all {
		if headBytes += one.headBytes; one.writer != nil {
			return false
		}
	}
	return len(all) < updateMessages && headBytes <= maxUploadHeadBytes
}

func (all uploads) release() {
	for _, one := range all {
		one.release()
	}
}

func (one *upload) release() {
	switch {
	case one == nil:
	case one.writer != nil:
		one.writer.Abort()
	case one.malformed == nil:
		one.envelope.Large.Release()
	}
}

func (target *target) takeUploads(name string) uploads {
	target.mutex.Lock()
	defer target.mutex.Unlock()
	taken := target.uploads[name]
	delete(target.uploads, name)
	return taken
}

// keepUploads returns those of a queue, which keep their place in the count until they are taken.
func (target *target) keepUploads(name string) (uploads, error) {
	target.mutex.Lock()
	defer target.mutex.Unlock()
	if target.uploads[name] == nil {
		if len(target.uploads) >= maxUploadQueues {
			return nil, fmt.Errorf("%w: a mirror may send the large messages of %d queues at once", core.ErrLimit, maxUploadQueues)
		}
		target.uploads[name] = uploads{}
	}
	return target.uploads[name], nil
}

// receiveBody takes a part of a large body. The first comes with the rest of the message.
func (target *target) receiveBody(name string, in *fields) error {
	all, err := target.keepUploads(name)
	if err == nil {
		err = target.addPart(all, in)
	}
	if err != nil {
		target.takeUploads(name).release()
	}
	return err
}

func (target *target) addPart(all uploads, in *fields) error {
	key, leftBytes, head := in.key(), in.number(), in.bytes()
	dueBytes := leftBytes + uint64(len(in.rest))
	if in.failed || dueBytes < leftBytes {
		return errMalformed
	}
	if len(head) > 0 {
		if !all.admits(len(head)) {
			return fmt.Errorf("%w: a queue's large messages must come one at a time, and no more than fit one update", core.ErrLimit)
		}
		started, err := target.startUpload(head, dueBytes)
		if err != nil {
			return diskError(err)
		}
		all[key].release()
		all[key] = started
	}
	switch one := all[key]; {
	case one != nil && one.malformed != nil:
		return nil
	case one == nil || one.writer == nil || one.leftBytes != dueBytes:
		return errMalformed
	default:
		return diskError(one.write(in.rest))
	}
}

func (target *target) startUpload(head []byte, bodyBytes uint64) (started *upload, err error) {
	if err := target.checkSize(bodyBytes); err != nil {
		return nil, err
	}
	started = &upload{headBytes: len(head), leftBytes: bodyBytes}
	if started.envelope, started.malformed = load(&envelope.Loader{Codecs: target.links.codecs}, head, false); started.malformed == nil {
		started.check = bodyCheck(started.envelope)
		started.writer, err = target.links.store.CreateBody()
	}
	return started, err
}

func (one *upload) write(chunk []byte) error {
	one.leftBytes -= uint64(len(chunk))
	last := one.leftBytes == 0
	if one.malformed = one.check(chunk, last); one.malformed != nil {
		one.writer.Abort()
		one.writer = nil
		return nil // The update skips this message, and goes on with the others.
	}
	if _, err := one.writer.Write(chunk); err != nil || !last {
		return err
	}
	body, err := one.writer.Finish(true)
	if err == nil {
		one.envelope.Large, one.writer = body, nil
	}
	return err
}

func diskError(err error) error {
	if errors.Is(err, store.ErrFull) {
		return fmt.Errorf("%w: the mirror's disk is full", core.ErrFull)
	}
	return err
}
