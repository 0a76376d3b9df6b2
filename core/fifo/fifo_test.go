package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestListAgreesWithASliceAndFreesItsMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var pool Pool[int]
	var list List[int]
	var model []int
	for step := range 10_000 {
		switch choice := random.IntN(100); {
		case choice == 0:
			model = model[:random.IntN(len(model)+1)]
			list.Truncate(len(model))
		case choice < 48 && len(model) > 0:
			if got := list.Pop(); got != model[0] {
				t.Fatalf("popped %d, want %d", got, model[0])
			}
			model = model[1:]
		default:
			list.Push(&pool, step)
			model = append(model, step)
		}
		if !slices.Equal(list.Items(), model) || list.Len() != len(model) || (list.storage == nil) != (len(model) == 0) {
			t.Fatalf("step %d: got %v, want %v", step, list.Items(), model)
		}
	}
}
