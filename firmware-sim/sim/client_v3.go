package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/url"
	"strconv"
	"sync"
	"time"

	mqtt3 "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// v3WriteTimeout bounds how long a paho call blocks when the connection fails during it.
const v3WriteTimeout = 2 * time.Second

// v3Client is an MQTT 3.1.1 client that uses paho.mqtt.golang.
type v3Client struct {
	clientConfig
	store *v3SessionStore
	paho  mqtt3.Client // the client of the latest connection
	lost  chan struct{}
}

func newV3Client(config clientConfig, inflight *inflightReading) *v3Client {
	return &v3Client{clientConfig: config, store: &v3SessionStore{inflight: inflight}}
}

func (c *v3Client) connect(_ context.Context, conn net.Conn, cleanStart bool) (bool, error) {
	lost := make(chan struct{})
	options := mqtt3.NewClientOptions().
		AddBroker("tcp://dialled-already").
		SetCustomOpenConnectionFn(func(*url.URL, mqtt3.ClientOptions) (net.Conn, error) {
			return &v3Conn{Conn: conn, store: c.store}, nil
		}).
		SetProtocolVersion(4).SetClientID(c.clientID).SetUsername(c.username).SetPassword(c.password).
		SetCleanSession(cleanStart).SetStore(c.store).SetAutoReconnect(false).
		SetKeepAlive(keepAlive).SetConnectTimeout(endpoint.Timeout).SetWriteTimeout(v3WriteTimeout).
		SetDefaultPublishHandler(func(mqtt3.Client, mqtt3.Message) { c.onCommand() }).
		SetConnectionLostHandler(func(mqtt3.Client, error) { close(lost) })
	if !cleanStart {
		options.SetWill(c.willTopic, willPayload, 1, false)
	}
	c.paho, c.lost = mqtt3.NewClient(options), lost
	token := c.paho.Connect().(*mqtt3.ConnectToken)
	token.Wait()
	return token.SessionPresent(), token.Error()
}

func (c *v3Client) subscribe(ctx context.Context, topic string) error {
	token := c.paho.Subscribe(topic, 1, nil).(*mqtt3.SubscribeToken)
	if err := waitWhileConnected(ctx, c, token.Done()); err != nil {
		return err
	}
	if token.Error() == nil && token.Result()[topic] > 2 {
		return errors.New("the broker refused the subscription to " + topic)
	}
	return token.Error()
}

func (c *v3Client) publish(_ context.Context, topic string, qos byte, payload []byte) error {
	return c.paho.Publish(topic, qos, false, payload).Error()
}

func (c *v3Client) connectionLost() <-chan struct{} { return c.lost }

func (c *v3Client) disconnect() { c.paho.Disconnect(uint(v3WriteTimeout.Milliseconds())) }

// v3Conn works around two cases in which paho would publish a QoS 2 message twice. paho retransmits
// even if the CONNACK reports no session, so Read then resets the store. paho does not store a
// PUBREL, and would retransmit the PUBLISH after the broker has released the packet ID, so Write
// stores it.
type v3Conn struct {
	net.Conn
	store   *v3SessionStore
	connack []byte // the bytes of the CONNACK read so far
}

func (c *v3Conn) Read(p []byte) (int, error) {
	const connackWithoutSession = "\x20\x02\x00\x00"
	n, err := c.Conn.Read(p)
	if remainingBytes := len(connackWithoutSession) - len(c.connack); remainingBytes > 0 {
		c.connack = append(c.connack, p[:min(n, remainingBytes)]...)
		if string(c.connack) == connackWithoutSession {
			c.store.Reset()
		}
	}
	return n, err
}

// Write relies on paho passing exactly one packet per call.
func (c *v3Conn) Write(p []byte) (int, error) {
	if len(p) == 4 && p[0]>>4 == packets.Pubrel {
		c.store.storePubrel(binary.BigEndian.Uint16(p[2:]))
	}
	return c.Conn.Write(p)
}

// v3SessionStore implements paho's Store. It holds one outbound packet, since a device has at most
// one in flight.
type v3SessionStore struct {
	inflight *inflightReading

	mu     sync.Mutex
	packet packets.ControlPacket // a PUBLISH, its PUBREL, or nil
}

func formatOutboundKey(p packets.ControlPacket) string {
	return "o." + strconv.Itoa(int(p.Details().MessageID))
}

func (s *v3SessionStore) Open()  {}
func (s *v3SessionStore) Close() {}

func (s *v3SessionStore) Put(key string, p packets.ControlPacket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if publish, ok := p.(*packets.PublishPacket); ok && key == formatOutboundKey(p) {
		s.packet = p
		s.inflight.markSent(publish.MessageID)
	}
}

func (s *v3SessionStore) storePubrel(packetID uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.packet != nil && s.packet.Details().MessageID == packetID {
		pubrel := packets.NewControlPacket(packets.Pubrel).(*packets.PubrelPacket)
		pubrel.MessageID = packetID
		s.packet = pubrel
		s.inflight.markAcknowledged(packetID)
	}
}

func (s *v3SessionStore) All() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.packet == nil {
		return nil
	}
	return []string{formatOutboundKey(s.packet)}
}

func (s *v3SessionStore) Get(string) packets.ControlPacket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packet
}

// Del is called by paho after a PUBACK or PUBCOMP.
func (s *v3SessionStore) Del(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.packet != nil && key == formatOutboundKey(s.packet) {
		packetID := s.packet.Details().MessageID
		s.packet = nil
		s.inflight.markAcknowledged(packetID)
		s.inflight.markCompleted(packetID)
	}
}

func (s *v3SessionStore) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packet = nil
	s.inflight.abandon()
}
