//go:build !unix

package acceptors

import "math"

func descriptorLimit() int { return math.MaxInt32 }
