package settings

// Logins says who may connect.
type Logins struct {
	// UsersFile has the users, their hashed passwords, their certificates and their roles.
	UsersFile string `yaml:"users-file"`
	// UsersProperties and RolesProperties are Artemis's two files, read as they are.
	UsersProperties string `yaml:"users-properties"`
	RolesProperties string `yaml:"roles-properties"`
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

func (checker) logins(*Config) {}
