package cli

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/core/settings"
)

const defaultTimeout = 30 * time.Second

// remote makes a command one that talks to a broker's admin port.
func remote(command *cobra.Command, run func(broker *client, out *printer, arguments []string) error) *cobra.Command {
	flags := command.Flags()
	for name, usage := range map[string]string{
		"admin":            "the broker's admin port, as `HOST:PORT` or a URL (default " + defaultAdmin + ")",
		"user":             "log in as `NAME`",
		"password":         "log in with this `PASSWORD`, which other users of the machine can see",
		"password-file":    "read the password from `FILE`",
		"token":            "log in with this OIDC `TOKEN`, which other users of the machine can see",
		"token-file":       "read the token from `FILE`",
		"ca-file":          "use HTTPS, and trust the authorities in this PEM `FILE`",
		"certificate-file": "use HTTPS, and log in with the certificate in this PEM `FILE`",
		"key-file":         "read that certificate's key from this PEM `FILE`",
	} {
		flags.String(name, "", usage+" [$"+variableOf(name)+"]")
	}
	flags.Duration("timeout", defaultTimeout, "how long to wait for each answer of the broker's")
	addJSONFlag(command)
	command.Args = named
	command.RunE = func(command *cobra.Command, arguments []string) error {
		broker, err := connect(command, true)
		if err != nil {
			return err
		}
		defer broker.http.CloseIdleConnections()
		return run(broker, newPrinter(command), arguments)
	}
	return command
}

func variableOf(flag string) string {
	return "TRIVIUM_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// connection is what the flags and the environment say about reaching the broker.
type connection struct{ command *cobra.Command }

func (c connection) flag(name string) string { return c.command.Flag(name).Value.String() }

func (c connection) value(name string) string {
	return cmp.Or(c.flag(name), os.Getenv(variableOf(name)))
}

// secret prefers either flag to either variable.
func (c connection) secret(name string) (string, error) {
	given := settings.Secret{Value: c.flag(name), File: c.flag(name + "-file")}
	if given == (settings.Secret{}) {
		given = settings.Secret{Value: c.value(name), File: c.value(name + "-file")}
	}
	return given.Read()
}

func connect(command *cobra.Command, mayAsk bool) (*client, error) {
	given := connection{command}
	timeout, _ := command.Flags().GetDuration("timeout")
	if timeout <= 0 {
		return nil, usageError("--timeout must be above zero")
	}
	base, err := given.address()
	if err != nil {
		return nil, err
	}
	security, err := given.security()
	if err != nil {
		return nil, err
	}
	broker := &client{ctx: command.Context(), base: base.String(), timeout: timeout, http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: timeout}).DialContext, TLSClientConfig: security,
			TLSHandshakeTimeout: timeout, ResponseHeaderTimeout: timeout, ExpectContinueTimeout: time.Second, DisableCompression: true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if broker.authorization, err = given.authorization(mayAsk); err != nil {
		return nil, err
	}
	address, _ := netip.ParseAddr(base.Hostname())
	if mayAsk && broker.authorization != "" && base.Scheme == "http" && !address.IsLoopback() && base.Hostname() != "localhost" {
		fmt.Fprintln(command.ErrOrStderr(), "trivium: warning: the login crosses the network unencrypted; use https://")
	}
	return broker, nil
}

func (c connection) address() (*url.URL, error) {
	text := cmp.Or(c.value("admin"), defaultAdmin)
	bare := !strings.Contains(text, "://")
	if bare && c.value("ca-file")+c.value("certificate-file") != "" {
		text = "https://" + text
	} else if bare {
		text = "http://" + text
	}
	base, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || bare && base.Port() == "" ||
		base.User != nil || base.RawQuery+base.Fragment != "" {
		// The text is not repeated, since it may hold a password.
		return nil, usageError("--admin or TRIVIUM_ADMIN must be HOST:PORT or an http:// or https:// URL without a login, as in %s", defaultAdmin)
	}
	return base, nil
}

func (c connection) security() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := c.value("ca-file"); path != "" {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(content, []byte("\ufeff"))) {
			return nil, fmt.Errorf("--ca-file: %s holds no PEM certificate", path)
		}
	}
	if path := c.value("certificate-file"); path != "" {
		pair, err := tls.LoadX509KeyPair(path, cmp.Or(c.value("key-file"), path))
		if err != nil {
			return nil, fmt.Errorf("--certificate-file and --key-file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c connection) authorization(mayAsk bool) (string, error) {
	// A user on the command line wins over a token in the environment.
	if c.flag("user") == "" || c.flag("token")+c.flag("token-file") != "" {
		if token, err := c.secret("token"); err != nil || token != "" {
			return "Bearer " + strings.TrimSpace(token), err
		}
	}
	user := c.value("user")
	if mayAsk && strings.Contains(user, ":") {
		return "", usageError("HTTP's Basic login cannot carry the colon in %q; log in as another user, or with a certificate", user)
	}
	password, err := c.secret("password")
	if err == nil && user != "" && password == "" && mayAsk {
		if !isTerminal(c.command.InOrStdin()) {
			return "", usageError("user %q has no password; give --password-file, or set TRIVIUM_PASSWORD", user)
		}
		password, err = readPassword(c.command, "Password of "+user+": ")
	}
	if err != nil || password == "" {
		return "", err
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)), nil
}
