// Package monitor counts traffic, dropped messages and refused clients for all parts of
// the broker. It logs them with rate limits, so that no client can flood the log.
package monitor

import (
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// Monitor is safe for concurrent use.
type Monitor struct {
	// Log is for events that the broker or its operator causes.
	Log zerolog.Logger
	// ClientLog is rate-limited, for events that a client can cause.
	ClientLog zerolog.Logger

	MQTT, AMQP Traffic
	// HeadersDropped counts AMQP deliveries whose headers were cut to fit frame_max.
	HeadersDropped atomic.Uint64

	drops      [len(dropReasonNames)]dropCounter
	unroutable topicSampler
	refusals   refusalHistory
}

// Traffic counts for one protocol. Hot paths add once per batch.
type Traffic struct {
	// Opened and Closed count connections that logged in.
	Opened, Closed atomic.Uint64
	// Received and Sent count messages.
	Received, Sent atomic.Uint64
	// ReceivedBytes and SentBytes count their payloads.
	ReceivedBytes, SentBytes atomic.Uint64
}

// clientLinesPerSecond limits ClientLog. Each level has its own limit, so info lines
// cannot displace a warning.
const clientLinesPerSecond = 20

// New returns a monitor that writes to log.
func New(log zerolog.Logger) *Monitor {
	burst := func() zerolog.Sampler { return &zerolog.BurstSampler{Burst: clientLinesPerSecond, Period: time.Second} }
	sampler := zerolog.LevelSampler{InfoSampler: burst(), WarnSampler: burst(), ErrorSampler: burst()}
	return &Monitor{Log: log, ClientLog: log.Sample(sampler)}
}
