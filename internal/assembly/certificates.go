package assembly

import (
	"maps"
	"slices"

	"github.com/trivium-mq/trivium/internal/certificates"
)

func (n node) Certificates() []certificates.Expiry {
	serving := n.serving.Load()
	if serving == nil {
		return nil
	}
	return slices.Concat(slices.Collect(maps.Values(serving.acceptors.Expiries()))...)
}
