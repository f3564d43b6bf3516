package amqp

import (
	"cmp"
	"slices"

	"github.com/wrenmq/wrenmq/broker"
)

// Describe returns the connection's state, with its channels by number.
func (c *Connection) Describe() broker.ConnectionInfo {
	s := broker.ConnectionInfo{
		Remote: c.sock.RemoteAddr(), Local: c.sock.LocalAddr(), TLS: c.sock.TLS() != nil,
		User: c.userName, Mechanism: c.mechanism, VirtualHost: c.vhostName, ClientProperties: c.properties,
		Opened: c.openedAt, Heartbeat: c.heartbeat, FrameMax: c.frameMax, ChannelMax: int(c.channelMax), Blocked: c.isBlocked.Load(),
	}
	s.Name = s.Remote.String() + " -> " + s.Local.String()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.channels {
		s.Channels = append(s.Channels, ch.describe())
	}
	slices.SortFunc(s.Channels, func(a, b broker.ChannelInfo) int { return cmp.Compare(a.Number, b.Number) })
	return s
}

func (ch *channel) describe() broker.ChannelInfo {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return broker.ChannelInfo{
		Number: ch.number, Confirming: ch.isConfirmMode, Transactional: ch.transaction != nil,
		Prefetch: int(ch.prefetch), GlobalPrefetch: int(ch.globalPrefetch),
		Consumers: len(ch.consumers), Unacknowledged: ch.unacked.count,
		Published: ch.publishedCount.Load(), Confirmed: ch.confirmedCount.Load(), Returned: ch.returnedCount.Load(),
		Delivered: ch.lastDeliveryTag, Acknowledged: ch.acknowledgedCount.Load(),
	}
}

// Channel implements broker.ChannelSink.
func (s *consumerSink) Channel() (broker.Connection, uint16) { return s.channel.conn, s.channel.number }
