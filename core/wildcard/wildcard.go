// Package wildcard matches dotted names against patterns in which * stands for
// one word and # for any number. A backslash escapes the character after it.
// It is a part of the broker and not for import.
package wildcard

import (
	"iter"
	"slices"
	"strings"
)

// Words yields the words of a name, with their escapes left in.
func Words(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for index := 0; index < len(name); index++ {
			switch name[index] {
			case '\\':
				index++
			case '.':
				if !yield(name[start:index]) {
					return
				}
				start = index + 1
			}
		}
		yield(name[start:])
	}
}

// IsPattern reports whether any word of a name is a wildcard.
func IsPattern(name string) bool {
	if !strings.ContainsAny(name, "*#") {
		return false
	}
	for word := range Words(name) {
		if word == "*" || word == "#" {
			return true
		}
	}
	return false
}

// Tree holds one value for each pattern. Matching costs nothing for the patterns
// that share no prefix with the name. Any number of goroutines may match at once
// while none changes the tree.
type Tree[Value any] struct {
	root node[Value]
}

type node[Value any] struct {
	words    map[string]*node[Value]
	one, any *node[Value]
	value    Value
	filled   bool
}

func (parent *node[Value]) child(word string) *node[Value] {
	switch word {
	case "*":
		return parent.one
	case "#":
		return parent.any
	}
	return parent.words[word]
}

func (parent *node[Value]) setChild(word string, child *node[Value]) {
	switch {
	case word == "*":
		parent.one = child
	case word == "#":
		parent.any = child
	case child == nil:
		delete(parent.words, word)
	case parent.words == nil:
		parent.words = map[string]*node[Value]{word: child}
	default:
		parent.words[word] = child
	}
}

// Set gives a pattern its value.
func (tree *Tree[Value]) Set(pattern string, value Value) {
	current := &tree.root
	for word := range Words(pattern) {
		next := current.child(word)
		if next == nil {
			next = new(node[Value])
			current.setChild(word, next)
		}
		current = next
	}
	current.value, current.filled = value, true
}

// Delete removes a pattern and the nodes that only it needed.
func (tree *Tree[Value]) Delete(pattern string) {
	tree.root.remove(slices.Collect(Words(pattern)))
}

func (parent *node[Value]) remove(words []string) (unused bool) {
	if len(words) == 0 {
		var none Value
		parent.value, parent.filled = none, false
	} else if child := parent.child(words[0]); child != nil && child.remove(words[1:]) {
		parent.setChild(words[0], nil)
	}
	return !parent.filled && len(parent.words) == 0 && parent.one == nil && parent.any == nil
}

// Match appends the value of each pattern that covers the name, once.
func (tree *Tree[Value]) Match(name string, matches []Value) []Value {
	// All patterns advance together, word by word, so that several # in one
	// cannot make the search backtrack. A # node, once reached, stays live.
	var room [3][8]*node[Value]
	live, next, open := append(room[0][:0], &tree.root), room[1][:0], tree.root.opened(room[2][:0])
	for word := range Words(name) {
		next = next[:0]
		for _, parents := range [2][]*node[Value]{live, open} {
			for _, parent := range parents {
				if child := parent.words[word]; child != nil {
					next = append(next, child)
				}
				if parent.one != nil {
					next = append(next, parent.one)
				}
			}
		}
		for _, reached := range next {
			open = reached.opened(open)
		}
		if live, next = next, live; len(live)+len(open) == 0 {
			break
		}
	}
	for _, ends := range [2][]*node[Value]{live, open} {
		for _, end := range ends {
			if end.filled {
				matches = append(matches, end.value)
			}
		}
	}
	return matches
}

// opened adds the # nodes that follow a node, since # may stand for no word.
func (parent *node[Value]) opened(open []*node[Value]) []*node[Value] {
	for child := parent.any; child != nil && !slices.Contains(open, child); child = child.any {
		open = append(open, child)
	}
	return open
}
