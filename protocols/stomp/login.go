package stomp

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

// login is what a session keeps around the verdict on its CONNECT.
type login struct {
	// pipelined came behind the CONNECT, and inputEnded says that no more will.
	pipelined  []byte
	inputEnded bool
	user       string
	// entered says that the session is counted under its client id.
	entered bool
}

// logIn has the credentials of a CONNECT judged, and then calls accept.
func (session *session) logIn(request *frame.Frame, accept func() error) {
	credentials := access.Credentials{
		User: string(request.Get("login")), Password: string(request.Get("passcode")), Certificates: session.transport.Certificates(),
	}
	var receipt []byte
	if given := request.Get("receipt"); given != nil {
		receipt = append([]byte{}, given...)
	}
	session.state = judging
	session.client.Login(credentials, func(err error) {
		if session.state != judging {
			return
		}
		if err == nil {
			session.user = session.client.Identity().User
			err = session.clientIDs.Enter(session.clientID, session.user, session.client.MayTakeOver)
		}
		if session.entered = err == nil; session.entered {
			err = accept()
		}
		if err != nil {
			session.pipelined = nil
			session.refuse(err, receipt)
		}
	})
}

func (session *session) hold(data []byte) {
	if len(session.pipelined)+len(data) > protocols.MaxPipelinedBytes {
		session.abandon(fmt.Errorf("more than %d bytes came before the login was judged", protocols.MaxPipelinedBytes))
		return
	}
	session.pipelined = append(session.pipelined, data...)
}

// catchUp handles what waited for the login, and reports whether there was anything.
func (session *session) catchUp() bool {
	if session.state != connected || len(session.pipelined) == 0 && !session.inputEnded {
		return false
	}
	if pipelined := session.pipelined; len(pipelined) > 0 {
		session.pipelined = nil
		session.Receive(pipelined)
	} else {
		session.inputEnded = false
		session.EndOfInput()
	}
	return true
}

// kill is the core's call.
func (session *session) kill(reason error) {
	// The messages that it holds are not at fault.
	session.orderly = session.orderly || errors.Is(reason, core.ErrLoginEnded) || errors.Is(reason, core.ErrEvicted) || errors.Is(reason, core.ErrStopped)
	session.abandon(reason)
}
