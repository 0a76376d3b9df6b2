package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/store"
)

// maxBookmarks is for how many selectors a queue remembers where they stopped.
const maxBookmarks = 8

// bookmark keeps a consumer's cursors for the next one with the same selector, so
// that a client which opens a consumer for each message does not search the backlog
// each time. Like a consumer's, they move back when a message returns.
type bookmark struct {
	text     string
	selector *selector.Selector
	cursors  [store.Priorities]uint64
}

// leaveBookmark comes before the consumer gives back its messages and groups.
func (q *queue) leaveBookmark(leaving *Consumer) {
	// A newcomer may take what this consumer refused.
	if leaving.browsing || leaving.refused != nil || !q.traits.shared || q.waiting == 0 {
		return
	}
	left := bookmark{text: leaving.selectorText, selector: leaving.selector}
	for current := range q.lanesByUrgency() {
		left.cursors[current.priority] = leaving.earliest(current)
	}
	q.bookmarks = slices.DeleteFunc(q.bookmarks, func(mark bookmark) bool { return mark.text == left.text })
	if len(q.bookmarks) == maxBookmarks {
		q.bookmarks = slices.Delete(q.bookmarks, 0, 1)
	}
	q.bookmarks = append(q.bookmarks, left)
}

func (q *queue) resumeAtBookmark(newcomer *Consumer) {
	for _, mark := range q.bookmarks {
		if mark.text == newcomer.selectorText && !newcomer.browsing {
			newcomer.cursors = mark.cursors
		}
	}
}
