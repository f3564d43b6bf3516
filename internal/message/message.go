// Package message defines what a publisher hands to the broker. A message
// keeps the format of the protocol that it was published with, in memory and on disk, and
// is converted only for a consumer of another protocol.
package message

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// Format is the format number of a message: the protocol that its Topic and
// Properties are encoded for. The numbers are stored.
type Format uint8

// The formats.
const (
	MQTT Format = iota
	AMQP
)

// Message is one publish. Its slices are views, usually into a connection's
// read buffer; Share makes a copy that outlives them.
type Message struct {
	Format Format
	// QoS is the MQTT level. For AMQP it is 1 if persistent, else 0.
	QoS    uint8
	Retain bool
	// Priority is AMQP's property, so that queues need not parse for it.
	Priority uint8
	// HasPriority distinguishes an explicit priority of zero from none.
	HasPriority bool
	// Relayed says that the MQTT publisher is another broker, whose claim about the
	// first publisher, in Properties, is trusted.
	Relayed bool
	// HasWholeLevels says that the MQTT message has the user property with which a
	// gateway's uplink restricts it to bindings that match its levels kept whole. It is
	// not stored.
	HasWholeLevels bool

	Arrived clock.Time
	// Expires is when the publisher's own time to live ends; zero is never.
	Expires clock.Time
	// Timestamp is the arrival in Unix seconds. It is informational: no timeout
	// depends on the wall clock.
	Timestamp int64
	ID        ID
	// Owner is the id of the user who published the message. Zero is the operator.
	Owner uint64

	// Exchange is set for AMQP, and for every message with annotations.
	Exchange []byte
	// Topic is the MQTT topic, or the AMQP routing key.
	Topic []byte
	// ClientID and Username name an MQTT publisher.
	ClientID, Username []byte
	// Properties is the block of end-to-end MQTT 5 properties, or of AMQP
	// basic properties, as on the wire.
	Properties []byte
	Payload    []byte
	// Annotations are what the broker added when it dead-lettered or delayed the
	// message. They are merged into the headers on delivery, so Properties never
	// changes. See annotation.go.
	Annotations fieldtable.Table
}

// MaxTTL is RabbitMQ's limit of ten years on a time to live, in milliseconds.
const MaxTTL = 315_360_000_000

// IsRoutedByTopic reports whether Topic is an MQTT topic that routing uses as it
// is. Every other message is routed by a routing key.
func (m *Message) IsRoutedByTopic() bool { return m.Format == MQTT && len(m.Annotations) == 0 }

// Persistent reports whether the message must survive a restart in a durable
// destination.
func (m *Message) Persistent() bool { return m.QoS > 0 }

// Expired reports whether the publisher's time to live has passed. A message
// with a time to live of zero can still reach a consumer that is ready on its arrival.
func (m *Message) Expired(now clock.Time) bool { return m.Expires != 0 && now > m.Expires }

// SetTTL makes the message expire ttl after its arrival.
func (m *Message) SetTTL(ttl time.Duration) { m.Expires = m.Arrived.Add(ttl) }

// listFields lists the variable parts in their stored order.
func (m *Message) listFields() [6]*[]byte {
	return [...]*[]byte{&m.Exchange, &m.Topic, &m.ClientID, &m.Username, &m.Properties, &m.Payload}
}

// Size is the number of bytes in the variable parts.
func (m *Message) Size() int {
	return len(m.Exchange) + len(m.Topic) + len(m.ClientID) + len(m.Username) + len(m.Properties) + len(m.Payload) + len(m.Annotations)
}
