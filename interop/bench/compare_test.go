//go:build linux

package main

import (
	"errors"
	"strings"
	"testing"
)

func TestTableComparesWithTheBestPeer(t *testing.T) {
	measured := func(by *broker, values ...float64) cell {
		result := cell{broker: by}
		for _, value := range values {
			result.samples = append(result.samples, sample{value: value})
		}
		return result
	}
	slow, fast, absent := &broker{name: "slow"}, &broker{name: "fast"}, &broker{name: "absent"}
	rate, latency := &row{title: "rate"}, &row{title: "latency", unit: "µs"}
	got := table([]*row{rate, latency}, map[*row][]cell{
		rate:    {measured(trivium, 1_100_000, 900_000, 1_000_000), measured(slow, 1000), measured(fast, 300_000, 500_000), {broker: absent, err: errMissing}},
		latency: {measured(trivium, 100), measured(slow, 900), measured(fast, 50), {broker: absent, err: errors.New("a|b\nc")}},
	})
	for _, want := range []string{
		"| rate | trivium | 1,000,000/s | ±10% |  |  |  | **2.5×** fast |",
		"|  | absent | missing |",
		"| latency | trivium | 100 µs |  |  |  |  | **0.5×** fast |",
		"|  | absent | failed: `a/b c` |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}
