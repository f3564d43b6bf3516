// Package api defines the JSON bodies of the management API that the server
// (package management) and the command line (package cli) share. It has no
// handlers. JSON field names are released behaviour and must not change.
package api

import "math"

// MaxFeedRate is the highest rate parameter of a live feed, in messages per second.
const MaxFeedRate = 100_000

// SessionNeverExpires is the Client.SessionExpiry of a session without expiry, as in MQTT 5.
const SessionNeverExpires = math.MaxUint32

// The values of Error.Kind that clients test for.
const (
	KindBadRequest         = "bad_request"
	KindNotFound           = "Object Not Found"
	KindPreconditionFailed = "precondition_failed"
)

// Error is the body of the response to a failed request.
type Error struct {
	// Status is the HTTP status code, which is not part of the body.
	Status int    `json:"-"`
	Kind   string `json:"error"`
	Reason string `json:"reason"`
	// Detail names the cause where Reason must equal RabbitMQ's fixed text.
	Detail string `json:"detail,omitempty"`
}

func (e *Error) Error() string {
	if e.Detail != "" {
		return e.Detail
	}
	return e.Reason
}

// Page is the response to a list request with a page parameter.
type Page[T any] struct {
	Items         []T `json:"items"`
	ItemCount     int `json:"item_count"`
	FilteredCount int `json:"filtered_count"`
	TotalCount    int `json:"total_count"`
	Page          int `json:"page"`
	PageCount     int `json:"page_count"`
	PageSize      int `json:"page_size"`
}
