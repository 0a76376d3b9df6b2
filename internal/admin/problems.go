package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
)

var (
	errUnauthorized = errors.New("not logged in")
	errMethod       = errors.New("wrong method")
	errBusy         = errors.New("busy")
	errUnavailable  = errors.New("unavailable")
)

// problem is the one shape of every failure.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	status  int
}

var problemKinds = []struct {
	code   string
	status int
	causes []error
}{
	{"unauthorized", http.StatusUnauthorized, []error{errUnauthorized, access.ErrRefused}},
	{"forbidden", http.StatusForbidden, []error{core.ErrForbidden}},
	{"invalid", http.StatusBadRequest, []error{core.ErrInvalid, core.ErrInvalidSelector, core.ErrWrongType}},
	{"not-found", http.StatusNotFound, []error{core.ErrNotFound}},
	{"method-not-allowed", http.StatusMethodNotAllowed, []error{errMethod}},
	{"in-use", http.StatusConflict, []error{core.ErrInUse}},
	{"too-large", http.StatusRequestEntityTooLarge, []error{core.ErrTooLarge}},
	{"busy", http.StatusTooManyRequests, []error{errBusy, access.ErrBusy, core.ErrLimit}},
	{"full", http.StatusInsufficientStorage, []error{core.ErrFull}},
	{"unavailable", http.StatusServiceUnavailable, []error{errUnavailable, core.ErrStopped, context.Canceled}},
}

func problemOf(err error) *problem {
	if errors.Is(err, context.Canceled) {
		// Otherwise the caller has hung up, and reads nothing.
		err = core.ErrStopped
	}
	for _, kind := range problemKinds {
		for _, cause := range kind.causes {
			if errors.Is(err, cause) {
				return &problem{kind.code, err.Error(), kind.status}
			}
		}
	}
	return &problem{"internal", err.Error(), http.StatusInternalServerError}
}

func invalid(format string, arguments ...any) error {
	return fmt.Errorf("%w: %s", core.ErrInvalid, fmt.Sprintf(format, arguments...))
}

func refuse(response http.ResponseWriter, request *http.Request, err error) {
	found, header := problemOf(err), response.Header()
	header.Del("Content-Disposition")
	header.Del("Content-Length")
	switch found.status {
	case http.StatusUnauthorized:
		// A browser answers Basic with a window of its own, over the console's.
		if !strings.HasPrefix(request.UserAgent(), "Mozilla/") {
			header.Add("WWW-Authenticate", `Basic realm="Trivium", charset="UTF-8"`)
		}
		header.Add("WWW-Authenticate", `Bearer realm="Trivium"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusInsufficientStorage:
		header.Set("Retry-After", "1")
	}
	_ = writeJSON(response, found.status, map[string]*problem{"error": found})
}
