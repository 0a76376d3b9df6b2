package admin

import (
	"fmt"
	"net/http"
)

func (server *Server) serveHealth(response http.ResponseWriter, _ *http.Request) {
	answerProbe(response, server.node.Health())
}

func (server *Server) serveReadiness(response http.ResponseWriter, _ *http.Request) {
	answerProbe(response, server.readiness())
}

// readiness says why clients should be sent elsewhere, if they should.
func (server *Server) readiness() error {
	if err := server.node.Health(); err != nil {
		return err
	}
	if server.node.Active() == nil {
		return server.notServing()
	}
	if state := server.state(); state == "draining" || state == "drained" {
		return fmt.Errorf("%w: this node is %s", errUnavailable, state)
	}
	return nil
}

func answerProbe(response http.ResponseWriter, err error) {
	if err != nil {
		http.Error(response, err.Error(), http.StatusServiceUnavailable)
		return
	}
	response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintln(response, "ok")
}
