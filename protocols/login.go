package protocols

import (
	"slices"
	"strings"
	"sync"
)

const (
	// MaxLoginBytes bounds a frame before the login. It fits a token of 16 KiB.
	MaxLoginBytes = 32 << 10
	// MaxPipelinedBytes bounds the input that waits for a login's verdict. Reading
	// pauses meanwhile, so this is only what came along with the credentials.
	MaxPipelinedBytes = 256 << 10
)

// ReadBearer reads the response of SASL XOAUTH2 or OAUTHBEARER: pairs of key=value,
// each ended by the byte 1. The token is empty if there is none.
func ReadBearer(response string) (user, token string) {
	for pair := range strings.SplitSeq(response, "\x01") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "user":
			user = value
		case "auth":
			if scheme, rest, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
				token = strings.TrimSpace(rest)
			}
		}
	}
	return user, token
}

// ClientIDs knows which users are connected under each client id, in a protocol
// that lets several connections have the same. It is safe for concurrent use.
type ClientIDs struct {
	mutex   sync.Mutex
	holders map[string][]holder
}

type holder struct {
	user        string
	connections int
}

// Enter counts a connection, unless mayTakeOver refuses it one of the id's users.
// The empty id is nobody's.
func (ids *ClientIDs) Enter(clientID, user string, mayTakeOver func(owner string) error) error {
	if clientID == "" {
		return nil
	}
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	holders := ids.holders[clientID]
	for _, present := range holders {
		if err := mayTakeOver(present.user); err != nil {
			return err
		}
	}
	if index := slices.IndexFunc(holders, func(present holder) bool { return present.user == user }); index >= 0 {
		holders[index].connections++
		return nil
	}
	if ids.holders == nil {
		ids.holders = map[string][]holder{}
	}
	ids.holders[clientID] = append(holders, holder{user, 1})
	return nil
}

// Leave undoes an Enter that succeeded.
func (ids *ClientIDs) Leave(clientID, user string) {
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	holders := ids.holders[clientID]
	index := slices.IndexFunc(holders, func(present holder) bool { return present.user == user })
	if index < 0 {
		return
	}
	if holders[index].connections--; holders[index].connections > 0 {
		return
	}
	if ids.holders[clientID] = slices.Delete(holders, index, index+1); len(holders) == 1 {
		delete(ids.holders, clientID)
	}
}
