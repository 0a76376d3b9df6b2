package cli

import (
	"cmp"
	"context"
	"io"
	"os"

	"golang.org/x/term"
)

// checkedOutput remembers a failed write, so that a result that was lost is not a success.
type checkedOutput struct {
	writer io.Writer
	failed error
}

func (c *checkedOutput) Write(data []byte) (int, error) {
	count, err := c.writer.Write(data)
	c.failed = cmp.Or(c.failed, err)
	return count, err
}

// fileOf returns the file behind a command's input or output, if there is one.
func fileOf(stream any) (*os.File, bool) {
	if checked, ok := stream.(*checkedOutput); ok {
		stream = checked.writer
	}
	file, ok := stream.(*os.File)
	return file, ok
}

func isTerminal(stream any) bool {
	file, ok := fileOf(stream)
	return ok && term.IsTerminal(int(file.Fd()))
}

// untilInterrupted lets Ctrl-C end a read of a pipe whose writer is silent.
func untilInterrupted(ctx context.Context, source io.Reader) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		_, err := interruptible(ctx, func() (int64, error) { return io.Copy(writer, source) })
		// The same Ctrl-C may have ended the source, which must not pass for its end.
		writer.CloseWithError(cmp.Or(ctx.Err(), err))
	}()
	return reader
}
