package cli

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os/signal"
	"strings"
	"syscall"
	"text/tabwriter"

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
}

func runCommand() *cobra.Command {
	var flags runFlags
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or Ctrl-C.

With no flags it serves on 127.0.0.1 only: 61616 (any protocol), 5672 (AMQP),
61613 (STOMP), 1883 (MQTT) and 8161 (admin). Flags win over the file.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return run(command, flags) },
	}
	command.Flags().StringVar(&flags.config, "config", "", "read the settings from this YAML `FILE`")
	command.Flags().StringVar(&flags.data, "data", "", "keep the data in `DIR` (default ./data)")
	command.Flags().StringArrayVar(&flags.listen, "listen", nil, "serve on this `URL`, such as tcp://127.0.0.1:7000, instead of the other acceptors; may be repeated")
	command.Flags().StringVar(&flags.admin, "admin", "", "serve /healthz on `HOST:PORT`, or off (default "+defaultAdmin+")")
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
			return config, fmt.Errorf("--listen: %w", err)
		}
		if endpoint.Secure() {
			return config, fmt.Errorf("--listen: %s needs certificate-file and key-file, so put it under acceptors in a --config file", endpoint)
		}
		config.Acceptors = append(config.Acceptors, trivium.Acceptor{URL: url})
	}
	if _, err := settings.Check(trivium.Config{Admin: trivium.Admin{Listen: flags.admin}}); err != nil {
		return config, fmt.Errorf("--admin: %q is neither HOST:PORT nor off", flags.admin)
	}
	config.DataDirectory = cmp.Or(flags.data, config.DataDirectory)
	config.Admin.Listen = cmp.Or(flags.admin, config.Admin.Listen, defaultAdmin)
	config.CriticalAnalyzerPolicy = cmp.Or(config.CriticalAnalyzerPolicy, trivium.AnalyzerHalt)
	return config, nil
}

func run(command *cobra.Command, flags runFlags) (err error) {
	file := &configfile.File{}
	if flags.config != "" {
		if file, err = configfile.Read(flags.config); err != nil {
			return err
		}
	}
	config, err := flags.apply(file.Config)
	if err != nil {
		return err
	}
	config.Logger = slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
	// Otherwise the broker would die with whatever reads its log.
	signal.Ignore(syscall.SIGPIPE)
	defer tuneCollector()()

	server, err := trivium.Start(config)
	if err != nil {
		return file.Locate(err)
	}
	announce(command.OutOrStdout(), config, server)
	select {
	case <-command.Context().Done():
		config.Logger.Info("stopping")
	case <-server.Done():
	}
	return server.Stop()
}

func announce(output io.Writer, config trivium.Config, server *trivium.Server) {
	table := tabwriter.NewWriter(output, 0, 0, 2, ' ', 0)
	for index, url := range server.URLs() {
		served := strings.ToUpper(strings.Join(config.Acceptors[index].Protocols, ", "))
		fmt.Fprintf(table, "%s\t%s\n", cmp.Or(served, "AMQP, MQTT, STOMP"), url)
		endpoint, _ := settings.ParseEndpoint(url)
		if address, _ := netip.ParseAddr(endpoint.Host); !address.IsLoopback() && endpoint.Host != "localhost" {
			config.Logger.Warn("this acceptor is open to the network, and the broker asks for no password", "acceptor", url)
		}
	}
	if url := server.AdminURL(); url != "" {
		fmt.Fprintf(table, "Health\t%s/healthz\n", url)
	}
	_ = table.Flush()
	if config = settings.WithDefaults(config); *config.PersistenceEnabled {
		fmt.Fprintf(output, "Trivium is ready, with its data in %q.\n", config.DataDirectory)
	} else {
		fmt.Fprintln(output, "Trivium is ready, without persistence.")
	}
}
