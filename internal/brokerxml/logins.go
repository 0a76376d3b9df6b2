package brokerxml

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

const (
	modulePackage = "org.apache.activemq.artemis.spi.core.security.jaas."
	optionPrefix  = "org.apache.activemq.jaas."
)

// readLogins reads the domains of login.config that bootstrap.xml, which may be nil, chooses.
func (r *reader) readLogins(top target, bootstrap *element) {
	to, enabled := top.field("logins"), r.core.child("security-enabled")
	if !r.truth(enabled, true) {
		r.set(to, "allow-anonymous", enabled.with("true"))
		return
	}
	// With no security settings Artemis allows nothing, and this broker everything.
	if r.Config.SecuritySettings == nil {
		r.Config.SecuritySettings = []settings.SecuritySetting{{Match: "#"}}
		r.Warnings = append(r.Warnings, r.core.File+": security is enabled and there are no security-settings, so no client may do anything")
	}
	if manager := cmp.Or(bootstrap.child("security-manager"), bootstrap.child("basic-security")); manager != nil {
		refused("its users could not be checked; use jaas-security with PropertiesLoginModule")(r, to, manager)
		return
	}
	name := resolve(cmp.Or(r.properties["java.security.auth.login.config"], "login.config"), r.etc)
	content, err := schema.ReadFile(name)
	if err != nil {
		r.fail(cmp.Or(enabled, r.core), "security is enabled, and %w; put Artemis's login.config there, or set security-enabled to false", err)
		return
	}
	domains, err := parseLoginConfig(name, string(content))
	if err != nil {
		r.report(err)
		return
	}
	jaas := bootstrap.child("jaas-security")
	chosen := []string{cmp.Or(jaas.value("domain"), "activemq")}
	if other := jaas.value("certificate-domain"); other != "" && other != chosen[0] {
		chosen = append(chosen, other)
	}
	for _, name := range chosen {
		if domain := domains.child(name); domain == nil || domain.children == nil {
			r.report(domains.Errorf("there is no login module in a domain %q; add one, or name another domain in bootstrap.xml", schema.Clip(name)))
		} else {
			r.loginDomain(to, domain)
		}
	}
}

func (r *reader) loginDomain(to target, domain *element) {
	optional := false
	for index, module := range domain.children {
		// Here any one way of logging in is enough, so the flags must say the same.
		switch module.text {
		case "sufficient":
		case "optional":
			optional = true
		case "required", "requisite":
			if optional || index < len(domain.children)-1 {
				r.fail(module, "is %s together with another module, and here a client passes only one; make each sufficient if that will do", module.text)
			}
		default:
			r.fail(module, "%q is not a flag; write required, requisite, sufficient or optional", schema.Clip(module.text))
		}
		switch strings.TrimPrefix(module.name, modulePackage) {
		case "PropertiesLoginModule":
			r.loginFiles(to, module, "properties", "")
		case "TextFileCertificateLoginModule":
			r.loginFiles(to, module, "textfiledn", "certificate-")
		case "GuestLoginModule":
			r.set(to, "allow-anonymous", module.with("true"))
			r.set(to, "anonymous-roles", module.with(cmp.Or(module.value(optionPrefix+"guest.role"), "guests")))
			r.note(&element{Place: module.Place, name: "GuestLoginModule"}, "a client without credentials has the guest's role and no name; one with a wrong password is refused")
		default:
			refused("its users could not be checked; use PropertiesLoginModule, TextFileCertificateLoginModule or GuestLoginModule, or OIDC in YAML")(r, to, module)
		}
	}
}

// loginFiles sets the users file and the roles file of a module.
func (r *reader) loginFiles(to target, module *element, kind, keyPrefix string) {
	if !to.field(keyPrefix + "users-properties").value.IsZero() {
		r.fail(module, "is there twice; merge the files of the two, and remove one")
		return
	}
	directory := resolve(r.loginOption(module, "baseDir", filepath.Dir(module.File)).text, r.home)
	for _, part := range []string{"user", "role"} {
		name := r.loginOption(module, optionPrefix+kind+"."+part, part+"s.properties")
		r.set(to, keyPrefix+part+"s-properties", name.with(resolve(name.text, directory)))
	}
	// Without its codec, a masked password would be taken for the password itself.
	if codec := module.child(optionPrefix + "properties.password.codec"); codec != nil && codec.text != defaultCodec {
		refused("the passwords could not be checked; hash them with artemis mask --hash, and remove it")(r, to, codec)
	}
}

func (r *reader) loginOption(module *element, name, absent string) *element {
	option := module.child(name)
	if option == nil {
		return module.with(absent)
	}
	text, err := r.expand(strings.ReplaceAll(option.text, "${/}", "/"), option.Place)
	if err != nil {
		r.report(err)
	}
	return option.with(text)
}
