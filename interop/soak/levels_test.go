package main

import (
	"io"
	"strings"
	"testing"
)

func TestALeakIsFoundAndAWarmUpIsNot(t *testing.T) {
	var history []usage
	for step := range 120 {
		history = append(history, usage{float64(min(step, 30)) * (4 << 20), float64(20 + step/2), float64(30 + step%20), 1 << 28})
	}
	if err := judgeLevels(io.Discard, history); err == nil || strings.Count(err.Error(), "has not") != 1 || !strings.HasPrefix(err.Error(), "Goroutines") {
		t.Errorf("got %v", err)
	}
}
