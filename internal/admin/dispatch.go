package admin

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core"
)

func (server *Server) handler() http.Handler {
	byPath := map[string]map[string]route{}
	for _, one := range server.routes() {
		if byPath[one.path] == nil {
			byPath[one.path] = map[string]route{}
		}
		byPath[one.path][one.method] = one
	}
	mux := http.NewServeMux()
	for path, byMethod := range byPath {
		mux.HandleFunc(path, func(response http.ResponseWriter, request *http.Request) {
			server.dispatch(byMethod, response.(*answer), request)
		})
	}
	mux.HandleFunc("/api/", noRoute)
	mux.HandleFunc("/healthz", server.serveHealth)
	mux.HandleFunc("/readyz", server.serveReadiness)
	mux.Handle("/", server.console())

	return http.HandlerFunc(func(plain http.ResponseWriter, request *http.Request) {
		response := &answer{ResponseWriter: plain}
		// These bound what net/http itself reads and writes around a handler.
		response.extend()
		if request.ContentLength != 0 {
			limitReading(response)
		}
		setGuardHeaders(response.Header())
		mux.ServeHTTP(response, request)
	})
}

func noRoute(response http.ResponseWriter, request *http.Request) {
	refuse(response, request, fmt.Errorf("%w: there is no such route; see %s/openapi.json, and write a slash in a name as %%2F", core.ErrNotFound, apiPrefix))
}

func (server *Server) dispatch(byMethod map[string]route, response *answer, request *http.Request) {
	defer server.logPanic(request)
	route, found := byMethod[request.Method]
	if !found {
		allowed := strings.Join(slices.Sorted(maps.Keys(byMethod)), ", ")
		response.Header().Set("Allow", allowed)
		refuse(response, request, fmt.Errorf("%w: this route takes %s", errMethod, allowed))
		return
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	c := &call{server: server, ctx: ctx, request: request, response: response, action: route.action}
	err := c.prepare(route)
	if err == nil {
		var leave func()
		leave, err = c.enter(route, cancel)
		// Only after the answer, which may be an error.
		defer leave()
	}
	if err == nil {
		err = route.serve(c)
	}
	if c.action != "" && c.identity != nil {
		c.audit(err)
	}
	c.finish(err)
}

// prepare checks all that can be checked without holding anything.
func (c *call) prepare(route route) (err error) {
	if err := c.server.checkHost(c.request); err != nil {
		return err
	}
	if c.query, err = url.ParseQuery(c.request.URL.RawQuery); err != nil {
		return invalid("the query is not percent-encoded: %.200s", err)
	}
	// The issuer's site sends the browser here, with parameters of its own choosing.
	if route.path == callbackPath {
		return nil
	}
	if err := checkOrigin(c.request); err != nil {
		return err
	}
	for parameter, values := range c.query {
		standIn := parameter == "name" && c.request.PathValue("name") == "-"
		if !standIn && !slices.Contains(route.parameters, parameter) {
			return invalid("this route has no parameter %.40q; see %s/openapi.json", parameter, apiPrefix)
		}
		if len(values) > 1 {
			return invalid("the parameter %s is given more than once", parameter)
		}
	}
	if route.needs >= aLogin {
		err = c.identify()
	}
	return err
}

// enter takes a place in the route's pool, and the core if the route needs it.
func (c *call) enter(route route, cancel context.CancelFunc) (leave func(), err error) {
	if route.pool == nil {
		return func() {}, nil
	}
	by := c.holder()
	if !route.pool.places.take(by) {
		c.server.log.Warn("A request was refused, as too many of its kind are under way", "kind", route.pool.kind, "user", by.user)
		return func() {}, fmt.Errorf("%w: the port serves %d %s at a time, and fewer to one user; try again", errBusy, route.pool.places.size, route.pool.kind)
	}
	socket := c.socket()
	c.server.connections.pin(socket, true)
	leavePool := func() {
		c.server.connections.pin(socket, false)
		route.pool.places.leave(by.user)
	}
	if route.needs < aCore {
		return leavePool, nil
	}
	if c.active, c.tenure = c.server.tenures.enter(c.server.node); c.active == nil {
		return leavePool, c.server.notServing()
	}
	c.operator = c.active.Core.Operate(c.identity)
	stopEnding, stopCutting := context.AfterFunc(c.tenure.ending, cancel), context.AfterFunc(c.tenure.overdue, socket.cut)
	return func() {
		stopEnding()
		stopCutting()
		c.tenure.users.Done()
		leavePool()
	}, nil
}

func (c *call) socket() *connection {
	return c.ctx.Value(connectionKey{}).(*connection)
}

// told is the error of a route that has put it in the answer itself.
type told struct{ error }

func (c *call) finish(err error) {
	if _, isTold := err.(told); isTold { //nolint:errorlint // It is never wrapped.
		return
	}
	switch {
	case err == nil && !c.response.begun:
		c.response.WriteHeader(http.StatusNoContent)
	case err == nil:
	case c.response.begun:
		c.server.log.Warn("An answer was broken off", "route", c.request.Pattern, "remote", c.request.RemoteAddr, "error", err)
		// Or the part that was sent would pass for the whole.
		panic(http.ErrAbortHandler)
	default:
		if problemOf(err).status == http.StatusInternalServerError {
			c.server.log.Error("A request failed", "route", c.request.Pattern, "remote", c.request.RemoteAddr, "error", err)
		}
		refuse(c.response, c.request, err)
	}
}

// logPanic reports our own bugs, which net/http would log at the debug level.
func (server *Server) logPanic(request *http.Request) {
	if cause := recover(); cause != nil {
		if cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too.
			server.log.Error("A request panicked", "route", request.Pattern, "panic", cause, "stack", string(debug.Stack()))
		}
		panic(http.ErrAbortHandler)
	}
}
