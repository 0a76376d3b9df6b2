package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/logging"
)

// standbyCheckPeriod is how often a broker that shares its store is asked whether it serves.
const standbyCheckPeriod = 50 * time.Millisecond

// reloadedKeys are the settings that SIGHUP brings into effect, beside the log's levels.
var reloadedKeys = []string{"address-settings", "security-settings", "resource-limit-settings"}

// openable gives a port on every interface an address that a browser takes.
var openable = strings.NewReplacer("//0.0.0.0:", "//127.0.0.1:", "//[::]:", "//[::1]:")

// running is the broker of trivium run.
type running struct {
	flags  runFlags
	config trivium.Config // as it was at the start
	log    *logging.Log
	server *trivium.Server
	// guarded says that security-settings are in force.
	guarded bool
}

func serve(command *cobra.Command, flags runFlags) error {
	// Otherwise a SIGHUP during a long recovery would end the process, and the broker
	// would die with whatever reads its log.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)

	file, config, err := flags.load()
	if err != nil {
		return err
	}
	broker := &running{flags: flags, config: config, guarded: len(config.SecuritySettings) > 0}
	if broker.log, err = logging.Open(config.Logging, command.ErrOrStderr()); err != nil {
		return err
	}
	defer broker.log.Close()
	broker.warn(file.Warnings)
	defer tuneCollector()()

	config.Logger = broker.log.Logger
	if broker.server, err = trivium.Start(config); err != nil {
		if errors.Is(err, syscall.EADDRINUSE) {
			err = fmt.Errorf("%w; stop the program that has the port, such as Artemis or another Trivium, or choose others with --listen and --admin", err)
		}
		return broker.ended(file.Locate(err))
	}
	out, standby := newPrinter(command), broker.server.Standby()
	broker.announce(out, standby)
	var look <-chan time.Time
	if config.HAPolicy.Role != "" || config.DatabaseStore.URL != "" {
		look = time.Tick(standbyCheckPeriod)
	}
	for {
		select {
		case <-look:
			if broker.server.Standby() != standby && broker.server.Err() == nil {
				standby = !standby
				broker.announce(out, standby)
			}
		case <-hangups:
			broker.reload()
		case <-command.Context().Done():
			broker.log.Info("stopping")
			return broker.ended(broker.server.Stop())
		case <-broker.server.Done():
			return broker.ended(broker.server.Stop())
		}
	}
}

// ended sees to it that a log file, too, has the reason for a failure.
func (broker *running) ended(err error) error {
	if err != nil && (broker.config.Logging.File != "" || broker.config.Logging.Format == "json") {
		broker.log.Error("the broker has ended", "error", err)
	}
	return err
}

func (broker *running) warn(warnings []string) {
	for _, warning := range warnings {
		broker.log.Warn("the configuration needs a look", "component", "config", "warning", warning)
	}
}

func (broker *running) reload() {
	log := broker.log.With("component", "config")
	file, config, err := broker.flags.load()
	if err == nil && broker.flags.config != "" {
		if len(config.SecuritySettings) == 0 && broker.guarded {
			// So looks a file that is half written, or that a full disk has emptied.
			err = fmt.Errorf("%s has no security-settings any more, which would let every user send and consume everywhere; if that is meant, restart the broker", broker.flags.config)
		} else if err = broker.server.Reload(config); err != nil {
			err = file.Locate(err)
		}
	}
	if err != nil {
		_ = broker.log.Close() // in case the signal came from logrotate
		log.Error("the settings were not reloaded, and the old ones stay", "error", err)
		return
	}
	broker.guarded = len(config.SecuritySettings) > 0
	broker.log.Reload(config.Logging)
	if broker.flags.config == "" {
		log.Info("there is no --config file to reload")
		return
	}
	broker.warn(file.Warnings)
	if keys := changesNeedingRestart(broker.config, config); len(keys) > 0 {
		log.Warn("some changed settings take effect only at the next start", "settings", strings.Join(keys, ", "))
	}
	log.Info("reloaded the settings", "file", broker.flags.config)
}

func changesNeedingRestart(started, now trivium.Config) (keys []string) {
	now.Logging.Level, now.Logging.Components = started.Logging.Level, started.Logging.Components
	for field, value := range reflect.ValueOf(now).Fields() {
		key := field.Tag.Get("yaml")
		if !slices.Contains(reloadedKeys, key) && !reflect.DeepEqual(value.Interface(), reflect.ValueOf(started).FieldByIndex(field.Index).Interface()) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (broker *running) announce(out *printer, standby bool) {
	var rows [][2]string
	for index, url := range broker.server.URLs() {
		served := strings.ToUpper(strings.Join(broker.config.Acceptors[index].Protocols, ", "))
		rows = append(rows, [2]string{cmp.Or(served, "AMQP, MQTT, STOMP"), url})
	}
	if url := broker.server.AdminURL(); url != "" {
		rows = append(rows, [2]string{"Console", openable.Replace(url) + "/"})
	}
	width := 0
	for _, row := range rows {
		width = max(width, len(row[0]))
	}
	for _, row := range rows {
		out.line("%-*s  %s", width, row[0], row[1])
	}
	switch config := settings.WithDefaults(broker.config); {
	case standby:
		out.line("Trivium stands by, and will serve once it has the store.")
	case !*config.PersistenceEnabled:
		out.line("Trivium is ready, without persistence.")
	case config.DatabaseStore.URL != "":
		out.line("Trivium is ready, with its data in PostgreSQL.")
	default:
		out.line("Trivium is ready, with its data in %q.", config.DataDirectory)
	}
}
