package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
)

// A request or an answer that is too long for one call goes in pieces, which wait on the
// dialed node under an id. An answer ends in a byte that says whether it is such an id.
const (
	pieceBytes, maxBodyBytes = 1 << 20, 32 << 20

	// pushSubject adds a piece to a request, and runSubject serves that request.
	pushSubject = "pieces.push"
	runSubject  = "pieces.run"
	// pullSubject takes a piece of an answer, and dropSubject gives up.
	pullSubject = "pieces.pull"
	dropSubject = "pieces.drop"

	wholeAnswer, piecedAnswer = 0, 1
)

var errTooLong = fmt.Errorf("%w: a request or an answer between nodes may have %d bytes", core.ErrTooLarge, maxBodyBytes)

func call(ctx context.Context, peer *links.Peer, request []byte) (answer []byte, err error) {
	if len(request) > maxBodyBytes+pieceBytes {
		return nil, errTooLong
	}
	var id string
	defer func() {
		if err != nil && id != "" {
			_ = peer.Notify(frame(dropSubject, []byte(id)))
		}
	}()
	if len(request) > pieceBytes {
		id = uuid.NewString()
		for piece := range slices.Chunk(request, pieceBytes) {
			if _, err := peer.Call(ctx, frame(pushSubject, frame(id, piece))); err != nil {
				return nil, err
			}
		}
		request = frame(runSubject, []byte(id))
	}
	if answer, err = peer.Call(ctx, request); err != nil || len(answer) == 0 {
		return nil, err
	}
	answer, kind := answer[:len(answer)-1], answer[len(answer)-1]
	if kind == wholeAnswer {
		return answer, nil
	}
	for id, answer = string(answer), nil; len(answer) <= maxBodyBytes; {
		piece, err := peer.Call(ctx, frame(pullSubject, []byte(id)))
		if err != nil || len(piece) == 0 {
			return answer, err
		}
		answer = append(answer, piece...)
	}
	return nil, errTooLong
}

// pieces are those of one connection.
type pieces struct {
	mutex sync.Mutex
	byID  map[string][]byte
}

// change replaces what is kept under an id. An empty result is not kept.
func (all *pieces) change(id string, to func([]byte) []byte) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.byID == nil {
		all.byID = map[string][]byte{}
	}
	if all.byID[id] = to(all.byID[id]); len(all.byID[id]) == 0 {
		delete(all.byID, id)
	}
}

// serve is the other end of call.
func (all *pieces) serve(subject string, body []byte, handle func(subject string, body []byte) ([]byte, error)) (answer []byte, err error) {
	switch subject {
	case pushSubject:
		id, piece := unframe(body)
		all.change(id, func(request []byte) []byte {
			if len(request) > maxBodyBytes {
				err = errTooLong
				return nil
			}
			return append(request, piece...)
		})
		return nil, err
	case pullSubject, dropSubject:
		all.change(string(body), func(rest []byte) []byte {
			if subject == dropSubject {
				return nil
			}
			answer = rest[:min(len(rest), pieceBytes)]
			return rest[len(answer):]
		})
		return answer, nil
	case runSubject:
		all.change(string(body), func(request []byte) []byte {
			subject, body = unframe(request)
			return nil
		})
	}
	switch answer, err = handle(subject, body); {
	case err != nil:
		return nil, err
	case len(answer) > maxBodyBytes:
		return nil, errTooLong
	case len(answer) <= pieceBytes:
		return append(slices.Clip(answer), wholeAnswer), nil
	}
	id := uuid.NewString()
	all.change(id, func([]byte) []byte { return answer })
	return append([]byte(id), piecedAnswer), nil
}
