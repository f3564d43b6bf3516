package convert

import (
	"bytes"
	"crypto/sha256"
	"strconv"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// Formats implements broker.Formats for MQTT and AMQP 0-9-1 messages.
type Formats struct{}

// ReadMetadata implements broker.Formats.
func (Formats) ReadMetadata(buffer *message.Buffer, m *message.Message) message.Metadata {
	rendered := RenderAMQP(buffer, m, nil)
	properties := DecodeProperties(rendered)
	return message.Metadata{
		Exchange: rendered.Exchange, RoutingKey: rendered.Topic, Expiration: properties.Expiration, Headers: properties.Headers,
	}
}

// Accept implements broker.Formats. Its errors are *amqpcodec.Error values.
func (Formats) Accept(m *message.Message, publisher *auth.User, vhost, replyAddress string) (fieldtable.Table, error) {
	if m.Format == message.AMQP {
		return acceptAMQP(m, publisher, vhost, replyAddress)
	}
	m.HasWholeLevels = bytes.Contains(m.Properties, []byte(PropertyWholeLevels)) && mqttcodec.Properties(m.Properties).HasUser(PropertyWholeLevels)
	adoptSource(m, publisher)
	return nil, nil
}

// adoptSource gives a message from another broker's uplink an id that is the same
// each time it is sent. Only an impersonator's claim is trusted. Any other id is
// hashed with the publisher and the topic, so it cannot collide with another's.
func adoptSource(m *message.Message, publisher *auth.User) {
	claim, ok := ParseSource(m.Properties)
	switch {
	case !ok:
	// The operator publishes what uplinks receive, which any upstream device may have written.
	case publisher != auth.Operator() && publisher.HasTag(auth.TagImpersonator):
		m.ID, m.Timestamp = claim.ID, claim.Timestamp
		m.Relayed = true
	default:
		input := make([]byte, 0, 256)
		for _, part := range [...][]byte{claim.ID[:], m.Username, m.ClientID, m.Topic} {
			input = varint.AppendBytes(input, part)
		}
		digest := sha256.Sum256(input)
		copy(m.ID[:], digest[:])
	}
}

func acceptAMQP(m *message.Message, publisher *auth.User, vhost, replyAddress string) (fieldtable.Table, error) {
	var properties amqpcodec.Properties
	if err := properties.Decode(m.Properties); err != nil {
		return nil, err
	}
	if err := amqpcodec.ValidateTable(properties.Headers); err != nil {
		return nil, err
	}
	m.QoS, m.Expires = 0, 0
	m.Priority, m.HasPriority = properties.Priority, properties.Has(amqpcodec.HasPriority)
	if properties.DeliveryMode == amqpcodec.Persistent {
		m.QoS = 1
	}
	if properties.Has(amqpcodec.HasUserID) && string(properties.UserID) != publisher.Name() && !publisher.HasTag(auth.TagImpersonator) {
		return nil, amqpcodec.Errorf(amqpcodec.PreconditionFailed,
			"user_id property set to '%s' but authenticated user was '%s'", string(properties.UserID), publisher.Name())
	}
	if properties.Has(amqpcodec.HasExpiration) {
		ttl, err := strconv.ParseInt(string(properties.Expiration), 10, 64)
		if err != nil || ttl < 0 || ttl > message.MaxTTL {
			return nil, amqpcodec.Errorf(amqpcodec.PreconditionFailed,
				"invalid expiration '%s': it must be 0 to %d milliseconds", string(properties.Expiration), int64(message.MaxTTL))
		}
		m.Expires = m.Arrived + clock.Time(ttl)
	}
	if string(properties.ReplyTo) == message.DirectReplyTo {
		if replyAddress == "" {
			return nil, amqpcodec.Errorf(amqpcodec.PreconditionFailed, "fast reply consumer does not exist")
		}
		properties.ReplyTo = []byte(replyAddress)
		m.Properties = properties.Append(nil)
	}
	if hasIdentityHeader(properties.Headers) && !publisher.MayRelayIdentity(vhost) {
		properties.Headers = fieldtable.Table(nil).AppendWithoutFunc(properties.Headers, IsIdentityHeader)
		m.Properties = properties.Append(nil)
	}
	return properties.Headers, nil
}

func hasIdentityHeader(headers fieldtable.Table) bool {
	for name := range headers.All() {
		if IsIdentityHeader(name) {
			return true
		}
	}
	return false
}

// IsIdentityHeader reports whether a header names the MQTT publisher. It ignores
// case, because some consumers' frameworks do.
func IsIdentityHeader(name []byte) bool {
	return hasReservedPrefix(name) && (bytes.EqualFold(name, []byte(HeaderClientID)) || bytes.EqualFold(name, []byte(HeaderUsername)))
}
