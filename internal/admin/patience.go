package admin

import (
	"io"
	"net/http"
	"time"
)

// stallTimeout is how long one read or write may take. A whole request has no
// limit, since a large body or a backup takes as long as it takes.
const stallTimeout = 30 * time.Second

// writeStepBytes is what a peer must read within stallTimeout.
const writeStepBytes = 64 << 10

// answer is a response whose writes time out, and that knows whether it has begun.
type answer struct {
	http.ResponseWriter
	begun bool
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *answer) extend() {
	_ = http.NewResponseController(a.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout))
}

func (a *answer) WriteHeader(status int) {
	a.begun = true
	a.extend()
	a.ResponseWriter.WriteHeader(status)
}

func (a *answer) Write(data []byte) (written int, err error) {
	a.begun = true
	for written < len(data) && err == nil {
		a.extend()
		var count int
		count, err = a.ResponseWriter.Write(data[written:min(len(data), written+writeStepBytes)])
		written += count
	}
	return written, err
}

func (a *answer) flush() error {
	a.extend()
	return http.NewResponseController(a.ResponseWriter).Flush()
}

// patientBody is a request's body whose reads time out.
type patientBody struct {
	body     io.Reader
	response *answer
	// ended keeps a deadline off the read by which net/http notices a hang-up.
	ended bool
}

func (b *patientBody) Read(into []byte) (int, error) {
	if b.ended {
		return 0, io.EOF
	}
	b.response.extend() // The first read may write "100 Continue".
	limitReading(b.response)
	count, err := b.body.Read(into)
	b.ended = err == io.EOF
	return count, err
}

func limitReading(response http.ResponseWriter) {
	_ = http.NewResponseController(response).SetReadDeadline(time.Now().Add(stallTimeout))
}
