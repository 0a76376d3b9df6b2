//go:build unix

package acceptors

import (
	"math"

	"golang.org/x/sys/unix"
)

// descriptorLimit is the soft limit, which Go raises to the hard one at start.
func descriptorLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
