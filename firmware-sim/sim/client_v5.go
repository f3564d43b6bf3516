package sim

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session"
	"github.com/eclipse/paho.golang/paho/session/state"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// receiveMaximum is small because paho preallocates that many slots, which take half a megabyte per
// client at its default.
const receiveMaximum = 16

// v5Client is an MQTT 5 client that uses paho.golang.
type v5Client struct {
	clientConfig
	session *v5Session
	paho    *paho.Client // the client of the latest connection
}

func newV5Client(config clientConfig, inflight *inflightReading) *v5Client {
	return &v5Client{clientConfig: config, session: &v5Session{state.NewInMemory(), inflight}}
}

func (c *v5Client) connect(ctx context.Context, conn net.Conn, cleanStart bool) (bool, error) {
	c.paho = paho.NewClient(paho.ClientConfig{
		Conn:          &v5Conn{Conn: conn},
		Session:       c.session,
		PacketTimeout: endpoint.Timeout,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(paho.PublishReceived) (bool, error) {
			c.onCommand()
			return true, nil
		}},
	})
	connect := &paho.Connect{
		ClientID: c.clientID, CleanStart: cleanStart, KeepAlive: uint16(keepAlive.Seconds()),
		Username: c.username, UsernameFlag: c.username != "",
		Password: []byte(c.password), PasswordFlag: c.password != "",
		Properties: &paho.ConnectProperties{ReceiveMaximum: new(uint16(receiveMaximum)), RequestProblemInfo: true},
	}
	if !cleanStart {
		connect.Properties.SessionExpiryInterval = new(uint32(sessionExpiry.Seconds()))
		connect.WillMessage = &paho.WillMessage{Topic: c.willTopic, QoS: 1, Payload: []byte(willPayload)}
	}
	connack, err := c.paho.Connect(ctx, connect)
	if err != nil {
		return false, err
	}
	if !connack.SessionPresent {
		c.session.inflight.abandon() // paho has also discarded the packet.
	}
	return connack.SessionPresent, nil
}

func (c *v5Client) subscribe(ctx context.Context, topic string) error {
	_, err := c.paho.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}})
	return err
}

func (c *v5Client) publish(ctx context.Context, topic string, qos byte, payload []byte) error {
	_, err := c.paho.PublishWithOptions(ctx, &paho.Publish{
		Topic: topic, QoS: qos, Payload: payload,
		Properties: &paho.PublishProperties{ContentType: "application/json"},
	}, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
	if qos == 2 && errors.Is(err, paho.ErrInvalidArguments) {
		return errQoS2Unsupported
	}
	return err
}

func (c *v5Client) connectionLost() <-chan struct{} { return c.paho.Done() }

func (c *v5Client) disconnect() {
	_ = c.paho.Disconnect(&paho.Disconnect{}) // It shuts the client down even if the write fails.
}

// v5Conn sends each packet in a single write, as firmware does. paho calls Lock, writes the packet
// field by field, and calls Unlock. Unbuffered, each field would become a TLS record or WebSocket
// message.
type v5Conn struct {
	net.Conn
	mu     sync.Mutex
	packet []byte
}

func (c *v5Conn) Lock() { c.mu.Lock() }

func (c *v5Conn) Write(p []byte) (int, error) {
	c.packet = append(c.packet, p...)
	return len(p), nil
}

func (c *v5Conn) Unlock() {
	defer c.mu.Unlock()
	if _, err := c.Conn.Write(c.packet); err != nil {
		_ = c.Close() // paho's reader then reports the failure.
	}
	c.packet = c.packet[:0]
}

// v5Session intercepts acknowledgements and reports them to inflight, because paho does not report
// them for an asynchronous publish.
type v5Session struct {
	*state.State
	inflight *inflightReading
}

func (s *v5Session) AddToSession(ctx context.Context, p session.Packet) (<-chan packets.ControlPacket, error) {
	response, err := s.State.AddToSession(ctx, p)
	if publish, ok := p.(*packets.Publish); ok && err == nil {
		s.inflight.markSent(publish.PacketID)
	}
	return response, err
}

func (s *v5Session) PacketReceived(p *packets.ControlPacket, publishes chan<- *packets.Publish) error {
	const minFailureCode = 0x80
	err := s.State.PacketReceived(p, publishes)
	switch ack := p.Content.(type) {
	case *packets.Puback:
		if ack.ReasonCode < minFailureCode {
			s.inflight.markAcknowledged(ack.PacketID)
		}
		s.inflight.markCompleted(ack.PacketID)
	case *packets.Pubrec:
		if ack.ReasonCode < minFailureCode {
			s.inflight.markAcknowledged(ack.PacketID)
		} else {
			s.inflight.markCompleted(ack.PacketID)
		}
	case *packets.Pubcomp:
		s.inflight.markCompleted(ack.PacketID)
	}
	return err
}
