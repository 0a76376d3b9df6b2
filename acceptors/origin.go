package acceptors

import (
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// browserHeaders are sent by browsers, and a page cannot remove them. Any one
// counts, even empty, since a privacy tool may blank or strip those that tell
// users apart.
var browserHeaders = []string{"User-Agent", "Accept-Language", "Accept-Encoding", "Cache-Control", "Pragma", "Sec-Fetch-Mode"}

// allowsOrigin decides whether the web page behind a request, if there is one,
// may open a WebSocket.
//
// That Origin agrees with Host proves nothing by itself: by DNS rebinding, any
// site can point its own name at this broker.
func (port *acceptor) allowsOrigin(request *http.Request) bool {
	text := request.Header.Get("Origin")
	if text == "" || slices.Contains(port.allowedOrigins, "*") {
		return true
	}
	origin, err := url.Parse(strings.ToLower(text))
	if err != nil || origin.Hostname() == "" {
		return false
	}
	host := origin.Hostname()
	dialled := strings.EqualFold(host, (&url.URL{Host: request.Host}).Hostname())
	// Paho and Netty send the broker's name as their origin.
	if dialled && !slices.ContainsFunc(browserHeaders, func(name string) bool { return request.Header[name] != nil }) {
		return true
	}
	if len(port.allowedOrigins) > 0 {
		return slices.ContainsFunc(port.allowedOrigins, func(pattern string) bool { return originMatches(pattern, origin) })
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return dialled || address.IsLoopback()
	}
	// Under TLS, the browser has checked our certificate for the name it dialled.
	if dialled && port.security != nil {
		return true
	}
	machine, _ := os.Hostname()
	return host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		strings.EqualFold(host, port.endpoint.Host) || strings.EqualFold(host, machine)
}

func originMatches(pattern string, origin *url.URL) bool {
	allowed, err := url.Parse(strings.ToLower(pattern))
	if err != nil || allowed.Scheme != origin.Scheme || portOf(allowed) != portOf(origin) {
		return false
	}
	if domain, ok := strings.CutPrefix(allowed.Hostname(), "*."); ok {
		return strings.HasSuffix(origin.Hostname(), "."+domain)
	}
	return allowed.Hostname() == origin.Hostname()
}

func portOf(origin *url.URL) string {
	switch {
	case origin.Port() != "":
		return origin.Port()
	case origin.Scheme == "https":
		return "443"
	}
	return "80"
}
