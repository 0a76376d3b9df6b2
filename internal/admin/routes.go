package admin

import (
	_ "embed"
	"net/http"
	"sync"

	"github.com/goccy/go-yaml"
)

const apiPrefix = "/api/v1"

// needs is what a route must have before it runs. Each includes those before it.
type needs uint8

const (
	nothing needs = iota
	aLogin
	aCore
)

type route struct {
	method, path string
	serve        func(*call) error
	needs        needs
	// pool is nil for a route that anyone may call, and that therefore holds no place.
	pool *pool
	// parameters are all that the query may have.
	parameters []string
	// action, unless empty, names the call in the audit log.
	action string
}

func (server *Server) routes() []route {
	const get, put, post, remove = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete
	pools := server.pools
	look := func(path string, serve func(*call) error, parameters ...string) route {
		return route{get, apiPrefix + path, serve, aCore, pools.operations, parameters, ""}
	}
	list := func(path string, serve func(*call) error, parameters ...string) route {
		return look(path, serve, append(parameters, "search", "offset", "limit")...)
	}
	change := func(method, path, action string, serve func(*call) error, parameters ...string) route {
		return route{method, apiPrefix + path, serve, aCore, pools.operations, parameters, action}
	}
	work := func(path, action string, serve func(*call) error) route {
		return route{post, apiPrefix + path, serve, aCore, pools.longWork, nil, action}
	}
	return []route{
		{get, apiPrefix + "/openapi.json", serveDocument, nothing, nil, nil, ""},
		look("/overview", showOverview),

		list("/addresses", listAddresses),
		change(put, "/addresses/{name}", "create-address", createAddress),
		change(remove, "/addresses/{name}", "delete-address", deleteAddress),

		list("/queues", listQueues, "address", "sort", "order"),
		look("/queues/{name}", showQueue),
		change(put, "/queues/{name}", "create-queue", createQueue),
		change(remove, "/queues/{name}", "delete-queue", deleteQueue, "force"),
		look("/queues/{name}/why", showWhy),
		list("/queues/{name}/consumers", listConsumers),
		list("/queues/{name}/groups", listGroups),
		change(post, "/queues/{name}/pause", "pause", pause),
		change(post, "/queues/{name}/resume", "resume", resume),
		look("/queues/{name}/messages", browse, "filter", "after", "limit"),
		look("/queues/{name}/messages/{id}/body", downloadMessage, "after"),
		work("/queues/{name}/purge", "purge", purge),
		work("/queues/{name}/move", "move", move),
		work("/queues/{name}/replay", "replay", replay),

		{post, apiPrefix + "/addresses/{name}/messages", send, aCore, pools.messaging, []string{"routingType", "wait"}, ""},
		{post, apiPrefix + "/queues/{name}/receive", receive, aCore, pools.messaging, []string{"wait", "lease", "filter"}, ""},
		{post, apiPrefix + "/leases/{id}/ack", ack, aCore, pools.acks, nil, ""},
		{post, apiPrefix + "/leases/{id}/nack", nack, aCore, pools.acks, nil, ""},

		list("/connections", listConnections),
		change(remove, "/connections/{id}", "close-connection", closeConnection),
		look("/mqtt/sessions", listMQTTSessions, "search", "after", "limit"),
		change(remove, "/mqtt/sessions/{name}", "delete-mqtt-session", deleteMQTTSession),
		look("/mqtt/retained", listRetained, "filter", "after", "limit"),
		change(remove, "/mqtt/retained/{name}", "delete-retained", deleteRetained),
		look("/mqtt/retained/{name}/body", downloadRetained),

		list("/links", listLinks),
		{get, apiPrefix + "/cluster/members", listMembers, aLogin, pools.operations, []string{"search", "offset", "limit"}, ""},
		change(remove, "/cluster/members/{name}", "remove-member", removeMember),
		work("/cluster/drain", "drain", drain),
		change(post, "/cluster/rejoin", "rejoin", rejoin),
		{get, apiPrefix + "/backup", backUp, aCore, pools.backups, nil, "backup"},

		{get, apiPrefix + "/session", showSession, nothing, nil, nil, ""},
		{post, apiPrefix + "/session", logIn, nothing, nil, nil, ""},
		{remove, apiPrefix + "/session", logOut, nothing, nil, nil, ""},
		{get, apiPrefix + "/session/oidc", leaveForIssuer, nothing, nil, nil, ""},
		{get, callbackPath, returnFromIssuer, nothing, pools.issuers, nil, ""},

		{get, "/metrics", scrape, aLogin, pools.scrapes, nil, ""},
		{get, "/debug/pprof/{$}", listProfiles, aLogin, pools.operations, nil, ""},
		{get, "/debug/pprof/{name}", profile, aLogin, pools.longWork, []string{"seconds", "debug", "gc"}, "profile"},
	}
}

//go:embed openapi.yaml
var documentSource []byte

var document = sync.OnceValues(func() (tree map[string]any, err error) {
	err = yaml.Unmarshal(documentSource, &tree)
	return tree, err
})

func serveDocument(c *call) error {
	return c.reply(document())
}
