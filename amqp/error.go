package amqp

import (
	"errors"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

var replyCodes = map[queue.ErrorKind]amqpcodec.ReplyCode{
	queue.Invalid:       amqpcodec.PreconditionFailed,
	queue.NotFound:      amqpcodec.NotFound,
	queue.Forbidden:     amqpcodec.AccessRefused,
	queue.Locked:        amqpcodec.ResourceLocked,
	queue.Unsupported:   amqpcodec.NotImplemented,
	queue.LimitExceeded: amqpcodec.PreconditionFailed,
	// Clients treat this code as temporary, and connect again.
	queue.OutOfMemory: amqpcodec.ResourceError,
}

// toProtocolError returns err with the reply code that RabbitMQ uses for it.
func toProtocolError(err error) *amqpcodec.Error {
	if rejected, ok := errors.AsType[*broker.Error](err); ok {
		return &amqpcodec.Error{Code: replyCodes[rejected.Kind], Text: rejected.Text}
	}
	return amqpcodec.AsError(err)
}

// refusalError is an error with an explicit refusal kind, for cases where the reply code
// does not determine it.
type refusalError struct {
	error
	kind monitor.RefusalKind
}

func (r refusalError) Unwrap() error { return r.error }

func newLimitError(code amqpcodec.ReplyCode, format string, args ...any) error {
	return refusalError{amqpcodec.Errorf(code, format, args...), monitor.RefusedLimit}
}

// reportError logs an error that closes a channel or the connection, and counts it if it
// is a refusal.
func (c *Connection) reportError(event string, err error) {
	r, classified := errors.AsType[refusalError](err)
	isLimitError := queue.HasKind(err, queue.LimitExceeded) || queue.HasKind(err, queue.OutOfMemory)
	protocolError := toProtocolError(err)
	err = protocolError
	switch code := protocolError.Code; {
	case classified:
		c.recordRefusal(r.kind, err.Error())
	case isLimitError:
		c.recordRefusal(monitor.RefusedLimit, err.Error())
	case code == amqpcodec.AccessRefused:
		c.recordRefusal(monitor.RefusedPermission, err.Error())
	case code.ClosesConnection() && code != amqpcodec.ConnectionForced:
		c.recordRefusal(monitor.RefusedProtocol, err.Error())
	default:
		c.logEvent(event, err)
	}
}

func (c *Connection) recordRefusal(kind monitor.RefusalKind, reason string) {
	c.server.monitor.Refuse(monitor.Refusal{Kind: kind, Protocol: "amqp", Address: c.sock.RemoteAddr(), User: c.userName, Reason: reason})
}

func (c *Connection) logEvent(event string, cause error) {
	c.server.monitor.ClientLog.Info().Str("protocol", "amqp").Stringer("address", c.sock.RemoteAddr()).
		Str("user", monitor.TruncateText(c.userName)).Str("reason", monitor.TruncateText(cause.Error())).Msg(event)
}
