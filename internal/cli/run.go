package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile"
)

const defaultAdmin = "127.0.0.1:8161"

func defaultAcceptors() []trivium.Acceptor {
	return []trivium.Acceptor{
		{URL: "tcp://127.0.0.1:61616"},
		{URL: "tcp://127.0.0.1:5672", Protocols: []string{"amqp"}},
		{URL: "tcp://127.0.0.1:61613", Protocols: []string{"stomp"}},
		{URL: "tcp://127.0.0.1:1883", Protocols: []string{"mqtt"}},
	}
}

type runFlags struct {
	config string
	data   string
	listen []string
	admin  string

	allowAnonymous     bool
	logFormat, logFile string
	logLevels          []string
}

func runCommand() *cobra.Command {
	var flags runFlags
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or Ctrl-C.

With no flags it serves on 127.0.0.1 only: 61616 (any protocol), 5672 (AMQP),
61613 (STOMP), 1883 (MQTT) and 8161 (admin). Flags win over the file.
SIGHUP reads the file again, for its address and security settings and its log levels.`,
		Args: func(_ *cobra.Command, arguments []string) error {
			if len(arguments) > 0 {
				return errors.New("run takes no argument; name a file with --config FILE")
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error { return serve(command, flags) },
	}
	command.Flags().StringVar(&flags.config, "config", "", "read the settings from `FILE`: YAML, or an Artemis broker.xml")
	command.Flags().StringVar(&flags.data, "data", "", "keep the data in `DIR` (default ./data)")
	command.Flags().StringArrayVar(&flags.listen, "listen", nil, "serve on this `URL`, such as tcp://127.0.0.1:7000, instead of the other acceptors; may be repeated")
	command.Flags().StringVar(&flags.admin, "admin", "", "serve the console and the admin API on `HOST:PORT`, or off (default "+defaultAdmin+")")
	command.Flags().BoolVar(&flags.allowAnonymous, "allow-anonymous", false, "let clients in without a login, also from the network")
	command.Flags().StringVar(&flags.logFormat, "log-format", "", "write the log in this `FORMAT`: text or json (default text)")
	command.Flags().StringSliceVar(&flags.logLevels, "log-level", nil, "log from this `LEVEL` up: debug, info, warn or error, or COMPONENT=LEVEL; may be repeated")
	command.Flags().StringVar(&flags.logFile, "log-file", "", "also write the log to `FILE`, and rotate it")
	_ = command.MarkFlagDirname("data")
	return command
}

// apply lays the flags over the file's settings, and this command's defaults beneath.
func (flags runFlags) apply(config trivium.Config) (trivium.Config, error) {
	if len(flags.listen) > 0 {
		config.Acceptors = nil
	} else if len(config.Acceptors) == 0 {
		config.Acceptors = defaultAcceptors()
	}
	for _, url := range flags.listen {
		endpoint, err := settings.ParseEndpoint(url)
		if err != nil {
			return config, usageError("--listen: %w", err)
		}
		if endpoint.Secure() {
			return config, usageError("--listen: %s needs certificate-file and key-file, so put it under acceptors in a --config file", endpoint)
		}
		config.Acceptors = append(config.Acceptors, trivium.Acceptor{URL: url})
	}
	if _, err := settings.Check(trivium.Config{Admin: trivium.Admin{Listen: flags.admin}}); err != nil {
		return config, usageError("--admin: %q is neither HOST:PORT nor off", flags.admin)
	}
	config.DataDirectory = cmp.Or(flags.data, config.DataDirectory)
	config.Admin.Listen = cmp.Or(flags.admin, config.Admin.Listen, defaultAdmin)
	config.CriticalAnalyzerPolicy = cmp.Or(config.CriticalAnalyzerPolicy, trivium.AnalyzerHalt)
	if flags.allowAnonymous {
		config.Logins.AllowAnonymous = true
	}
	return config, flags.applyLogging(&config.Logging)
}

func (flags runFlags) applyLogging(log *trivium.Logging) error {
	given := trivium.Logging{Format: flags.logFormat}
	for _, text := range flags.logLevels {
		if name, level, found := strings.Cut(text, "="); found {
			given.Components = append(given.Components, trivium.ComponentLevel{Name: name, Level: level})
		} else {
			given.Level = text
		}
	}
	if _, err := settings.Check(trivium.Config{Logging: given}); err != nil {
		return usageError("--log-format or --log-level: %w", errors.Unwrap(err))
	}
	log.Format, log.Level, log.File = cmp.Or(given.Format, log.Format), cmp.Or(given.Level, log.Level), cmp.Or(flags.logFile, log.File)
	for _, component := range given.Components {
		log.Components = slices.DeleteFunc(slices.Clone(log.Components), func(other trivium.ComponentLevel) bool { return other.Name == component.Name })
		log.Components = append(log.Components, component)
	}
	return nil
}

// loadConfig reads a file, if one is named, and lays a data directory over it.
func loadConfig(path, dataDirectory string) (file *configfile.File, err error) {
	if file = new(configfile.File); path != "" {
		if file, err = configfile.Read(path); err != nil {
			return nil, err
		}
	}
	file.Config.DataDirectory = cmp.Or(dataDirectory, file.Config.DataDirectory)
	return file, nil
}

// load returns the file, and the checked settings that it and the flags make.
func (flags runFlags) load() (*configfile.File, trivium.Config, error) {
	file, err := loadConfig(flags.config, "")
	if err != nil {
		return nil, trivium.Config{}, err
	}
	config, err := flags.apply(file.Config)
	if err != nil {
		return nil, config, err
	}
	if config, err = settings.Check(config); err != nil {
		return nil, config, file.Locate(err)
	}
	return file, config, nil
}
