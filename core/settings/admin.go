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
	// AllowedHosts are further names under which browsers reach the port.
	AllowedHosts []string `yaml:"allowed-hosts"`
	// With a certificate the port speaks HTTPS.
	TLS `yaml:",inline"`
}

// Enabled reports whether there is an admin port.
func (admin Admin) Enabled() bool {
	return admin.Listen != "" && !strings.EqualFold(admin.Listen, "off")
}

func (check checker) admin(admin *Admin) {
	if !admin.Enabled() {
		return
	}
	_, port, err := net.SplitHostPort(admin.Listen)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	check.that(err == nil, "admin.listen", "%q is not an address; write HOST:PORT, as in 127.0.0.1:8161, or off", admin.Listen)
}
