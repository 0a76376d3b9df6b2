//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
)

// pin chooses a core for the brokers, and moves this process to another.
func (b *bench) pin(ctx context.Context) error {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	if allowed.Count() < 2 {
		return errors.New("the benchmark needs two cores")
	}
	var cores []int
	for core := 0; len(cores) < 2; core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	b.brokerCore, b.generatorCore = cores[0], cores[1]
	runtime.GOMAXPROCS(1)
	// The generator makes little garbage, and a collection would show as latency.
	debug.SetGCPercent(400)
	return execute(ctx, nil, "taskset", "--all-tasks", "--pid", "--cpu-list", strconv.Itoa(b.generatorCore), strconv.Itoa(os.Getpid()))
}

func (b *bench) describeMachine() error {
	processor := "unknown processor"
	information, _ := os.ReadFile("/proc/cpuinfo")
	if found := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(information); found != nil {
		processor = string(found[1])
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	diskRate, err := b.measureDisk()
	if err != nil {
		return err
	}
	fmt.Printf("%s, %d cores, %.0f GiB, %s. The disk writes %.0f MB/s in sequence, synced every 8 MiB.\n\n", processor, runtime.NumCPU(),
		float64(system.Totalram)*float64(system.Unit)/(1<<30), runtime.Version(), diskRate/1e6)
	return nil
}

func (b *bench) measureDisk() (bytesPerSecond float64, err error) {
	file, err := os.Create(filepath.Join(b.scratch, "disk"))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	block := make([]byte, 8*mebibyte)
	_, _ = rand.Read(block)
	blocks, start := b.scaled(64), time.Now()
	for range blocks {
		if _, err := file.Write(block); err != nil {
			return 0, err
		}
		if err := unix.Fdatasync(int(file.Fd())); err != nil {
			return 0, err
		}
	}
	return float64(blocks) * float64(len(block)) / time.Since(start).Seconds(), nil
}

// ownCPU is the processor time of the load generator so far.
func ownCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
