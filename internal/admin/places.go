package admin

import "sync"

// greed is how many times the free places one user may hold. So a user alone gets three
// quarters of them, the next three quarters of the rest, and a newcomer any that is free.
const greed = 3

// places bounds something that users share, so that none can keep the others out.
type places struct {
	size int

	mutex  sync.Mutex
	taken  int
	byUser map[string]int
}

// holder is who takes a place. One that is alone has nobody to leave room for.
type holder struct {
	user  string
	alone bool
}

func (c *call) holder() holder {
	if c.identity == nil {
		return holder{alone: true}
	}
	return holder{c.identity.User, !c.server.authenticator.Required()}
}

func (all *places) take(by holder) bool {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if free := all.size - all.taken; free == 0 || !by.alone && all.byUser[by.user] >= greed*free {
		return false
	}
	if all.byUser == nil {
		all.byUser = map[string]int{}
	}
	all.taken++
	all.byUser[by.user]++
	return true
}

func (all *places) leave(user string) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.taken--
	if all.byUser[user]--; all.byUser[user] == 0 {
		delete(all.byUser, user)
	}
}
