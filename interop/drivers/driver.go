package drivers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// maxUnreadLines is far above what any test leaves unread. A broker that sends
// more is in a redelivery loop, and the first lines show that well enough.
const maxUnreadLines = 1024

// Driver is the near end of a running driver. It is safe for concurrent use.
type Driver struct {
	input io.WriteCloser
	wait  func()
	kill  func()
	// ended is closed, with failure set, when the driver's output ends.
	ended   chan struct{}
	failure error

	writing sync.Mutex

	mutex  sync.Mutex
	lastID int
	// inboxes holds requests and connections, which draw their numbers from lastID.
	inboxes map[int]chan Line
}

// Start runs a driver that is a program of its own. Its errors go to standard error.
func Start(command ...string) (*Driver, error) {
	ctx, kill := context.WithCancel(context.Background())
	process := exec.CommandContext(ctx, command[0], command[1:]...)
	process.Stderr = os.Stderr
	input, inputErr := process.StdinPipe()
	output, outputErr := process.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, process.Start()); err != nil {
		kill()
		return nil, err
	}
	driver := newDriver(input, output, func() {
		defer time.AfterFunc(10*time.Second, kill).Stop()
		_ = process.Wait() // Every answer has been judged already.
	})
	driver.kill = kill
	return driver, nil
}

func newDriver(input io.WriteCloser, output io.Reader, wait func()) *Driver {
	driver := &Driver{input: input, wait: wait, ended: make(chan struct{}), inboxes: map[int]chan Line{}}
	go driver.read(output)
	return driver
}

// Close ends the driver and its connections.
func (driver *Driver) Close() {
	driver.input.Close()
	driver.wait()
}

// Kill ends a driver from [Start] as a crash would, with no word to the broker.
func (driver *Driver) Kill() {
	driver.kill()
	<-driver.ended
}

// Ping returns once the driver has loaded its client.
func (driver *Driver) Ping(ctx context.Context) error {
	_, err := driver.call(ctx, Request{Operation: "ping"})
	return err
}

func (driver *Driver) read(output io.Reader) {
	defer close(driver.ended)
	decoder := json.NewDecoder(output)
	for {
		var line Line
		if err := decoder.Decode(&line); err != nil {
			driver.failure = fmt.Errorf("the driver has ended: %w", err)
			return
		}
		number := line.ID
		if number == 0 {
			number = line.Connection
		}
		driver.mutex.Lock()
		select {
		case driver.inboxes[number] <- line:
		default:
		}
		driver.mutex.Unlock()
	}
}

func (driver *Driver) openInbox(size int) (int, chan Line) {
	driver.mutex.Lock()
	defer driver.mutex.Unlock()
	driver.lastID++
	driver.inboxes[driver.lastID] = make(chan Line, size)
	return driver.lastID, driver.inboxes[driver.lastID]
}

func (driver *Driver) closeInbox(number int) {
	driver.mutex.Lock()
	defer driver.mutex.Unlock()
	delete(driver.inboxes, number)
}

func (driver *Driver) call(ctx context.Context, request Request) (Line, error) {
	id, inbox := driver.openInbox(1)
	defer driver.closeInbox(id)
	request.ID = id
	driver.writing.Lock()
	err := json.NewEncoder(driver.input).Encode(request)
	driver.writing.Unlock()
	if err != nil {
		return Line{}, fmt.Errorf("%s: the driver takes no input: %w", request.Operation, err)
	}
	return driver.await(ctx, request.Operation, inbox)
}

func (driver *Driver) await(ctx context.Context, what string, inbox chan Line) (line Line, err error) {
	select {
	case line = <-inbox:
		if line.Error != "" {
			err = errors.New(line.Error)
		}
	case <-driver.ended:
		err = driver.failure
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return Line{}, fmt.Errorf("%s: %w", what, err)
	}
	return line, nil
}
