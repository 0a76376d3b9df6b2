package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/interop/process"
)

// Memory is small so that backlogs page, and scans are frequent so that unused queues go soon.
const configuration = `
global-max-size: 32MiB
address-queue-scan-period: 2s
acceptors: [{url: "tcp://127.0.0.1:0"}]
admin: {listen: "127.0.0.1:0"}
logging: {level: error}
`

type broker struct {
	process                *process.Process
	folder, address, admin string
}

func startBroker(binary string) (*broker, error) {
	folder, err := os.MkdirTemp("", "trivium-soak")
	if err != nil {
		return nil, err
	}
	started := &broker{folder: folder}
	if binary, err = filepath.Abs(binary); err == nil {
		err = os.WriteFile(filepath.Join(folder, "trivium.yaml"), []byte(configuration), 0o600)
	}
	if err == nil {
		started.process, err = process.Start(folder, binary, "run", "--config", "trivium.yaml")
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(folder))
	}
	if err := started.process.AwaitLine(process.Ready); err != nil {
		return nil, errors.Join(err, started.stop())
	}
	urls := started.process.URLs()
	started.address, started.admin = strings.TrimPrefix(urls["tcp"], "tcp://"), urls["http"]
	return started, nil
}

func (b *broker) stop() error {
	err := b.process.Stop()
	fmt.Fprint(os.Stderr, "\nThe broker's output:\n", b.process.Log())
	return errors.Join(err, os.RemoveAll(b.folder))
}

func (b *broker) call(ctx context.Context, method, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, b.admin+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", method, path, answer)
	}
	return answer, err
}

func (b *broker) usage(ctx context.Context) (used usage, err error) {
	metrics, err := b.call(ctx, http.MethodGet, "/metrics")
	if err != nil {
		return used, err
	}
	for index, name := range []string{"process_resident_memory_bytes", "go_goroutines", "process_open_fds"} {
		_, rest, _ := strings.Cut(string(metrics), "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		if used[index], err = strconv.ParseFloat(value, 64); err != nil {
			return used, fmt.Errorf("metric %s: %w", name, err)
		}
	}
	// Files vanish during the walk.
	return used, filepath.Walk(b.folder, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			used[len(used)-1] += float64(file.Size())
		}
		return nil
	})
}

// account holds the broker's own counts against what the clients received.
func (b *broker) account(ctx context.Context, received int64) (err error) {
	var books report.Overview
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		answer, err := b.call(ctx, http.MethodGet, "/api/v1/overview")
		if err != nil {
			return err
		}
		books = report.Overview{}
		if err := json.Unmarshal(answer, &books); err != nil {
			return err
		}
		if books.Queues+len(books.Connections) == 0 {
			break
		}
	}
	var dropped int64
	for _, count := range books.Drops {
		dropped += count
	}
	fmt.Printf("\nClients received %d messages. The broker has %d acked, %d dropped and %d left, in %d queues and %d bytes of memory.\n",
		received, books.Acked, dropped, books.Messages, books.Queues, books.MemoryBytes)
	if books.Acked != received || dropped+books.Messages+books.MemoryBytes != 0 || books.Queues+len(books.Connections) != 0 {
		return fmt.Errorf("the counts differ, or something is left: %+v", books)
	}
	return nil
}
