package drivers

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"os"
)

func (login Login) tlsConfig() (*tls.Config, error) {
	if login.AuthorityFile == "" {
		return &tls.Config{}, nil
	}
	certificate, err := os.ReadFile(login.AuthorityFile)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(certificate) {
		return nil, fmt.Errorf("%s holds no PEM certificate", login.AuthorityFile)
	}
	return &tls.Config{RootCAs: authorities}, nil
}

func (login Login) dial(ctx context.Context) (net.Conn, error) {
	parsed, err := url.Parse(login.URL)
	if err != nil {
		return nil, err
	}
	switch parsed.Scheme {
	case "tcp":
		return new(net.Dialer).DialContext(ctx, "tcp", parsed.Host)
	case "tls":
		config, err := login.tlsConfig()
		if err != nil {
			return nil, err
		}
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", parsed.Host)
	}
	return nil, fmt.Errorf("this driver takes tcp:// and tls://, not %s", login.URL)
}
