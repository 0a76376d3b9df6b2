package links

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// upload is a large message that a mirror's source sends ahead of its update.
type upload struct {
	envelope *envelope.Envelope
	// writer is nil once the body is whole.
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

// receiveBody takes a part of a large body. The first comes with the rest of the message.
func (target *target) receiveBody(name string, in *fields) (err error) {
	all := target.takeUploads(name)
	defer func() {
		if err != nil {
			all.release()
			return
		}
		target.mutex.Lock()
		defer target.mutex.Unlock()
		target.uploads[name] = all
	}()
	key, leftBytes, head := in.key(), in.number(), in.bytes()
	dueBytes := leftBytes + uint64(len(in.rest))
	if in.failed || dueBytes < leftBytes || len(all) > updateMessages {
		return errMalformed
	}
	if len(head) > 0 {
		started, err := target.startUpload(head, dueBytes)
		if err != nil {
			return diskError(err)
		}
		if all[key].release(); all == nil {
			all = uploads{}
		}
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
	started = &upload{leftBytes: bodyBytes}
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
