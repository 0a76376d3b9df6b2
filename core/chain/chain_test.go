package chain

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type bead struct{ link Link[bead] }

func TestAListFollowsASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var beads [4]bead
	var list List[bead]
	var want []*bead
	for step := range 1000 {
		chosen := &beads[random.IntN(len(beads))]
		if index := slices.Index(want, chosen); index < 0 {
			list.Append(&chosen.link, chosen)
			want = append(want, chosen)
		} else {
			list.Remove(&chosen.link)
			want = slices.Delete(want, index, index+1)
		}
		var got []*bead
		var last *bead
		for one := list.First(); one != nil; one = one.link.Next() {
			got, last = append(got, one), one
		}
		if !slices.Equal(got, want) || list.Last() != last || chosen.link.Next() != nil {
			t.Fatalf("after step %d the list has %v and ends with %p, want %v", step, got, list.Last(), want)
		}
	}
}
