package mqtt

import (
	"errors"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// login is how far a connection has come in saying who it is.
type login struct {
	// method is the Authentication Method of the CONNECT, if it had one.
	method string
	// judging is set while a verdict is awaited.
	judging, loggedIn bool
	// inputEnded says that the client hung up while its CONNECT waited.
	inputEnded bool
}

// tokenOf returns the token in the Authentication Data of a method.
func tokenOf(method string, data []byte) (string, error) {
	switch strings.ToUpper(method) {
	case "OAUTH2-JWT", "OAUTHBEARER", "XOAUTH2":
	default:
		return "", refusal(packet.BadAuthenticationMethod, "the authentication method %.60q is none of OAUTH2-JWT, OAUTHBEARER and XOAUTH2", method)
	}
	if _, token := protocols.ReadBearer(string(data)); token != "" {
		return token, nil
	}
	return string(data), nil
}

// logIn returns errStalled until the credentials of a CONNECT are accepted.
func (c *connection) logIn(connect *packet.Connect) error {
	switch {
	case c.loggedIn:
		return nil
	case c.judging:
		return errStalled
	}
	credentials := access.Credentials{User: connect.User, Password: connect.Password, Certificates: c.transport.Certificates()}
	if c.method = connect.Method; c.method != "" {
		token, err := tokenOf(c.method, connect.MethodData)
		if err != nil {
			return err
		}
		if token != "" {
			credentials.Password = token
		}
	}
	wrong := packet.BadUserOrPassword
	if credentials.User == "" && credentials.Password == "" {
		wrong = packet.NotAuthorized
	}
	if previous := c.protocol.connectedAs(connect.ClientID); previous != nil {
		// A device's dead connection must not use up the max-connections that it needs to come back.
		c.client.Replace(previous)
	}
	c.judging = true
	c.client.Login(credentials, func(err error) {
		c.judging, c.loggedIn, c.stirred = false, err == nil, true
		switch {
		case err == nil:
			c.transport.Established()
		case errors.Is(err, access.ErrRefused):
			c.fail(refusal(wrong, "%v", err))
		case errors.Is(err, access.ErrBusy):
			c.fail(refusal(packet.ServerBusy, "%v", err))
		case errors.Is(err, core.ErrStopped):
			c.fail(refusal(packet.ServerUnavailable, "%v", err))
		default:
			c.fail(err)
		}
	})
	return errStalled
}

// connectedAs returns the client of the connection that has a client id, or nil.
func (p *protocol) connectedAs(clientID string) *core.Client {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if taken := p.seats[clientID]; taken != nil && taken.owner != nil {
		return taken.owner.client
	}
	return nil
}

// renew handles an AUTH. Other packets go on under the old login meanwhile.
func (c *connection) renew(body []byte) error {
	method, data, err := packet.ReadAuth(body, c.peer.Version)
	switch {
	case err != nil:
		return err
	case c.method != "" && method != c.method:
		return refusal(packet.ProtocolError, "an AUTH must name the authentication method of the CONNECT")
	case c.judging:
		return refusal(packet.ProtocolError, "an AUTH came before the last one was answered")
	}
	token, err := tokenOf(method, data)
	if err != nil {
		return err
	}
	if token == "" {
		return refusal(packet.NotAuthorized, "an AUTH has no token in its authentication data")
	}
	c.judging = true
	c.client.Login(access.Credentials{Password: token, Certificates: c.transport.Certificates()}, func(err error) {
		c.judging, c.stirred = false, true
		switch {
		case c.closing || c.finished:
		case errors.Is(err, access.ErrBusy):
			c.fail(refusal(packet.ServerBusy, "%v", err))
		case err != nil:
			c.fail(refusal(packet.NotAuthorized, "%v", err))
		default:
			c.renewWill()
			out := c.out()
			*out = packet.AppendAuth(*out, method)
		}
	})
	return nil
}

// renewWill gives the will the roles that its author has now.
func (c *connection) renewWill() {
	if identity := c.client.Identity(); c.session.will != nil && identity != nil {
		c.session.will.user, c.session.will.roles = identity.User, identity.ForRecall()
		if c.session.stored && c.greeted {
			c.client.Write(c.session.record())
		}
	}
}

// kill is the core's call.
func (c *connection) kill(reason error) {
	code := packet.AdministrativeAction
	if errors.Is(reason, core.ErrLoginEnded) {
		code = packet.NotAuthorized
	} else if errors.Is(reason, core.ErrStopped) {
		code = packet.ServerShuttingDown
	}
	c.fail(refusal(code, "%v", reason))
}

// EndOfInput makes the connection a protocols.Finisher, for a device that writes
// its CONNECT and its messages at once and hangs up before its login is judged.
func (c *connection) EndOfInput() {
	if header, _ := packet.ReadHeader(c.partial, c.peer.Version); !c.greeted && c.stall != nil && len(c.partial) > header.Bytes+header.Remaining {
		c.inputEnded = true
		return
	}
	c.finish()
	c.transport.Close()
}
