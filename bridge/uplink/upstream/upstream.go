// Package upstream is the interface between an uplink and the client of one
// upstream protocol, and the transport that all clients share.
//
// The uplink dials a Conn and calls Client.Serve. The client logs in and calls back
// into its Host, which owns the backlog and the local broker. A client uses neither.
package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

// Client speaks one protocol for one uplink. It outlives its connections.
type Client interface {
	// Serve logs in on conn and transfers messages until conn fails or ctx ends.
	// It returns a non-nil error. Calls with different directions may be concurrent.
	Serve(ctx context.Context, conn *Conn, direction Direction) error
}

// Direction says which messages a connection carries.
type Direction string

// The directions.
const (
	Up   Direction = "up"
	Down Direction = "down"
	Both Direction = "both"
)

// Host is the uplink as its Client sees it. It is safe for concurrent use.
type Host interface {
	// Send publishes the backlog until publisher or ctx ends. It returns a
	// *Rejection if a message ended the publisher, so that a new one can make progress.
	Send(ctx context.Context, conn *Conn, publisher Publisher) error
	// Receive publishes the deliveries of queue locally, and passes each to settle
	// once it is durable or rejected. Calls of settle are sequential, but deliveries may
	// be out of order. Receive returns nil once queue is closed and all are settled.
	Receive(ctx context.Context, queue *ReceiveQueue, settle func([]*Delivery)) error
	// IsReceiveStalled reports whether the local broker refuses messages for now.
	IsReceiveStalled() bool

	// State returns the stored state, and UpdateState changes it.
	State() State
	UpdateState(update func(*State))

	// ReportError sets the uplink's last error and logs it.
	ReportError(err error)
	// ReportSession records the upstream session of a new connection. An expiry of
	// zero is unlimited. It returns whether an earlier session was lost.
	ReportSession(isPresent bool, expiry time.Duration) (isLost bool)
	// SetStalled sets or clears one reason for the state "stalled".
	SetStalled(reason StallReason, isStalled bool)
	// CountDrops counts messages that are discarded.
	CountDrops(reason monitor.DropReason, count int64)
}

// Config is the part of an uplink's settings that clients use. Defaults are applied.
type Config struct {
	ClientID string
	// Identity is random, and tells this uplink from all others.
	Identity string
	// Exchange is the topic exchange of an AMQP upstream.
	Exchange string
	Prefix   string
	// Filters are the down filters, each with Prefix.
	Filters []string
	// FiltersOverlap is set if a topic may match both an up and a down filter.
	FiltersOverlap bool

	KeepAlive, GracePeriod time.Duration
	Window, MaxMessageSize int
	// Now reads the broker's clock.
	Now func() clock.Time
}

// State is what an uplink has created upstream. It survives restarts.
type State struct {
	// Filters may still be subscribed upstream. They include Config.Filters.
	Filters []string
	// SessionClientID is the client id whose session or queue exists upstream, or "".
	SessionClientID string
	// HasEchoFilter is set while an AMQP upstream has the echo filter's exchanges.
	HasEchoFilter bool
}

// FindStaleFilters returns the filters of s that are not in current.
func (s State) FindStaleFilters(current []string) []string {
	return slices.DeleteFunc(slices.Clone(s.Filters), func(filter string) bool { return slices.Contains(current, filter) })
}

// StallReason says why messages wait although the uplink is connected. The values are bits.
type StallReason uint8

// The stall reasons.
const (
	StallMessagesHeld StallReason = 1 << iota
	StallUpstreamBlocked
	StallNotSubscribed
	StallLocalBackpressure
)

// MaxTag is the highest tag of a publish. MQTT packet ids above it are free for other requests.
const MaxTag = 65000

// Publisher sends messages upstream: it is an AMQP channel or an MQTT connection.
// One goroutine calls its methods.
type Publisher interface {
	Capabilities() Capabilities
	// Publish sends m under a tag from 1 to MaxTag. It returns a *Rejection, without
	// sending, if the upstream cannot accept m. After any other error, Results closes
	// soon. It clears m.Retain if it sends m without that flag.
	Publish(tag uint16, m *message.Message) error
	// Results has capacity for a whole window, and is closed when the publisher ends.
	Results() <-chan Result
	// Err says why Results is closed: a *Rejection if a message in flight may be the cause.
	Err() error
}

// Capabilities are the limits of a Publisher.
type Capabilities struct {
	// Protocol is the form that Publish takes messages in.
	Protocol message.Format
	// Window is the most messages in flight.
	Window int
	// HasBackpressure is false if the upstream may discard what it has acknowledged
	// when messages arrive faster than its subscribers read them.
	HasBackpressure bool
}

// Outcome is the upstream's response to one message.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota // no response yet
	Accepted
	NoSubscribers // acknowledged, but stored only if it is retained
	Busy          // the upstream accepts nothing for now, as with a full queue
	Unroutable    // the upstream does not accept this topic for now
	Rejected      // the upstream will never accept this message
)

// Result is the outcome of the message that was published with Tag.
type Result struct {
	Tag     uint16
	Outcome Outcome
	Reason  string
}

// Rejection is the error for a message that the upstream cannot accept.
type Rejection struct {
	Reason string
	// AppliesToTopic is set if every message with the same topic would be rejected.
	AppliesToTopic bool
	// IsAmbiguous is set if the connection may have ended for another cause than a
	// message. The sender then parks a message only if it repeatedly ends a connection.
	// From Publish, it says that the rejection is inferred from such failures.
	IsAmbiguous bool
	// OnConfirmed, unless nil, is called when the sender attributes an ambiguous
	// rejection to the last message published. It returns whether the content of that
	// message explains the rejection, which rules out its topic as the cause.
	OnConfirmed func() (isExplained bool)
}

func (r *Rejection) Error() string { return r.Reason }

// AsRejection returns the *Rejection in err's chain, if there is one.
func AsRejection(err error) (*Rejection, bool) { return errors.AsType[*Rejection](err) }

// Sleep waits for duration, and returns false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
