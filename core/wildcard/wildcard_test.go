package wildcard

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// covers is the definition of matching, at any cost.
func covers(pattern, name []string) bool {
	switch {
	case len(pattern) == 0:
		return len(name) == 0
	case pattern[0] == "#":
		return covers(pattern[1:], name) || len(name) > 0 && covers(pattern, name[1:])
	}
	return len(name) > 0 && (pattern[0] == "*" || pattern[0] == name[0]) && covers(pattern[1:], name[1:])
}

func checkMatches(t *testing.T, tree *Tree[string], patterns []string, name string) {
	t.Helper()
	wanted := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		return !covers(slices.Collect(Words(pattern)), slices.Collect(Words(name)))
	})
	got := tree.Match(name, nil)
	slices.Sort(got)
	slices.Sort(wanted)
	if !slices.Equal(got, wanted) {
		t.Fatalf("%q matched %q, want %q", name, got, wanted)
	}
}

func TestTreeAgreesWithTheDefinition(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	phrase := func(choices ...string) string {
		words := make([]string, 1+random.IntN(4))
		for index := range words {
			words[index] = choices[random.IntN(len(choices))]
		}
		return strings.Join(words, ".")
	}
	var tree Tree[string]
	var patterns []string
	for range 2000 {
		pattern := phrase("a", "b", "", "*", "#")
		if index := slices.Index(patterns, pattern); index >= 0 {
			tree.Delete(pattern)
			patterns = slices.Delete(patterns, index, index+1)
		} else {
			tree.Set(pattern, pattern)
			patterns = append(patterns, pattern)
		}
		checkMatches(t, &tree, patterns, phrase("a", "b", "c", ""))
	}
	for _, pattern := range patterns {
		tree.Delete(pattern)
	}
	if len(tree.root.words) != 0 || tree.root.one != nil || tree.root.any != nil {
		t.Fatal("nodes are left in an empty tree")
	}
}

func TestEscapes(t *testing.T) {
	if words := slices.Collect(Words(`v1\.2.x\\.y\`)); !slices.Equal(words, []string{`v1\.2`, `x\\`, `y\`}) {
		t.Errorf("got words %q", words)
	}
	for name, wanted := range map[string]bool{`a.*`: true, `#`: true, `a.\*`: false, `a\.#`: false, `a*`: false} {
		if IsPattern(name) != wanted {
			t.Errorf("IsPattern(%q) is %v", name, !wanted)
		}
	}
}

// Backtracking would not finish this in a lifetime.
func TestManyHashesDoNotBacktrack(t *testing.T) {
	var tree Tree[bool]
	tree.Set(strings.Repeat("#.a.", 100)+"b", true)
	if matches := tree.Match(strings.Repeat("a.", 1000)+"c", nil); len(matches) != 0 {
		t.Fatal("it matched")
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("a.#.*", `a.b\.c.d`)
	f.Fuzz(func(t *testing.T, pattern, name string) {
		pattern, name = pattern[:min(len(pattern), 16)], name[:min(len(name), 24)]
		var tree Tree[string]
		tree.Set(pattern, pattern)
		checkMatches(t, &tree, []string{pattern}, name)
	})
}
