package admin

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core"
)

// setGuardHeaders keeps a browser from rendering, running, framing or keeping an answer.
func setGuardHeaders(header http.Header) {
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
}

// checkHost defeats DNS rebinding, in which a foreign page's own name comes to
// mean this port. An IP address cannot be rebound.
func (server *Server) checkHost(request *http.Request) error {
	host := strings.TrimSuffix((&url.URL{Host: request.Host}).Hostname(), ".")
	same := func(name string) bool { return name != "" && strings.EqualFold(strings.TrimSuffix(name, "."), host) }
	listening, _, _ := net.SplitHostPort(server.config.Admin.Listen)
	if _, err := netip.ParseAddr(host); err == nil || same("localhost") || same(listening) ||
		slices.ContainsFunc(server.config.Admin.AllowedHosts, same) || server.certifies(host) {
		return nil
	}
	server.log.Warn("A request was refused for its Host; if the name is yours, add it to admin.allowed-hosts",
		"host", clipped(host), "remote", request.RemoteAddr)
	return fmt.Errorf("%w: this port does not answer to the name %.200q; add it to admin.allowed-hosts", core.ErrForbidden, host)
}

func (server *Server) certifies(host string) bool {
	if server.tls == nil {
		return false
	}
	pair, err := server.tls.Server().GetCertificate(nil)
	return err == nil && pair.Leaf.VerifyHostname(host) == nil
}

var crossOrigin http.CrossOriginProtection

// checkOrigin judges every request as if it were a POST, since a foreign page has
// no business starting a backup or a profile either.
func checkOrigin(request *http.Request) error {
	asPost := *request
	asPost.Method = http.MethodPost
	if err := crossOrigin.Check(&asPost); err != nil {
		return fmt.Errorf("%w: a page of another site may not call this port", core.ErrForbidden)
	}
	return nil
}
