package assembly

import "time"

func (node) Certificates() map[string]time.Time { return nil }
