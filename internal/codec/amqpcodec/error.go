package amqpcodec

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// ReplyCode says why a channel or connection closes, or why a message is returned.
type ReplyCode uint16

// The reply codes.
const (
	ReplySuccess       ReplyCode = 200
	ContentTooLarge    ReplyCode = 311
	NoRoute            ReplyCode = 312
	NoConsumers        ReplyCode = 313
	ConnectionForced   ReplyCode = 320
	InvalidPath        ReplyCode = 402
	AccessRefused      ReplyCode = 403
	NotFound           ReplyCode = 404
	ResourceLocked     ReplyCode = 405
	PreconditionFailed ReplyCode = 406
	FrameError         ReplyCode = 501
	SyntaxError        ReplyCode = 502
	CommandInvalid     ReplyCode = 503
	ChannelError       ReplyCode = 504
	UnexpectedFrame    ReplyCode = 505
	ResourceError      ReplyCode = 506
	NotAllowed         ReplyCode = 530
	NotImplemented     ReplyCode = 540
	InternalError      ReplyCode = 541
)

var replyNames = map[ReplyCode]string{
	ReplySuccess:       "REPLY_SUCCESS",
	ContentTooLarge:    "CONTENT_TOO_LARGE",
	NoRoute:            "NO_ROUTE",
	NoConsumers:        "NO_CONSUMERS",
	ConnectionForced:   "CONNECTION_FORCED",
	InvalidPath:        "INVALID_PATH",
	AccessRefused:      "ACCESS_REFUSED",
	NotFound:           "NOT_FOUND",
	ResourceLocked:     "RESOURCE_LOCKED",
	PreconditionFailed: "PRECONDITION_FAILED",
	FrameError:         "FRAME_ERROR",
	SyntaxError:        "SYNTAX_ERROR",
	CommandInvalid:     "COMMAND_INVALID",
	ChannelError:       "CHANNEL_ERROR",
	UnexpectedFrame:    "UNEXPECTED_FRAME",
	ResourceError:      "RESOURCE_ERROR",
	NotAllowed:         "NOT_ALLOWED",
	NotImplemented:     "NOT_IMPLEMENTED",
	InternalError:      "INTERNAL_ERROR",
}

// String returns the code's name as RabbitMQ spells it, such as NOT_FOUND.
func (c ReplyCode) String() string {
	if name, ok := replyNames[c]; ok {
		return name
	}
	return strconv.Itoa(int(c))
}

// ClosesConnection reports whether the code is a hard error. Other errors close only their channel.
func (c ReplyCode) ClosesConnection() bool {
	return c >= FrameError || c == ConnectionForced || c == InvalidPath
}

// Error is a protocol error: a reply code, and a text that names the cause.
type Error struct {
	Code ReplyCode
	Text string
}

// Errorf returns an error with the given code and a formatted text.
func Errorf(code ReplyCode, format string, args ...any) *Error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// Error returns the reply text in RabbitMQ's form, "NOT_FOUND - no queue 'q'", which clients match on.
func (e *Error) Error() string { return e.Code.String() + " - " + e.Text }

// AsError returns the protocol error in err. Any other is an internal error.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{InternalError, err.Error()}
}

// ValidateTable returns a syntax error if a table from a peer is malformed.
func ValidateTable(table fieldtable.Table) error {
	if err := table.Validate(); err != nil {
		return &Error{SyntaxError, err.Error()}
	}
	return nil
}
