// Package logging makes the log of trivium run. It is a part of the broker and not for import.
package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	defaultMaxFileSize = 100 << 20
	defaultMaxFiles    = 5
)

// Log is a logger whose levels can change while it is in use.
type Log struct {
	*slog.Logger
	levels atomic.Pointer[levels]
	file   *lumberjack.Logger
}

// Open starts a log from settings that have been checked.
func Open(config settings.Logging, console io.Writer) (*Log, error) {
	log, output := &Log{}, console
	if config.File != "" {
		// Rotation renames whatever has the name, at once if it cannot be opened for writing.
		if info, err := os.Stat(config.File); err == nil && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("the log file %s is a directory, a device or a pipe; name a plain file, or none for standard error alone", config.File)
		}
		log.file = &lumberjack.Logger{
			Filename:   config.File,
			MaxSize:    int(cmp.Or(config.MaxFileSize, defaultMaxFileSize) >> 20),
			MaxBackups: cmp.Or(config.MaxFiles, defaultMaxFiles),
		}
		if _, err := log.file.Write(nil); err != nil {
			return nil, fmt.Errorf("cannot write the log file: %w", err)
		}
		output = both{console, log.file}
	}
	var format slog.Handler = slog.NewTextHandler(output, nil)
	if config.Format == "json" {
		format = slog.NewJSONHandler(output, nil)
	}
	log.levels.Store(newLevels(config))
	log.Logger = slog.New(newHandler(&log.levels, format, defaultComponent))
	return log, nil
}

// Reload takes new levels, and lets go of the file in case another program has moved it.
func (log *Log) Reload(config settings.Logging) {
	log.levels.Store(newLevels(config))
	_ = log.Close() // the next line opens the file again
}

// Close closes the file, if there is one.
func (log *Log) Close() error {
	if log.file == nil {
		return nil
	}
	return log.file.Close()
}

// both is unlike io.MultiWriter in that a closed console does not silence the file.
type both [2]io.Writer

func (writers both) Write(line []byte) (int, error) {
	_, first := writers[0].Write(line)
	_, second := writers[1].Write(line)
	return len(line), errors.Join(first, second)
}
