package api

import (
	"net/netip"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink"
)

// Summary is the broker's current state. Counters are totals since start-up.
type Summary struct {
	Version       string     `json:"version"`
	UptimeSeconds float64    `json:"uptime_seconds"`
	SetupMode     bool       `json:"setup_mode"`
	Listeners     []Listener `json:"listeners"`
	// CertificateExpires is zero without TLS.
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`

	MQTT Traffic `json:"mqtt"`
	AMQP Traffic `json:"amqp"`
	Contents
	Drops    map[string]uint64 `json:"drops"`
	Refusals map[string]uint64 `json:"refusals"`
	// UnroutableTopics samples the messages that Drops counts as unroutable.
	UnroutableTopics Names `json:"unroutable_topics"`
	// HeadersDropped counts AMQP deliveries whose headers were truncated to fit frame_max.
	HeadersDropped uint64 `json:"headers_dropped"`

	Uplinks []uplink.Status `json:"uplinks"`

	Memory Memory `json:"memory"`
	Disk   Disk   `json:"disk"`
	// Alarms is the active subset of AlarmNames.
	Alarms Names    `json:"alarms"`
	Damage []Damage `json:"damage"`
}

// Listener is an address on which the broker accepts connections.
type Listener struct {
	Protocol string         `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
	TLS      bool           `json:"tls"`
}

// Traffic holds the counters of one protocol. Byte counts cover only payloads.
type Traffic struct {
	Connections   uint64 `json:"connections"`
	Opened        uint64 `json:"connections_opened"`
	Received      uint64 `json:"messages_received"`
	Sent          uint64 `json:"messages_sent"`
	ReceivedBytes uint64 `json:"bytes_received"`
	SentBytes     uint64 `json:"bytes_sent"`
}

// Contents holds object counts and backlogs, summed over virtual hosts.
type Contents struct {
	Sessions      int `json:"sessions"`
	Subscriptions int `json:"subscriptions"`
	Retained      int `json:"retained"`
	Exchanges     int `json:"exchanges"`
	Queues        int `json:"queues"`
	Consumers     int `json:"consumers"`
	// SessionBacklog includes the shared subscriptions, and QueueBacklog the
	// messages that are delayed.
	SessionBacklog Backlog `json:"session_backlog"`
	QueueBacklog   Backlog `json:"queue_backlog"`
}

// Backlog counts the queued messages and bytes, and the unacknowledged deliveries.
type Backlog struct {
	Messages       int64 `json:"messages"`
	Bytes          int64 `json:"bytes"`
	Unacknowledged int64 `json:"unacknowledged"`
}

// Add increases the three totals.
func (b *Backlog) Add(messages, bytes, unacknowledged int64) {
	b.Messages += messages
	b.Bytes += bytes
	b.Unacknowledged += unacknowledged
}

// Memory is the memory usage of the process in bytes.
type Memory struct {
	// Used is the memory that the Go runtime holds. It excludes the executable's code.
	Used int64 `json:"used"`
	// Limit is zero if there is none.
	Limit int64 `json:"limit"`
}

// Disk is the data directory's usage in bytes, and the journal's write counters.
type Disk struct {
	Used     int64 `json:"used"`
	Capacity int64 `json:"capacity"`
	// Spare is the number of bytes that can be written before the disk alarm.
	Spare int64 `json:"spare"`
	// Error is set if the disk usage could not be read.
	Error string `json:"error,omitempty"`
	// Writes counts the journal's group commits. WriteSeconds is their total duration, including fsync.
	Writes       uint64  `json:"writes"`
	WriteSeconds float64 `json:"write_seconds"`
	LostMessages uint64  `json:"lost_messages"`
}

// Damage describes corruption that the store detected in the data directory.
type Damage struct {
	File   string `json:"file"`
	Detail string `json:"detail"`
}

// AlarmNames are in the order of the store's alarm bits.
var AlarmNames = [...]string{"disk", "memory", "journal", "checkpoint"}
