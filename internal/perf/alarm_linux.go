package perf

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm sleeps on a timer descriptor, because the runtime's own timers are late by
// up to a millisecond, which would count as the broker's latency.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (*alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &alarm{descriptor, os.NewFile(uintptr(descriptor), "timer")}, nil
}

func (a *alarm) sleep(ctx context.Context, duration time.Duration) error {
	defer context.AfterFunc(ctx, func() { _ = a.file.SetReadDeadline(time.Now()) })()
	if err := unix.TimerfdSettime(a.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(duration))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a *alarm) close() {
	_ = a.file.Close()
}
