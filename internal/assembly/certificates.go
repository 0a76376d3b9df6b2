package assembly

import "github.com/trivium-mq/trivium/internal/certificates"

func (node) Certificates() []certificates.Expiry { return nil }
