package login

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
)

// exposure returns the setting of the first listener that other machines can reach, and a few words on it.
func exposure(config *settings.Config) (key, description string) {
	for index, acceptor := range config.Acceptors {
		key := fmt.Sprintf("acceptors[%d].url", index)
		if endpoint, _ := settings.ParseEndpoint(acceptor.URL); !isLoopback(endpoint.Host) {
			return key, acceptor.URL + " can be reached from the network"
		}
		if acceptor.ProxyProtocolEnabled {
			return key, acceptor.URL + " takes clients from a load balancer"
		}
	}
	if host, _, _ := net.SplitHostPort(config.Admin.Listen); settings.AdminEnabled(config.Admin) && !isLoopback(host) {
		return "admin.listen", config.Admin.Listen + " can be reached from the network"
	}
	return "", ""
}

// isLoopback resolves no name, since the answer could differ when the port is opened.
func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && address.IsLoopback())
}

func (service *Service) checkExposure(config *settings.Config) error {
	key, description := exposure(config)
	if key == "" || service.Required() || config.Logins.AllowAnonymous {
		return nil
	}
	return &settings.Error{Path: key, Err: fmt.Errorf(
		"%s, and there are no users; add one with `trivium user add NAME --role admin --users-file %s`, or pass --allow-anonymous (logins.allow-anonymous) to let anyone in",
		description, settings.UsersFile(config))}
}

// announce logs what an operator should know at the start.
func (service *Service) announce(config *settings.Config) {
	for _, source := range service.sources {
		source.mark()
	}
	users := service.directory.Load()
	if key, _ := exposure(config); key != "" && users.anonymous != nil {
		service.log.Warn("anyone on the network can connect without a login, because of allow-anonymous", "roles", users.anonymous.Roles)
	}
	if users.configured && users.users == 0 && users.anonymous == nil && len(service.issuers) == 0 {
		service.log.Warn("nobody can log in; add a user with `trivium user add`", "users-file", settings.UsersFile(config))
	}
	for _, given := range config.Logins.OIDC {
		if issuer, err := url.Parse(given.Issuer); err == nil && issuer.Scheme == "http" && !isLoopback(issuer.Hostname()) {
			service.log.Warn("a token issuer's keys come over plain HTTP, so whoever is on the way can forge logins; use https://", "issuer", given.Issuer)
		}
	}
}
