package mqtt

import (
	"cmp"
	"iter"
	"math"
	"strings"
)

// nodesPerStep bounds how long a walk holds the tree's lock.
const nodesPerStep = 4096

// retainedWalk visits the retained messages that match a filter, at its
// subscriber's pace. It skips those set after it began: the subscriber gets them
// live, and would otherwise see older values after them.
type retainedWalk struct {
	tree *retainedTree
	// levels is the filter without a last #, for which open is set.
	levels []string
	open   bool

	serial    uint64
	startedAt int64
	// fresh says that the subscription began with the walk, so its queue has nothing older.
	fresh bool
	// held says that the walk must not start yet.
	held bool
	// everything includes the topics that start with $, the expired and the cleared.
	everything bool

	// node was visited last, and is nil at the end.
	node  *retainedNode
	depth int
}

// walk returns nil when nothing is retained, and no other node can add to that.
func (tree *retainedTree) walk(filter string) *retainedWalk {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	if tree.root.children == 0 && !tree.replicated() {
		return nil
	}
	walk := &retainedWalk{tree: tree, levels: strings.Split(filter, "/"), serial: tree.serial, startedAt: nowMilliseconds(), node: &tree.root}
	if walk.open = strings.HasSuffix(filter, "#"); walk.open {
		walk.levels = walk.levels[:len(walk.levels)-1]
	}
	tree.root.walks++
	return walk
}

// matching yields the messages that match a filter, or all for an empty one.
func (tree *retainedTree) matching(filter string) iter.Seq[*keptMessage] {
	return func(yield func(*keptMessage) bool) {
		walk := tree.walk(cmp.Or(filter, "#"))
		if walk == nil {
			return
		}
		defer walk.close()
		walk.serial, walk.everything = math.MaxUint64, filter == ""
		for kept, done := walk.next(); !done && (kept == nil || yield(kept)); {
			kept, done = walk.next()
		}
	}
}

// next may return no message before it is done, and is then to be called again.
func (walk *retainedWalk) next() (kept *keptMessage, done bool) {
	walk.tree.mutex.Lock()
	defer walk.tree.mutex.Unlock()
	from := walk.node
	defer walk.leave(from)
	for range nodesPerStep {
		if walk.advance(); walk.node == nil {
			return nil, true
		}
		node := walk.node
		if node.message == nil || walk.depth < len(walk.levels) || node.serial > walk.serial || walk.hidden() {
			continue
		}
		if walk.everything || node.message.expiresAt == 0 || node.message.holdsValue(nowMilliseconds()) {
			kept = node.message
			break
		}
	}
	walk.node.walks++
	return kept, false
}

func (walk *retainedWalk) leave(node *retainedNode) {
	node.walks--
	walk.tree.prune(node)
}

func (walk *retainedWalk) close() {
	walk.tree.mutex.Lock()
	defer walk.tree.mutex.Unlock()
	if walk.node != nil {
		walk.leave(walk.node)
		walk.node = nil
	}
}

// anyAt reports whether the filter takes any level at an index.
func (walk *retainedWalk) anyAt(index int) bool {
	if index >= len(walk.levels) {
		return walk.open
	}
	return walk.levels[index] == "+"
}

// hidden reports whether the walk is at a first level that wildcards do not match.
func (walk *retainedWalk) hidden() bool {
	return !walk.everything && walk.depth == 1 && walk.anyAt(0) && strings.HasPrefix(walk.node.level, "$")
}

// advance moves to the next node whose levels agree with the filter's.
func (walk *retainedWalk) advance() {
	var child *retainedNode
	switch {
	case walk.hidden():
	case walk.anyAt(walk.depth):
		child = walk.node.below.First()
	case walk.depth < len(walk.levels):
		child = walk.node.child(walk.levels[walk.depth])
	}
	if child != nil {
		walk.node = child
		walk.depth++
		return
	}
	for ; walk.depth > 0; walk.node, walk.depth = walk.node.parent, walk.depth-1 {
		if next := walk.node.sibling.Next(); next != nil && walk.anyAt(walk.depth-1) {
			walk.node = next
			return
		}
	}
	walk.node = nil
}
