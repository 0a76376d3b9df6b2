package admin

import (
	"net/http"

	"github.com/trivium-mq/trivium/internal/console"
)

const consolePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// console serves the console's files, which hold no secret and need no login.
func (server *Server) console() http.Handler {
	files := console.Handler()
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if err := server.checkHost(request); err != nil {
			refuse(response, request, err)
			return
		}
		response.Header().Set("Content-Security-Policy", consolePolicy)
		response.Header().Set("Cross-Origin-Opener-Policy", "same-origin")
		files.ServeHTTP(response, request)
	})
}
