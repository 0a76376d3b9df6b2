// Package postgrestest runs Debian's PostgreSQL for tests and benchmarks, on a free
// loopback port and in a directory of its own. It is a part of the broker and not
// for import.
package postgrestest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trivium-mq/trivium/internal/freeport"
)

// User owns the server, and needs no password.
const User = "trivium"

// Unhurried are settings with which neither a slow disk nor many brokers at once hold a test up.
// A crash of the server, as opposed to its machine, still loses no commit.
var Unhurried = []string{"fsync=off", "max_connections=300"}

const patience = 2 * time.Minute

// Server is a PostgreSQL server. Its methods are for one goroutine at a time.
type Server struct {
	// Address is HOST:PORT, and stays the same through restarts.
	Address string

	programs, directory string
	settings            []string
	account             *syscall.Credential
	process             *exec.Cmd
	exited              chan struct{}
	releasePort         func()
}

// Start runs a server that ends with the test. Each setting is NAME=VALUE.
func Start(test testing.TB, settings ...string) *Server {
	test.Helper()
	server, err := New("", settings...)
	if err != nil {
		test.Fatalf("starting PostgreSQL: %v", err)
	}
	test.Cleanup(server.Close)
	return server
}

// New runs a server whose directory is in parent, or else in the temporary directory.
func New(parent string, settings ...string) (server *Server, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is not installed: apt-get install postgresql")
	}
	server = &Server{programs: filepath.Dir(found[len(found)-1]), settings: settings}
	if server.directory, err = os.MkdirTemp(parent, "trivium-postgres-"); err != nil {
		return nil, err
	}
	if err := server.create(); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

func (s *Server) create() (err error) {
	// PostgreSQL refuses to run as root.
	if os.Geteuid() == 0 {
		account, err := user.Lookup("postgres")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(account.Uid)
		gid, _ := strconv.Atoi(account.Gid)
		s.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := os.Chown(s.directory, uid, gid); err != nil {
			return err
		}
	}
	initdb := s.command("initdb", "--pgdata", "data", "--username", User, "--auth", "trust", "--no-sync", "--locale", "C", "--encoding", "UTF8")
	if output, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w: %s", err, output)
	}
	if s.Address, s.releasePort, err = freeport.Reserve(); err != nil {
		return err
	}
	return s.launch()
}

func (s *Server) command(program string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(s.programs, program), arguments...)
	command.Dir, command.SysProcAttr = s.directory, &syscall.SysProcAttr{Credential: s.account}
	endWithParent(command.SysProcAttr)
	return command
}

// URL is that of the server's one database.
func (s *Server) URL() string { return URL(s.Address) }

// URL is that of the database behind HOST:PORT, which may be a relay's.
func URL(address string) string {
	return "postgres://" + User + "@" + address + "/postgres?sslmode=disable"
}

// PID is the process id of the server's parent process.
func (s *Server) PID() int { return s.process.Process.Pid }

func (s *Server) launch() error {
	host, port, _ := net.SplitHostPort(s.Address)
	arguments := []string{"-D", "data", "-h", host, "-p", port, "-k", ""}
	for _, setting := range s.settings {
		arguments = append(arguments, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.directory, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	process, exited := s.command("postgres", arguments...), make(chan struct{})
	process.Stdout, process.Stderr = log, log
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.exited = process, exited
	go func() {
		defer close(exited)
		_ = process.Wait()
	}()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		select {
		case <-exited:
			return fmt.Errorf("the server has exited:\n%s", s.Log())
		case <-time.After(20 * time.Millisecond):
		}
		// The file, unlike the port, cannot be another server's.
		if s.ready() {
			return nil
		}
	}
	s.Crash()
	return fmt.Errorf("the server was not ready within %s:\n%s", patience, s.Log())
}

// Exec runs SQL on a connection of its own.
func (s *Server) Exec(statement string, arguments ...any) error {
	return s.connect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statement, arguments...)
		return err
	})
}

// Number returns the one number that a query gives.
func (s *Server) Number(query string, arguments ...any) (number int64, err error) {
	err = s.connect(func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, query, arguments...).Scan(&number)
	})
	return number, err
}

func (s *Server) connect(work func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL())
	if err != nil {
		return err
	}
	return errors.Join(work(ctx, conn), conn.Close(ctx))
}

// Stop ends the sessions and the server in order.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server without a checkpoint, so that the next start recovers.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

// Restart stops the server, if it runs, and starts it on the same data and port.
func (s *Server) Restart() (err error) {
	s.Stop()
	// The processes of a server that was killed may outlast it for a while.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if err = s.launch(); err == nil {
			break
		}
	}
	return err
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	content, _ := os.ReadFile(filepath.Join(s.directory, "log"))
	return string(content)
}

// Close ends the server and removes its data.
func (s *Server) Close() {
	s.Crash()
	if s.releasePort != nil {
		s.releasePort()
	}
	_ = os.RemoveAll(s.directory)
}

// ready reads the server's state from the eighth line of its lock file.
func (s *Server) ready() bool {
	content, _ := os.ReadFile(filepath.Join(s.directory, "data", "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return len(lines) > 7 && lines[0] == strconv.Itoa(s.PID()) && strings.TrimSpace(lines[7]) == "ready"
}
