// Package amqp is the server side of an AMQP 0-9-1 connection and its channels,
// compatible with RabbitMQ. Package broker implements queues and exchanges.
//
// The comments of Connection and channel give the states, invariants and locks.
package amqp

import (
	"cmp"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// Options are the parameters of NewServer.
type Options struct {
	Broker *broker.Broker
	// Version is the broker version reported in connection.start.
	Version string
	Limits
}

// Limits bound the resources that clients can use. A zero field takes the default that its
// comment gives.
type Limits struct {
	// MaxMessageSize bounds a body: 16 MiB.
	MaxMessageSize int
	// MaxChannels is per connection: 2047.
	MaxChannels uint16
	// MaxUnacknowledged is the prefetch limit of a channel that sets none: 250,000.
	MaxUnacknowledged int
	// MaxConnectionUnacknowledged bounds the unacknowledged deliveries of all channels of a
	// connection: 500,000.
	MaxConnectionUnacknowledged int
	// MaxConsumers is per connection, counted by broker.ComputeWeight: 50,000.
	MaxConsumers int
	// Topology bounds the queues, exchanges and bindings of each virtual host.
	Topology broker.Limits
	// MaxPendingBytes bounds a connection's open transactions and partially received messages:
	// 64 MiB, or twice MaxMessageSize if that is larger.
	MaxPendingBytes int
	// MaxTotalPendingBytes bounds the pending bytes of all connections, beyond
	// guaranteedPendingBytes each: four times MaxPendingBytes.
	MaxTotalPendingBytes int64
	// MaxHeldBytes bounds the frames deferred during an alarm for a connection that also
	// consumes. Beyond it, reading pauses, acknowledgements included: 4 MiB.
	MaxHeldBytes int
	// MaxHandshakes bounds the connections that have not completed the handshake: 4096.
	MaxHandshakes int
	// HandshakeTimeout is the time to open a connection: 10 s.
	HandshakeTimeout time.Duration
	// Heartbeat is what the server proposes: 60 s.
	Heartbeat time.Duration
	// ConsumerTimeout is the time to acknowledge a delivery, unless its queue or
	// consumer sets one: 30 minutes.
	ConsumerTimeout time.Duration
}

// WithDefaults returns a copy of l with each zero field set to its default.
func (l Limits) WithDefaults() *Limits {
	l.MaxMessageSize = cmp.Or(l.MaxMessageSize, 16<<20)
	l.MaxChannels = cmp.Or(l.MaxChannels, 2047)
	l.MaxUnacknowledged = cmp.Or(l.MaxUnacknowledged, 250_000)
	l.MaxConnectionUnacknowledged = cmp.Or(l.MaxConnectionUnacknowledged, max(500_000, l.MaxUnacknowledged))
	l.MaxConsumers = cmp.Or(l.MaxConsumers, 50_000)
	l.Topology = l.Topology.WithDefaults()
	l.MaxPendingBytes = cmp.Or(l.MaxPendingBytes, max(64<<20, 2*l.MaxMessageSize))
	l.MaxTotalPendingBytes = cmp.Or(l.MaxTotalPendingBytes, 4*int64(l.MaxPendingBytes))
	l.MaxHeldBytes = cmp.Or(l.MaxHeldBytes, 4<<20)
	l.MaxHandshakes = cmp.Or(l.MaxHandshakes, 4096)
	l.HandshakeTimeout = cmp.Or(l.HandshakeTimeout, 10*time.Second)
	l.Heartbeat = cmp.Or(l.Heartbeat, time.Minute)
	l.ConsumerTimeout = cmp.Or(l.ConsumerTimeout, 30*time.Minute)
	return &l
}

// Server is the transport.Protocol of AMQP listeners. It is safe for concurrent use.
type Server struct {
	broker     *broker.Broker
	gate       *frontend.Gate
	monitor    *monitor.Monitor
	properties fieldtable.Table
	limits     atomic.Pointer[Limits]

	pendingConnections frontend.PendingConnections
	pendingBytes       atomic.Int64
	// isStopping suspends deliveries during shutdown, so that messages requeued by one
	// connection are not delivered to another.
	isStopping atomic.Bool
}

// NewServer returns a server for a broker.
func NewServer(o Options) *Server {
	s := &Server{broker: o.Broker, gate: o.Broker.Gate(), monitor: o.Broker.Monitor(), properties: buildServerProperties(o.Version)}
	s.SetLimits(o.Limits)
	return s
}

// SetLimits changes the limits for new connections, and those of the virtual hosts.
func (s *Server) SetLimits(l Limits) {
	s.limits.Store(l.WithDefaults())
	s.broker.SetLimits(l.Topology)
}

func buildServerProperties(version string) fieldtable.Table {
	var capabilities fieldtable.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities = capabilities.Append(name, fieldtable.BoolValue(true))
	}
	host, _ := os.Hostname() // the name is informational
	return fieldtable.Table(nil).
		Append("capabilities", fieldtable.TableValue(capabilities)).
		Append("cluster_name", fieldtable.StringValue("wrenmq@"+host)).
		Append("copyright", fieldtable.StringValue("The WrenMQ authors")).
		Append("information", fieldtable.StringValue("An MQTT broker that also speaks AMQP 0-9-1")).
		Append("platform", fieldtable.StringValue(runtime.Version())).
		Append("product", fieldtable.StringValue("WrenMQ")).
		Append("version", fieldtable.StringValue(version))
}

// Accept starts a connection.
func (s *Server) Accept(sock *transport.Conn, now clock.Time) transport.Handler {
	c := &Connection{server: s, sock: sock, limits: s.limits.Load(), frameMax: handshakeFrameMax, now: now}
	c.scheduleNoLaterThan(now.Add(c.limits.HandshakeTimeout))
	s.pendingConnections.Add(&c.pendingSlot, c, c.limits.MaxHandshakes)
	return (*handler)(c)
}
