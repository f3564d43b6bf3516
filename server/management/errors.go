package management

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

var errStopping = newUnavailableError("the broker is stopping")

func newNotFoundError(detail string) *api.Error {
	return &api.Error{Status: http.StatusNotFound, Kind: api.KindNotFound, Reason: "Not Found", Detail: detail}
}

func newNoSuchObjectError(kind, name string) *api.Error {
	return newNotFoundError(fmt.Sprintf("%s %q does not exist", kind, name))
}

func newNotAuthorisedError(reason string) *api.Error {
	return &api.Error{Status: http.StatusUnauthorized, Kind: "not_authorised", Reason: reason}
}

func newUnavailableError(reason string) *api.Error {
	return &api.Error{Status: http.StatusServiceUnavailable, Kind: "unavailable", Reason: reason}
}

func newInternalError(reason string) *api.Error {
	return &api.Error{Status: http.StatusInternalServerError, Kind: "internal_server_error", Reason: reason}
}

func newTooLargeError(subject string, limit int) *api.Error {
	reason := fmt.Sprintf("%s is larger than the limit of %d bytes", subject, limit)
	return &api.Error{Status: http.StatusRequestEntityTooLarge, Kind: "too_large", Reason: reason}
}

// toAPIError maps err to an HTTP status and body. An unrecognized error becomes 400.
func toAPIError(err error) *api.Error {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return e
	}
	reason := err.Error()
	if e, ok := errors.AsType[*amqpcodec.Error](err); ok { // invalid message properties
		reason = e.Text
	}
	_, isFileError := errors.AsType[*fs.PathError](err)
	switch {
	case queue.HasKind(err, queue.Forbidden):
		return newNotAuthorisedError(reason)
	case errors.Is(err, auth.ErrNotFound), queue.HasKind(err, queue.NotFound):
		return newNotFoundError(reason)
	case errors.Is(err, auth.ErrExists):
		return &api.Error{Status: http.StatusPreconditionFailed, Kind: api.KindPreconditionFailed, Reason: reason}
	case errors.Is(err, auth.ErrStorage), store.IsUnavailable(err), queue.HasKind(err, queue.OutOfMemory), errors.Is(err, context.Canceled):
		return newUnavailableError(reason)
	case isFileError:
		return newInternalError(reason)
	}
	return &api.Error{Status: http.StatusBadRequest, Kind: api.KindBadRequest, Reason: reason}
}
