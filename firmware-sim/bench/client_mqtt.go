package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// mqttClient is a minimal MQTT client.
type mqttClient struct {
	bufferedConn
	version        mqttcodec.Version
	qos            byte
	retain         bool
	properties     mqttcodec.Properties // added to each published message, and expected on each received one
	sessionPresent bool
	receiveMaximum int
	maxPacketID    uint64 // a publisher cycles through the IDs from 1 to this; 0 for a subscriber
	acks           ackSequencer
	scratch        []byte
}

// makeRequestProperties returns the MQTT 5 properties of a typical request message.
func makeRequestProperties() (p mqttcodec.Properties) {
	p.AddBytes(mqttcodec.ContentType, []byte("application/octet-stream"))
	p.AddBytes(mqttcodec.ResponseTopic, []byte("replies/bench"))
	p.AddBytes(mqttcodec.CorrelationData, []byte("0123456789abcdef"))
	p.AddUser([]byte("firmware"), []byte("2.4.1"))
	p.AddUser([]byte("unit"), []byte("celsius"))
	return p
}

// connect performs the CONNECT handshake. Unless persistent is true, the session replaces any
// earlier one and ends with the connection.
func (c *mqttClient) connect(e endpoint.Endpoint, clientID string, persistent bool) error {
	connect := mqttcodec.Connect{ClientID: []byte(clientID), CleanStart: !persistent, KeepAlive: uint16(maxDuration.Seconds())}
	if persistent {
		connect.Properties.AddUint(mqttcodec.SessionExpiryInterval, uint32(maxDuration.Seconds()))
	}
	return c.sendConnect(e, connect)
}

// sendConnect sends connect with the client's protocol version and the credentials of e, and checks
// the CONNACK.
func (c *mqttClient) sendConnect(e endpoint.Endpoint, connect mqttcodec.Connect) error {
	connect.Version = c.version
	connect.Username, connect.HasUsername = []byte(e.Username), e.Username != ""
	connect.Password, connect.HasPassword = []byte(e.Password), e.Password != ""
	c.out = connect.Append(c.out)
	var connack mqttcodec.Connack
	if err := c.expectPacket(mqttcodec.CONNACK, connack.Decode); err != nil {
		return err
	}
	if connack.Code.Failed() {
		return fmt.Errorf("the broker refused the connection: %v", connack.Code)
	}
	if limit, ok := connack.Properties.Uint(mqttcodec.MaximumQoS); ok && limit < uint32(c.qos) {
		return fmt.Errorf("the broker offers at most QoS %d", limit)
	}
	c.sessionPresent, c.receiveMaximum = connack.SessionPresent, maxInFlight
	if limit, ok := connack.Properties.Uint(mqttcodec.ReceiveMaximum); ok {
		c.receiveMaximum = int(limit)
	}
	return nil
}

// readPacket returns the next packet. The body is valid until the next call.
func (c *mqttClient) readPacket() (mqttcodec.Header, []byte, error) {
	for {
		buf := c.unread()
		h, ok, err := mqttcodec.ReadHeader(buf)
		if err != nil {
			return h, nil, err
		}
		size := len(buf) + 1
		if ok {
			size = h.Size()
		}
		if size <= len(buf) {
			c.start += size
			return h, h.Body(buf), nil
		}
		if err := c.readMore(size); err != nil {
			return h, nil, err
		}
	}
}

// expectPacket decodes the next packet, which must have the expected type. It skips PUBLISH
// packets, which during setup do not belong to the run.
func (c *mqttClient) expectPacket(expected mqttcodec.Type, decode func(mqttcodec.Version, mqttcodec.Header, []byte) error) error {
	for {
		h, body, err := c.readPacket()
		switch {
		case err != nil:
			return err
		case h.Type == expected:
			return decode(c.version, h, body)
		case h.Type != mqttcodec.PUBLISH:
			return c.newUnexpectedPacketError(h, body)
		}
	}
}

func (c *mqttClient) newUnexpectedPacketError(h mqttcodec.Header, body []byte) error {
	var disconnect mqttcodec.Disconnect
	if h.Type == mqttcodec.DISCONNECT && disconnect.Decode(c.version, h, body) == nil {
		return fmt.Errorf("the broker disconnected a client: %v", disconnect.Code)
	}
	return fmt.Errorf("the broker sent an unexpected %v", h.Type)
}

func (c *mqttClient) ping() error {
	ping := mqttcodec.Ping{Type: mqttcodec.PINGREQ}
	c.out = ping.Append(c.out, c.version)
	return c.expectPacket(mqttcodec.PINGRESP, ping.Decode)
}

// disconnect sends DISCONNECT and waits for the broker to close the connection, so that the TCP
// reset cannot discard the packet unread.
func (c *mqttClient) disconnect() error {
	c.out = new(mqttcodec.Disconnect).Append(c.out, c.version)
	if err := c.flush(); err != nil {
		return err
	}
	for c.readMore(0) == nil {
		c.start = c.end
	}
	endpoint.Reset(c.conn)
	return nil
}

func (c *mqttClient) subscribe(filter string) error {
	subscribe := mqttcodec.Subscribe{PacketID: 1, Subscriptions: []mqttcodec.Subscription{{Filter: []byte(filter), QoS: c.qos}}}
	c.out = subscribe.Append(c.out, c.version)
	var suback mqttcodec.Suback
	if err := c.expectPacket(mqttcodec.SUBACK, suback.Decode); err != nil {
		return err
	}
	if len(suback.Codes) != 1 || suback.Codes[0] != mqttcodec.ReasonCode(c.qos) {
		return fmt.Errorf("the broker replied to a QoS %d subscription with reason codes %v", c.qos, suback.Codes)
	}
	return nil
}

func (c *mqttClient) unsubscribe(filter string) error {
	unsubscribe := mqttcodec.Unsubscribe{PacketID: 1, Filters: [][]byte{[]byte(filter)}}
	c.out = unsubscribe.Append(c.out, c.version)
	return c.expectPacket(mqttcodec.UNSUBACK, new(mqttcodec.Unsuback).Decode)
}

// startConsuming is a no-op: the broker delivers as soon as the session is resumed.
func (c *mqttClient) startConsuming() error { return nil }

// deleteBrokerState only disconnects. The client must have connected with a clean start, which has
// already replaced the persistent session.
func (c *mqttClient) deleteBrokerState() error { return c.disconnect() }

func (c *mqttClient) preparePublisher(inFlight int) error {
	if c.qos > 0 && inFlight > c.receiveMaximum {
		return fmt.Errorf("window times depth is %d, over the broker's Receive Maximum of %d", inFlight, c.receiveMaximum)
	}
	c.maxPacketID = uint64(inFlight)
	return nil
}

func (c *mqttClient) appendPublish(dst []byte, topic string, packetID uint16, payload []byte) ([]byte, int) {
	publish := mqttcodec.Publish{
		Topic: []byte(topic), Payload: payload, QoS: c.qos, Retain: c.retain,
		Properties: c.properties, MessageExpiry: uint32(maxDuration.Seconds()), HasMessageExpiry: c.properties != nil,
	}
	if c.qos > 0 {
		publish.PacketID = packetID
	}
	dst = publish.Append(dst, c.version)
	return dst, len(dst) - len(payload)
}

// publishAndWait sends the n messages in encoded, whose packet IDs start at 1, and waits for their
// acknowledgements. At QoS 0 it only buffers them.
func (c *mqttClient) publishAndWait(encoded []byte, n int) error {
	c.out = append(c.out, encoded...)
	if c.qos == 0 {
		return nil
	}
	c.maxPacketID, c.acks = uint64(n), ackSequencer{}
	return c.waitForCountdown(countdownHandler{acks: n})
}

// countdownHandler is a receiveHandler that returns errCountdownComplete once it has received the
// given numbers of acknowledgements and messages.
type countdownHandler struct{ acks, messages int }

var errCountdownComplete = errors.New("all expected acknowledgements and messages received")

func (c *mqttClient) waitForCountdown(a countdownHandler) error {
	if err := c.runReadLoop(&a); !errors.Is(err, errCountdownComplete) {
		return err
	}
	return nil
}

func (h *countdownHandler) handleMessage(_, _ []byte, _ int, _ time.Duration) error {
	h.messages--
	return h.handleAcks(0)
}

func (h *countdownHandler) handleAcks(n int) error {
	h.acks -= n
	if h.acks <= 0 && h.messages <= 0 {
		return errCountdownComplete
	}
	return nil
}

func (c *mqttClient) runReadLoop(handler receiveHandler) error {
	var publish mqttcodec.Publish
	for {
		h, body, err := c.readPacket()
		if err != nil {
			return err
		}
		switch h.Type {
		case mqttcodec.PUBLISH:
			if err = publish.Decode(c.version, h, body, &c.scratch); err == nil {
				err = c.handlePublish(&publish, handler)
			}
		case mqttcodec.PUBACK, mqttcodec.PUBREC, mqttcodec.PUBREL, mqttcodec.PUBCOMP:
			err = c.handleAck(h, body, handler)
		default:
			err = c.newUnexpectedPacketError(h, body)
		}
		if err != nil {
			return err
		}
	}
}

func (c *mqttClient) handlePublish(p *mqttcodec.Publish, handler receiveHandler) error {
	switch p.QoS {
	case 1:
		c.appendAck(mqttcodec.PUBACK, p.PacketID)
	case 2:
		c.appendAck(mqttcodec.PUBREC, p.PacketID)
	}
	if p.Retain { // A retained message predates the subscription, so it is not part of the run.
		return nil
	}
	if len(p.Properties) < len(c.properties) { // Compare lengths, since a broker may reorder properties.
		return fmt.Errorf("a message has %d bytes of properties, expected at least %d", len(p.Properties), len(c.properties))
	}
	return handler.handleMessage(p.Topic, p.Payload, len(p.Payload), c.lastReadTime)
}

func (c *mqttClient) handleAck(h mqttcodec.Header, body []byte, handler receiveHandler) error {
	var ack mqttcodec.Ack
	err := ack.Decode(c.version, h, body)
	switch {
	case err != nil:
		return err
	case ack.Code.Failed():
		return fmt.Errorf("the broker refused a message: %v", ack.Code)
	case h.Type == mqttcodec.PUBACK && c.qos == 2:
		return errors.New("the broker replied to a QoS 2 PUBLISH with PUBACK, expected PUBREC")
	case h.Type == mqttcodec.PUBREC:
		c.appendAck(mqttcodec.PUBREL, ack.PacketID)
	case h.Type == mqttcodec.PUBREL:
		c.appendAck(mqttcodec.PUBCOMP, ack.PacketID)
	case uint64(ack.PacketID) > c.maxPacketID:
		return fmt.Errorf("the broker acknowledged packet id %d, which was not sent", ack.PacketID)
	default:
		return handler.handleAcks(c.acks.addPacketID(ack.PacketID, c.maxPacketID))
	}
	return nil
}

func (c *mqttClient) appendAck(t mqttcodec.Type, packetID uint16) {
	ack := mqttcodec.Ack{Type: t, PacketID: packetID}
	c.out = ack.Append(c.out, c.version)
}
