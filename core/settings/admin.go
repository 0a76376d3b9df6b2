package settings

import (
	"net"
	"strconv"
	"strings"
)

// Admin is the HTTP port for operators.
type Admin struct {
	// Listen is HOST:PORT. Empty or "off" means no admin port.
	Listen string `yaml:"listen"`
	// AllowedHosts are further names under which callers reach the port.
	AllowedHosts []string `yaml:"allowed-hosts"`
	// MaxMetricQueues bounds the queues, and the addresses, that have series of their own. Nil means 1000.
	MaxMetricQueues *int `yaml:"max-metric-queues"`
	// With a certificate the port speaks HTTPS.
	TLS `yaml:",inline"`
}

// AdminEnabled reports whether there is an admin port.
func AdminEnabled(admin Admin) bool {
	return admin.Listen != "" && !strings.EqualFold(admin.Listen, "off")
}

// AdminSecure reports whether the port speaks HTTPS.
func AdminSecure(admin Admin) bool {
	return admin.CertificateFile != "" || admin.KeyStorePath != ""
}

func (check checker) admin(admin *Admin) {
	if !AdminEnabled(*admin) {
		return
	}
	check.prefix += "admin."
	_, port, err := net.SplitHostPort(admin.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	check.that(err == nil, "listen", "%q is not an address; write HOST:PORT, as in 127.0.0.1:8161, or off", admin.Listen)
	for _, host := range admin.AllowedHosts {
		check.that(host != "" && !strings.ContainsAny(host, ":/* "), "allowed-hosts",
			"%q is not a host name; write it as in broker.example.com, with no scheme, port or wildcard", host)
	}
	if limit := admin.MaxMetricQueues; limit != nil {
		check.that(*limit >= 0, "max-metric-queues", "%d is too small; give a count, or 0 for no series by queue", *limit)
	}
	if admin.TLS != (TLS{}) {
		check.that(AdminSecure(*admin), "certificate-file", "is missing; the port's other TLS settings have no effect without it")
		check.that(admin.CertificateFile == "" || admin.KeyFile != "", "key-file", "is missing; certificate-file needs its key, in PEM")
		check.serverTLS(&admin.TLS, true, "https")
	}
}
