package wildcard

import (
	"slices"
	"strings"
)

// CompareSpecificity orders patterns from the least specific to the most, as Artemis
// does: an exact name beats a pattern with only *, of which the one whose * comes later
// wins; those beat patterns with #, of which the longer wins.
func CompareSpecificity(a, b string) int {
	return slices.Compare(specificity(a), specificity(b))
}

func specificity(pattern string) []int {
	words := slices.Collect(Words(pattern))
	switch {
	case slices.Contains(words, "#"):
		return []int{0, len(pattern)}
	case slices.Contains(words, "*"):
		return []int{1, slices.Index(words, "*"), -strings.Count(pattern, "*")}
	}
	return []int{2}
}

// Covers reports that every name which the inner words match, the outer ones match too.
// It may miss that where the two only differ in how * and # follow each other.
func Covers(outer, inner []string) bool {
	return align(outer, inner, false)
}

// Overlaps reports that some name matches both lists of words.
func Overlaps(a, b []string) bool {
	return align(a, b, true)
}

// align reports whether the outer words can take up the inner. If mutual, the inner
// wildcards take up words too.
func align(outer, inner []string, mutual bool) bool {
	// reached[count] says that the outer words so far go with that many inner ones.
	reached := make([]bool, len(inner)+1)
	reached[0] = true
	for count, word := range inner {
		reached[count+1] = reached[count] && mutual && word == "#"
	}
	for _, own := range outer {
		diagonal := reached[0]
		reached[0] = diagonal && own == "#"
		for count, word := range inner {
			above := reached[count+1]
			if own == "#" || mutual && word == "#" {
				reached[count+1] = above || reached[count]
			} else {
				reached[count+1] = diagonal && word != "#" && (own == word || own == "*" || mutual && word == "*")
			}
			diagonal = above
		}
	}
	return reached[len(inner)]
}
