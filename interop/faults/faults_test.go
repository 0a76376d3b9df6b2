//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTheSeedDecidesThePlan(t *testing.T) {
	brokers := []*broker{{name: "east"}, {name: "west"}, {name: "north"}}
	describe := func(seed uint64) (lines []string) {
		for _, b := range plan(rand.New(rand.NewPCG(seed, 0)), linkFaults, brokers, 30) {
			lines = append(lines, fmt.Sprint(b.name, b.first.name, b.second.name, b.brief, b.long))
		}
		return lines
	}
	if first := describe(1); len(first) != 30 || !slices.Equal(first, describe(1)) || slices.Equal(first, describe(2)) {
		t.Errorf("seed 1 gives %q, then %q, and seed 2 %q", first, describe(1), describe(2))
	}
}

func TestEveryKindOfFaultComesBeforeAnyRepeats(t *testing.T) {
	for _, s := range setups {
		kinds := map[string]bool{}
		for _, b := range plan(rand.New(rand.NewPCG(1, 0)), s.faults, []*broker{{}, {}}, len(s.faults)) {
			kinds[b.name] = true
		}
		if len(kinds) != len(s.faults) {
			t.Errorf("%s gets %v of its %d kinds", s.name, kinds, len(s.faults))
		}
	}
}
