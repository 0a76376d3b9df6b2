package brokerxml

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
)

var haPolicy = inside(rules{
	"replication": refused("a backup would have no copy of the messages; use <shared-store>, on a shared directory or on PostgreSQL with <database-store>"),
	"live-only primary-only": inside(rules{
		"scale-down": func(r *reader, to target, e *element) {
			if r.truth(e.child("enabled"), true) {
				refused("a stop would leave the messages on this node; run trivium cluster drain before it, and remove this")(r, to, e)
			}
		},
	}),
	"shared-store": inside(rules{
		"primary master": role("primary"),
		"backup slave":   role("backup"),
		"colocated":      refused("no backup would run; start each backup as a process of its own"),
	}),
})

var roleRules = table(rules{
	"failover-on-shutdown allow-failback":           same,
	"check-for-live-server check-for-active-server": as("check-for-live-server"),
	"failback-delay wait-for-activation":            idle,

	"restart-backup": unless("true", differs("after a failback the backup waits for its turn again")),
	"scale-down":     differs("the backup serves the messages itself; trivium cluster drain moves them"),
})

func role(name string) rule {
	return func(r *reader, top target, e *element) {
		to := top.field("ha-policy")
		r.set(to, "role", e.with(name))
		r.apply(roleRules, to, e)
		r.note(e, "Qpid JMS is not told of the other broker, which needs failover-urls in YAML; list both in the client's failover: URL")
	}
}

var dataSourceRules = table(rules{"url jdbcUrl": jdbcURL, "username user": jdbcUser, "password": same})

var databaseRules = table(rules{
	"jdbc-connection-url":    jdbcURL,
	"jdbc-user":              jdbcUser,
	"jdbc-password":          as("password"),
	"jdbc-lock-expiration":   as("lock-expiration"),
	"jdbc-lock-renew-period": as("lock-renew-period"),
	"message-table-name":     elsewhere,
	"data-source-properties": inside(rules{"data-source-property": func(r *reader, to target, e *element) {
		property := &element{Place: e.Place, name: e.value("key"), text: e.value("value"), parent: e}
		if action, ok := dataSourceRules[property.name]; ok {
			action(r, to, property)
		} else if strings.Contains(strings.ToLower(property.text), "ssl") || strings.HasPrefix(property.name, "ssl") {
			refused("the database might be reached without TLS; put sslmode into the URL, and remove it")(r, to, property)
		} else {
			idle(r, to, property)
		}
	}}),
	`jdbc-driver-class-name data-source-class-name bindings-table-name large-message-table-name page-store-table-name
	node-manager-store-table-name jdbc-network-timeout jdbc-journal-sync-period jdbc-allowed-time-diff jdbc-max-page-size-bytes`: idle,
})

var notSchemaLetters = regexp.MustCompile(`[^a-z0-9]+`)

func databaseStore(r *reader, top target, e *element) {
	to, faults := top.field("database-store"), len(r.errors)
	r.apply(databaseRules, to, e)
	database := &r.Config.DatabaseStore
	if database.URL == "" && len(r.errors) == faults {
		r.fail(e, "names no database; give jdbc-connection-url")
	}
	// Brokers that share a database are told apart by their schema or their tables.
	if tables := e.value("message-table-name"); !strings.EqualFold(tables, "MESSAGES") {
		database.Schema += " " + tables
	}
	if database.Schema = strings.TrimSpace(database.Schema); database.Schema != "" {
		database.Schema = "trivium_" + notSchemaLetters.ReplaceAllString(strings.ToLower(database.Schema), "_")
	}
	r.note(e, "the data is in tables of Trivium's own, in the schema "+cmp.Or(database.Schema, "trivium")+"; Artemis's tables are neither read nor changed")
}

func jdbcUser(r *reader, to target, e *element) {
	if strings.HasPrefix(e.text, "ENC(") {
		e = e.with(r.unmask(e))
	}
	r.set(to, "user", e)
}

// jdbcURL turns the PostgreSQL driver's URL into libpq's. Its errors leave it out, since it may hold a password.
func jdbcURL(r *reader, to target, e *element) {
	rest, isPostgreSQL := strings.CutPrefix(e.text, "jdbc:postgresql:")
	base, query, _ := strings.Cut(rest, "?")
	options, err := url.ParseQuery(query)
	if !isPostgreSQL || err != nil {
		r.fail(e, "is not a PostgreSQL URL, and no other database is supported; write it as in jdbc:postgresql://HOST:5432/DATABASE, or remove <store> to keep the data in files")
		return
	}
	if !strings.HasPrefix(base, "//") {
		base = "//localhost/" + strings.TrimPrefix(base, "/")
	}
	kept := url.Values{}
	if options.Has("ssl") && !strings.EqualFold(options.Get("ssl"), "false") && !options.Has("sslmode") {
		kept.Set("sslmode", "verify-full")
	}
	for _, option := range parameters(e, query).children {
		switch option.text = options.Get(option.name); option.name {
		case "ssl":
		case "user", "password":
			same(r, to, option)
		case "currentSchema":
			r.set(to, "schema", option)
		case "sslmode", "options":
			kept.Set(option.name, option.text)
		case "sslrootcert", "sslcert", "sslkey":
			kept.Set(option.name, resolve(option.text, r.home, r.etc))
		case "channelBinding":
			kept.Set("channel_binding", option.text)
		case "targetServerType":
			kept.Set("target_session_attrs", "read-write")
		case "sslfactory", "sslhostnameverifier", "sslpassword", "socketFactory", "gssEncMode", "authenticationPluginClassName":
			refused("the database would be reached in another way than it asks for; use sslmode and sslrootcert, and remove it")(r, to, option)
		default:
			idle(r, to, option)
		}
	}
	r.set(to, "url", e.with(strings.TrimSuffix("postgres:"+base+"?"+kept.Encode(), "?")))
}
