package mqttclient

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

func (c *connection) Capabilities() upstream.Capabilities {
	return upstream.Capabilities{Protocol: message.MQTT, Window: c.limits.window, HasBackpressure: c.limits.hasBackpressure}
}

func (c *connection) Results() <-chan upstream.Result { return c.results }

func (c *connection) Publish(tag uint16, m *message.Message) error {
	if m.Retain && !c.limits.hasRetain { // [MQTT-3.2.2-14]
		m.Retain = false
		if !c.hasReportedRetain {
			c.hasReportedRetain = true
			c.host.ReportError(errors.New("the upstream does not support retained messages, so they are sent without the retain flag"))
		}
	}
	publish := mqttcodec.Publish{Topic: m.Topic, Payload: m.Payload, Properties: m.Properties, PacketID: tag, QoS: 1, Retain: m.Retain}
	if m.Expires != 0 {
		const millisecondsPerSecond = int64(time.Second / time.Millisecond)
		seconds := (int64(m.Expires-m.Arrived) + millisecondsPerSecond - 1) / millisecondsPerSecond
		publish.MessageExpiry = uint32(min(max(seconds, 1), math.MaxUint32))
		publish.HasMessageExpiry = true
	}
	textErr := checkControlCharacters(m)
	switch size := publish.Size(mqttcodec.V5); {
	case len(m.Topic) > math.MaxUint16:
		return &upstream.Rejection{Reason: fmt.Sprintf("with the prefix its topic has %d bytes, but MQTT allows %d", len(m.Topic), math.MaxUint16)}
	case size > c.limits.maxPacketSize:
		return &upstream.Rejection{Reason: fmt.Sprintf("its packet of %d bytes is larger than the upstream's limit of %d", size, c.limits.maxPacketSize)}
	case textErr != nil && c.rejectsControlCharacters:
		return &upstream.Rejection{Reason: "the upstream closes the connection on such a message: " + textErr.Error(), IsAmbiguous: true}
	}
	c.lastTextErr = textErr
	c.publishBuffer = publish.Append(c.publishBuffer[:0], mqttcodec.V5)
	_, err := c.conn.Write(c.publishBuffer)
	if len(c.publishBuffer) > upstream.ChunkSize {
		c.publishBuffer = nil
	}
	return err
}

// Err classifies the end of the connection.
func (c *connection) Err() error {
	disconnect, isDisconnect := errors.AsType[*disconnectError](c.readErr)
	switch {
	case isDisconnect && isMessageFault(disconnect.code):
		return &upstream.Rejection{Reason: disconnect.text}
	case isDisconnect && !mayBeMessageFault(disconnect.code), !isDisconnect && !errors.Is(c.readErr, upstream.ErrClosedByUpstream):
		return c.readErr
	}
	rejection := &upstream.Rejection{Reason: c.readErr.Error(), IsAmbiguous: true}
	if c.lastTextErr != nil {
		rejection.Reason += "; " + c.lastTextErr.Error()
		rejection.OnConfirmed = func() bool {
			c.rejectsControlCharacters = true
			return true
		}
	}
	return rejection
}

// isMessageFault reports whether only the content of a PUBLISH can cause code.
func isMessageFault(code mqttcodec.ReasonCode) bool {
	switch code {
	case mqttcodec.TopicNameInvalid, mqttcodec.PayloadFormatInvalid, mqttcodec.PacketTooLarge, mqttcodec.RetainNotSupported:
		return true
	}
	return false
}

// mayBeMessageFault reports whether a DISCONNECT with code can be caused by a PUBLISH as
// well as by something else. "Not authorized" also follows a change of the password.
func mayBeMessageFault(code mqttcodec.ReasonCode) bool {
	switch code {
	case mqttcodec.NotAuthorized, mqttcodec.MalformedPacket, mqttcodec.ProtocolError, mqttcodec.UnspecifiedError,
		mqttcodec.ImplementationSpecificError, mqttcodec.NormalDisconnection, mqttcodec.TopicFilterInvalid, mqttcodec.QoSNotSupported:
		return true
	}
	return false
}

func classifyPuback(puback *mqttcodec.Ack) upstream.Result {
	result := upstream.Result{Tag: puback.PacketID}
	switch code := puback.Code; {
	case code == mqttcodec.NoMatchingSubscribers:
		result.Outcome = upstream.NoSubscribers
		result.Reason = "the upstream has no matching subscribers"
		return result
	case !code.Failed():
		result.Outcome = upstream.Accepted
		return result
	case isMessageFault(code) || code == mqttcodec.NotAuthorized || code == mqttcodec.MalformedPacket:
		result.Outcome = upstream.Rejected
	case code == mqttcodec.QuotaExceeded || code == mqttcodec.PacketIdentifierInUse:
		result.Outcome = upstream.Busy
	default:
		result.Outcome = upstream.Unroutable
	}
	result.Reason = describeReasonCode("declined a message", puback.Code, puback.Properties)
	return result
}

// checkControlCharacters returns an error if a string of m has a code point for which
// section 1.5.4 lets a receiver close the connection. Such a string can be a client id,
// or come from an AMQP publisher.
func checkControlCharacters(m *message.Message) error {
	properties := mqttcodec.Properties(m.Properties)
	err := properties.CheckText()
	if err == nil {
		return mqttcodec.CheckText(m.Topic, "topic name")
	}
	for p := range properties.All() {
		if p.ID == mqttcodec.UserProperty {
			err = cmp.Or(mqttcodec.CheckText(p.Value, fmt.Sprintf("user property %q", monitor.TruncateText(string(p.Name)))), err)
		}
	}
	return err
}
