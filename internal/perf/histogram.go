package perf

import (
	"math"
	"math/bits"
	"time"
)

// precisionBits keeps a duration's top seven bits, which is within 1.6%.
const precisionBits = 6

// Histogram counts durations.
type Histogram struct {
	counts [(64 - precisionBits) << precisionBits]int64
	total  int64
}

func (h *Histogram) add(duration time.Duration) {
	nanoseconds := uint64(max(duration, 0))
	shift := max(bits.Len64(nanoseconds)-precisionBits-1, 0)
	h.counts[shift<<precisionBits+int(nanoseconds>>shift)]++
	h.total++
}

// Quantile returns a duration that this share of all, from 0 to 1, did not exceed.
func (h *Histogram) Quantile(share float64) time.Duration {
	wanted := max(int64(math.Ceil(share*float64(h.total))), 1)
	for index, count := range h.counts[:] {
		if wanted -= count; wanted <= 0 {
			shift := max(index>>precisionBits-1, 0)
			return time.Duration(index-shift<<precisionBits+1)<<shift - 1
		}
	}
	return 0
}

func (h *Histogram) merge(other *Histogram) {
	for index, count := range other.counts[:] {
		h.counts[index] += count
	}
	h.total += other.total
}
