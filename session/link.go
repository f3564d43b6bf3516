package session

import (
	"net/netip"
	"sync"
	"time"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/topictrie"
)

// Link is a session's connection. Its methods are called on any goroutine, all
// but Wake with the session locked, and must not block.
type Link interface {
	// Send writes a PUBLISH, or returns the reason why the client cannot receive it.
	Send(d *Delivery) (refused monitor.DropReason, sent bool)
	// SendPubrel writes a PUBREL.
	SendPubrel(packetID uint16)
	// Congested reports that the output buffer is over its limit. The connection must call
	// Session.Resume once the buffer has drained.
	Congested() bool
	// Wake makes the connection call Session.Resume, or retry Registry.Connect.
	Wake()
	// Evict makes the connection close and call Session.Disconnect.
	Evict(why Eviction)
	// Peer describes the connection.
	Peer() Peer
}

// Eviction is a reason for the broker to close a connection without a protocol error.
type Eviction uint32

// The evictions.
const (
	TakenOver Eviction = iota + 1
	Kicked
	LoggedOut
)

// Peer describes a connection.
type Peer struct {
	Address     netip.AddrPort
	Version     string
	KeepAlive   time.Duration
	ConnectedAt clock.Time
}

// Delivery describes one PUBLISH to one client. It is valid only during Link.Send.
type Delivery struct {
	// Message is in the format of its origin protocol; the fields below take precedence.
	Message         *message.Message
	Retainer        message.Retainer // of Message
	Topic           []byte
	SubscriptionIDs []uint32
	// Now is set if the message has an expiry.
	Now         clock.Time
	PacketID    uint16
	QoS         uint8
	Retain, Dup bool
	// IsDirect says that the message was just published, and has not been stored.
	IsDirect bool
	// Scratch is a reusable buffer that the link may overwrite and grow.
	Scratch []byte
	// Batch coalesces the link's writes. It is flushed after a sequence of deliveries.
	Batch transport.Batch

	matchedSubscription *subscription // a subscription that matches Topic, or nil if unknown
	permissionCache     auth.PermissionCache
}

// MayReceive reports whether the session's user may read a delivery now. It is
// for Link.Send.
func (s *Session) MayReceive(vhost string, d *Delivery) bool {
	if d.Message.Format == message.AMQP {
		return d.permissionCache.CanBridgeTopic(s.user, auth.Read, vhost, s.clientID, message.UnsafeString(d.Topic))
	}
	if sub := d.matchedSubscription; sub != nil {
		if !sub.readPermission.IsCurrent(s.user) {
			sub.readPermission.Refresh(s.user, vhost, s.clientID, topicFilter(sub.filter))
		}
		if sub.readPermission.IsGranted() {
			return true
		}
	}
	return d.permissionCache.MayAccessTopic(s.user, auth.Read, vhost, s.clientID, message.UnsafeString(d.Topic))
}

// deliveryContext holds the reusable buffers and counters of a sequence of deliveries.
// One goroutine uses it at a time.
type deliveryContext struct {
	Delivery
	matched              []*subscription
	topicBuffer          []byte       // a routing key converted to a topic
	completedItems       []store.Item // to be removed from the backlog in one call
	completedSharedItems []sharedItem // to be removed from their groups once the session is unlocked
	tx                   store.Tx

	sentCount, sentBytes uint64
}

var deliveryContextPool = sync.Pool{New: func() any { return new(deliveryContext) }}

func acquireDeliveryContext() *deliveryContext { return deliveryContextPool.Get().(*deliveryContext) }

func (c *deliveryContext) release(m *monitor.Monitor) {
	c.flush(m)
	deliveryContextPool.Put(c)
}

// flush flushes the batched writes and adds the deliveries to the broker's counters.
func (c *deliveryContext) flush(m *monitor.Monitor) {
	if c.sentCount > 0 {
		c.Batch.End()
		m.MQTT.Sent.Add(c.sentCount)
		m.MQTT.SentBytes.Add(c.sentBytes)
		c.sentCount, c.sentBytes = 0, 0
	}
	c.Message = nil
	c.Retainer = nil
	c.Topic = nil
	c.matchedSubscription = nil
	clear(c.matched[:cap(c.matched)])
}

// send passes the prepared delivery to link.
func (c *deliveryContext) send(link Link, retainer message.Retainer, options deliveryOptions, dup bool) (refused monitor.DropReason, sent bool) {
	c.Retainer = retainer
	c.QoS = options.qos()
	c.Retain = options&optionRetain != 0
	c.PacketID = options.packetID()
	c.Dup = dup
	refused, sent = link.Send(&c.Delivery)
	if sent {
		c.sentCount++
		c.sentBytes += uint64(len(c.Message.Payload))
	}
	return refused, sent
}

// accepts reports whether a message that matches sub is to be sent for it.
func (sub *subscription) accepts(m *message.Message) bool {
	// [MQTT-3.8.3-3]
	return sub.flags&removed == 0 && (sub.flags&noLocal == 0 || string(m.ClientID) != sub.session.clientID)
}

// findHighestQoS returns the subscription with the highest QoS that accepts m, or nil,
// and whether any that accepts m has Retain As Published.
func findHighestQoS(subs []*subscription, m *message.Message) (best *subscription, keepRetainFlag bool) {
	for _, sub := range subs {
		if sub.accepts(m) {
			keepRetainFlag = keepRetainFlag || sub.flags&retainAsPublished != 0
			if best == nil || sub.qos > best.qos {
				best = sub
			}
		}
	}
	return best, keepRetainFlag
}

// prepareDelivery prepares one copy of m for a session's matching subscriptions, with
// the identifiers of all of them [MQTT-3.3.4-4]. If topic is nil, m has a routing key,
// which is converted according to the subscription with the highest QoS
// [MQTT-3.3.2-3].
func (c *deliveryContext) prepareDelivery(m *message.Message, topic []byte, subs []*subscription) {
	isRoutingKey := topic == nil
	if isRoutingKey {
		topic = c.convertKeyToTopic(m, subs)
	}
	c.Message = m
	c.Topic = topic
	c.SubscriptionIDs = c.SubscriptionIDs[:0]
	c.matchedSubscription = nil
	for _, sub := range subs {
		c.matchedSubscription = sub
		if sub.id != 0 && sub.accepts(m) && (!isRoutingKey || topictrie.MQTT.Matches(topicFilter(sub.filter), topic)) {
			c.SubscriptionIDs = append(c.SubscriptionIDs, sub.id)
		}
	}
}

func (c *deliveryContext) convertKeyToTopic(m *message.Message, subs []*subscription) []byte {
	if best, _ := findHighestQoS(subs, m); best != nil {
		c.topicBuffer, _ = topictrie.MQTT.AppendKeyTopic(c.topicBuffer[:0], topicFilter(best.filter), m.Topic)
		return c.topicBuffer
	}
	// The subscription was removed while the message was queued.
	c.topicBuffer = append(c.topicBuffer[:0], m.Topic...)
	for i, b := range c.topicBuffer {
		if b == '.' {
			c.topicBuffer[i] = '/'
		}
	}
	return c.topicBuffer
}

// getExactTopic returns the topic of m, or nil if m has only a routing key.
func (r *Registry) getExactTopic(m *message.Message) []byte {
	if m.Format == message.MQTT {
		return m.Topic
	}
	return r.Host.ExactTopic(m)
}

// prepareQueuedDelivery is prepareDelivery for a queued message. It matches the
// subscriptions again, because a backlog does not record which ones matched.
func (s *Session) prepareQueuedDelivery(c *deliveryContext, m *message.Message, options deliveryOptions) {
	topic, shared := s.registry.getExactTopic(m), options&optionShared != 0
	switch {
	case topic == nil:
		s.subscriptions.match(c, m.Topic, true, shared)
	case s.subscriptions.mayHaveIdentifiers():
		s.subscriptions.match(c, topic, false, shared)
	default:
		c.matched = c.matched[:0]
	}
	if shared { // each group sends its own copy
		c.matched = c.matched[:min(len(c.matched), 1)]
	}
	c.prepareDelivery(m, topic, c.matched)
}
