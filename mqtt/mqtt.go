// Package mqtt implements the protocol rules of one MQTT connection, in versions 3.1,
// 3.1.1 and 5.0. It turns packets into calls on a session and a bridge, and their
// results and deliveries into packets.
//
// Clause ids are those of MQTT 5.0 unless marked otherwise.
package mqtt

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/frontend"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/session"
)

// Options are the limits of all MQTT connections. A zero field has its default.
type Options struct {
	// MaxMessageSize is the largest payload: 16 MiB.
	MaxMessageSize int
	// MaxConnectSize is the largest CONNECT, and so all that a client can make
	// the broker hold before it has logged in: 128 KiB.
	MaxConnectSize int
	// MaxHandshakes bounds the connections that have yet to log in: 16,384. A
	// CONNECT counts once more for each 4 KiB.
	MaxHandshakes int
	// MaxTopicLength, 8 KiB, and MaxTopicLevels, 256, bound topics and filters.
	MaxTopicLength, MaxTopicLevels int
	// MaxSubscriptions is for each session: 100,000.
	MaxSubscriptions int
	// MaxInFlight is how many QoS 1 and 2 messages a client is sent before it
	// must acknowledge one, unless it asks for fewer: 1,024.
	MaxInFlight int
	// ReceiveMaximum is the same for the other direction: 4,096.
	ReceiveMaximum int
	// MaxTopicAliases is for each direction: 64. A negative number allows none.
	MaxTopicAliases int
	// ConnectTimeout is the time for sending CONNECT: 30 s.
	ConnectTimeout time.Duration
	// MaxKeepAlive is imposed on MQTT 5 clients that ask for more, or for none.
	// By default they get what they ask for.
	MaxKeepAlive time.Duration
	// PublishRate is how many messages a second are read from one client. By
	// default there is no limit.
	PublishRate int
}

// WithDefaults returns the limits that are in force for o.
func (o Options) WithDefaults() Options {
	o.MaxMessageSize = min(cmp.Or(o.MaxMessageSize, 16<<20), mqttcodec.MaxSize-publishOverhead)
	o.MaxConnectSize = cmp.Or(o.MaxConnectSize, 128<<10)
	o.MaxHandshakes = cmp.Or(o.MaxHandshakes, 16_384)
	o.MaxTopicLength = cmp.Or(o.MaxTopicLength, 8<<10)
	o.MaxTopicLevels = cmp.Or(o.MaxTopicLevels, 256)
	o.MaxSubscriptions = cmp.Or(o.MaxSubscriptions, 100_000)
	o.MaxInFlight = min(cmp.Or(o.MaxInFlight, 1024), session.MaxWindow)
	o.ReceiveMaximum = min(cmp.Or(o.ReceiveMaximum, 4096), math.MaxUint16)
	o.MaxTopicAliases = min(max(cmp.Or(o.MaxTopicAliases, 64), 0), math.MaxUint16)
	o.ConnectTimeout = cmp.Or(o.ConnectTimeout, 30*time.Second)
	o.MaxKeepAlive = min(o.MaxKeepAlive, math.MaxUint16*time.Second)
	return o
}

const (
	// publishOverhead is the allowance for a topic and properties in addition to the
	// largest payload.
	publishOverhead = 64 << 10
	// maxControlPacketBytes bounds the packets that are neither CONNECT nor PUBLISH.
	maxControlPacketBytes = 1 << 20
	// maxClientIDBytes lets the id fit in a presence topic.
	maxClientIDBytes = 4 << 10
)

func (o *Options) maxPacketSize() int { return o.MaxMessageSize + publishOverhead }

// describeTopicLimitViolation describes the limit that a topic or filter exceeds, or
// returns "".
func (o *Options) describeTopicLimitViolation(topic []byte) string {
	switch {
	case len(topic) > o.MaxTopicLength:
		return fmt.Sprintf("a topic of %d bytes is longer than the limit of %d", len(topic), o.MaxTopicLength)
	case len(topic) >= o.MaxTopicLevels && bytes.Count(topic, []byte("/")) >= o.MaxTopicLevels:
		return fmt.Sprintf("a topic of %d levels exceeds the limit of %d", bytes.Count(topic, []byte("/"))+1, o.MaxTopicLevels)
	}
	return ""
}

// Server holds the state that all MQTT listeners share.
type Server struct {
	*bridge.Registry
	options atomic.Pointer[Options]
	gate    *frontend.Gate
	pending frontend.PendingConnections
	// deferredBytes is the memory of all connections' deferred publishes.
	deferredBytes atomic.Int64
}

// NewServer returns a server for the virtual hosts of a registry.
func NewServer(bridges *bridge.Registry, o Options) *Server {
	s := &Server{Registry: bridges, gate: bridges.Broker.Gate()}
	s.SetOptions(o)
	return s
}

// SetOptions changes the limits. Those that a CONNACK announces should not be
// lowered while clients are connected.
func (s *Server) SetOptions(o Options) { s.options.Store(new(o.WithDefaults())) }

// ListenerOptions are the settings of one listener.
type ListenerOptions struct {
	// VHost is for the clients whose user name gives none. The default is "/".
	VHost string
	// AnonymousUser, if set, is the user of clients that present no credentials.
	AnonymousUser string
}

type listener struct {
	*Server
	ListenerOptions
}

// Protocol returns the connection handler factory for a listener.
func (s *Server) Protocol(o ListenerOptions) transport.Protocol {
	o.VHost = cmp.Or(o.VHost, broker.DefaultVHost)
	return &listener{s, o}
}

func (l *listener) Accept(t *transport.Conn, now clock.Time) transport.Handler {
	o := l.options.Load()
	t.SetDeadline(now.Add(o.ConnectTimeout))
	c := &conn{transport: t, listener: l, handshake: handshakePool.Get().(*handshake), maxPacketSize: mqttcodec.MaxSize}
	l.pending.Add(&c.handshake.slot, (*link)(c), o.MaxHandshakes)
	return c
}
