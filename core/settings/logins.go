package settings

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
)

// Logins says who may connect.
type Logins struct {
	// UsersFile has the users, their hashed passwords, their certificates and their roles.
	UsersFile string `yaml:"users-file"`
	// UsersProperties and RolesProperties are Artemis's two files, read as they are.
	UsersProperties string `yaml:"users-properties"`
	RolesProperties string `yaml:"roles-properties"`
	// These two are Artemis's files for users with certificates.
	CertificateUsersProperties string `yaml:"certificate-users-properties"`
	CertificateRolesProperties string `yaml:"certificate-roles-properties"`
	// AllowAnonymous lets in those who give no credentials, even from the network.
	AllowAnonymous bool     `yaml:"allow-anonymous"`
	AnonymousRoles []string `yaml:"anonymous-roles"`
	OIDC           []OIDC   `yaml:"oidc"`
}

// OIDC is an issuer whose tokens serve as passwords.
type OIDC struct {
	Issuer   string `yaml:"issuer"`
	Audience string `yaml:"audience"`
	// UserClaim and RoleClaims are paths into the token, as in realm_access.roles.
	UserClaim  string   `yaml:"user-claim"`
	RoleClaims []string `yaml:"role-claims"`
	// CAFile has the authorities that vouch for the issuer, in the place of the system's.
	CAFile string `yaml:"ca-file"`
	// ConsoleClientID is the public client through which the web console logs in.
	ConsoleClientID string `yaml:"console-client-id"`
}

// UsersFile returns the path of the users file, which need not exist unless the settings name it.
func UsersFile(config *Config) string {
	return cmp.Or(config.Logins.UsersFile, filepath.Join(cmp.Or(config.DataDirectory, "data"), "users.json"))
}

func (check checker) logins(config *Config) {
	logins := &config.Logins
	check.that(logins.RolesProperties == "" || logins.UsersProperties != "", "logins.users-properties", "is missing; roles-properties needs the file of its users")
	check.that(logins.CertificateRolesProperties == "" || logins.CertificateUsersProperties != "",
		"logins.certificate-users-properties", "is missing; certificate-roles-properties needs the file of its users")
	check.that(!slices.Contains(logins.AnonymousRoles, ""), "logins.anonymous-roles", "has an empty entry; remove it")
	issuers := map[string]bool{}
	logins.OIDC = each(check, "logins.oidc", logins.OIDC, func(check checker, oidc *OIDC) {
		issuer, err := url.Parse(oidc.Issuer)
		valid := err == nil && (issuer.Scheme == "https" || issuer.Scheme == "http") && issuer.Host != "" && issuer.User == nil && issuer.RawQuery == ""
		check.that(valid, "issuer", "is not an issuer's URL; write it as the tokens' iss claim has it, as in https://keycloak.example.com/realms/acme")
		check.unique("issuer", oidc.Issuer, issuers)
		check.that(oidc.Audience != "", "audience", "is missing; name what the aud claim of a token for this broker has, such as trivium")
		check.that(!slices.Contains(oidc.RoleClaims, ""), "role-claims", "has an empty entry; remove it")
		check.clientTLS(&TLS{CAFile: oidc.CAFile})
	})
}
