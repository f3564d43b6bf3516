package server

import (
	"cmp"

	"github.com/wrenmq/wrenmq/amqp"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/mqtt"
	"github.com/wrenmq/wrenmq/server/config"
)

// bufferBudgetDivisor sets the default buffer budget to an eighth of the memory limit.
// Resized and released buffers add about as much garbage.
const bufferBudgetDivisor = 8

func getTransportLimits(l *config.Limits, memory int64) transport.Limits {
	limits := transport.Limits{
		MaxConnections:   l.MaxConnections,
		HandshakeTimeout: l.HandshakeTimeout.Duration,
		StallTimeout:     l.StallTimeout.Duration,
		BufferBudget:     int64(l.BufferBudget),
	}.WithDefaults()
	if l.BufferBudget == 0 {
		if memory > 0 {
			limits.BufferBudget = min(limits.BufferBudget, memory/bufferBudgetDivisor)
		}
		// Two buffers, each somewhat larger than its message.
		limits.BufferBudget = max(limits.BufferBudget, int64(getMQTTLimits(l).WithDefaults().MaxMessageSize)*5/2)
	}
	return limits
}

func getMQTTLimits(l *config.Limits) mqtt.Options {
	m := &l.MQTT
	o := mqtt.Options{
		MaxMessageSize:   int(l.MaxMessageSize),
		MaxHandshakes:    m.MaxHandshakes,
		MaxConnectSize:   int(m.MaxConnectSize),
		MaxTopicLength:   m.MaxTopicLength,
		MaxTopicLevels:   m.MaxTopicLevels,
		MaxSubscriptions: m.MaxSubscriptions,
		MaxInFlight:      m.MaxInFlight,
		ReceiveMaximum:   m.ReceiveMaximum,
		ConnectTimeout:   m.ConnectTimeout.Duration,
		MaxKeepAlive:     m.MaxKeepAlive.Duration,
		PublishRate:      m.PublishRate,
	}
	if m.MaxTopicAliases != nil {
		o.MaxTopicAliases = cmp.Or(int(*m.MaxTopicAliases), -1)
	}
	return o
}

// pendingBytesDivisor limits AMQP's open transactions and partial bodies to a quarter of
// the memory limit by default. If they could raise the memory alarm, none of them could
// be committed.
const pendingBytesDivisor = 4

func getAMQPLimits(l *config.Limits, memory int64) amqp.Limits {
	a := &l.AMQP
	limits := *amqp.Limits{
		MaxMessageSize:              int(l.MaxMessageSize),
		MaxChannels:                 uint16(a.MaxChannels),
		MaxUnacknowledged:           a.MaxUnacknowledged,
		MaxConnectionUnacknowledged: a.MaxConnectionUnacknowledged,
		MaxConsumers:                a.MaxConsumers,
		Topology:                    broker.Limits{MaxQueues: a.MaxQueues, MaxExchanges: a.MaxExchanges, MaxBindings: a.MaxBindings},
		MaxPendingBytes:             int(a.MaxPendingBytes),
		MaxHeldBytes:                int(a.MaxHeldBytes),
		MaxHandshakes:               a.MaxHandshakes,
		HandshakeTimeout:            a.OpenTimeout.Duration,
		Heartbeat:                   a.Heartbeat.Duration,
		ConsumerTimeout:             a.ConsumerTimeout.Duration,
	}.WithDefaults()
	if a.MaxPendingBytes == 0 && memory > 0 {
		limits.MaxTotalPendingBytes = min(limits.MaxTotalPendingBytes, max(memory/pendingBytesDivisor, 2*int64(limits.MaxMessageSize)))
	}
	return limits
}
