//go:build !linux

package perf

import (
	"context"
	"time"
)

type alarm struct{}

func newAlarm() (*alarm, error) {
	return &alarm{}, nil
}

func (*alarm) sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (*alarm) close() {}
