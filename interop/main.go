// Command interop runs the interop matrix against a Trivium of its own, or
// against any broker's URLs. docs/interop.md is its manual.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/interop/matrix"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		if !errors.Is(err, errCellsFailed) {
			fmt.Fprintln(os.Stderr, "interop:", err)
		}
		os.Exit(1)
	}
}

var errCellsFailed = errors.New("some cells failed")

func run(arguments []string, output io.Writer) (err error) {
	options := matrix.Options{Broker: matrix.Broker{URLs: map[matrix.Endpoint]string{}}}
	flags := flag.NewFlagSet("interop", flag.ExitOnError)
	names := func(name, usage string, lists ...*[]string) {
		flags.Func(name, usage+", as `NAMES` with commas between", func(value string) error {
			for _, list := range lists {
				*list = append(*list, strings.FieldsFunc(value, func(character rune) bool { return character == ',' || character == ' ' })...)
			}
			return nil
		})
	}
	names("clients", "only these clients", &options.Senders, &options.Receivers)
	names("senders", "only these senders", &options.Senders)
	names("receivers", "only these receivers", &options.Receivers)
	names("scenarios", "only these scenarios", &options.Scenarios)
	for _, endpoint := range matrix.Endpoints {
		flags.Func(string(endpoint), "test the broker that serves "+string(endpoint)+" at this `URL`", func(value string) (err error) {
			options.Broker.URLs[endpoint], err = matrix.ParseURL(value)
			return err
		})
	}
	flags.Func("restart", "a shell `COMMAND` that restarts that broker and ends once it serves", func(command string) error {
		options.Broker.Restart = func() error {
			shell := exec.Command("sh", "-c", command)
			shell.Stderr = os.Stderr
			return shell.Run()
		}
		return nil
	})
	flags.StringVar(&options.Broker.Name, "name", "the broker", "that broker's `NAME` in the report")
	flags.StringVar(&options.User, "user", "", "log in as this `USER`, with the password in INTEROP_PASSWORD")
	flags.StringVar(&options.AuthorityFile, "authority", "", "the PEM `FILE` that tls:// and wss:// trust")
	flags.StringVar(&options.MQTTQueuePrefix, "mqtt-queue-prefix", "$queue/", "the `PREFIX` under which MQTT consumes a queue; if empty, AMQP creates the queue first")
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Second, "how long one step of a scenario may take")
	flags.StringVar(&options.Root, "root", ".", "the repository's `FOLDER`")
	clustered := flags.Bool("cluster", false, "run two nodes, with the senders on one and the receivers on the other")
	var binary string
	flags.Func("binary", "run Trivium from this `FILE`, and not inside the runner", func(value string) (err error) {
		binary, err = filepath.Abs(value)
		return err
	})
	folder := flags.String("report", "build/report", "the `FOLDER` for index.html and junit.xml")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; -help lists the flags", flags.Arg(0))
	}
	options.Password = os.Getenv("INTEROP_PASSWORD")

	if (*clustered || binary != "") && len(options.Broker.URLs) > 0 {
		return errors.New("-cluster and -binary start brokers of their own, and take no URL")
	}
	if len(options.Broker.URLs) == 0 {
		broker, startErr := startOwnBroker(binary, *clustered)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, broker.stop()) }()
		options.Broker = broker.forMatrix()
	}
	report, err := matrix.Run(options)
	if err != nil {
		return err
	}
	if err := save(report, *folder); err != nil {
		return err
	}
	fmt.Fprintf(output, "%s\nThe report is %s\n%s\n", report.Text(), filepath.Join(*folder, "index.html"), report.Results.Tally())
	switch {
	case len(report.Results.With(matrix.Failed)) > 0:
		return errCellsFailed
	case len(report.Results.With(matrix.Passed)) == 0:
		return errors.New("no cell ran")
	}
	return nil
}

func save(report *matrix.Report, folder string) error {
	var page, junit bytes.Buffer
	if err := errors.Join(report.WriteHTML(&page), report.WriteJUnit(&junit), os.MkdirAll(folder, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(folder, "index.html"), page.Bytes(), 0o644),
		os.WriteFile(filepath.Join(folder, "junit.xml"), junit.Bytes(), 0o644),
	)
}
