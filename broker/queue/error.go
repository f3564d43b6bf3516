package queue

import (
	"errors"
	"fmt"
)

// ErrorKind classifies a refused operation. Each front end maps it to the codes of
// its protocol.
type ErrorKind uint8

// The error kinds.
const (
	// Invalid is an argument or a state that does not permit the operation.
	Invalid ErrorKind = iota
	NotFound
	// Forbidden is an operation that the user has no permission for.
	Forbidden
	// Locked is a queue that another connection uses exclusively.
	Locked
	// Unsupported is an operation that the queue's type does not have.
	Unsupported
	// LimitExceeded is a configured limit on queues, exchanges or bindings.
	LimitExceeded
	// OutOfMemory is a refusal during the memory alarm. A later retry can succeed.
	OutOfMemory
)

// Error is a refused operation. Its text is RabbitMQ's wherever clients match on it.
type Error struct {
	Kind ErrorKind
	Text string
}

// Errorf returns an *Error with a formatted text.
func Errorf(kind ErrorKind, format string, args ...any) error {
	return &Error{kind, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Text }

// HasKind reports whether err is an *Error of the given kind.
func HasKind(err error, kind ErrorKind) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == kind
}
