package server_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

// gatedConn blocks reads while gate is locked.
type gatedConn struct {
	net.Conn
	gate *sync.RWMutex
}

func (c gatedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.gate.RLock()
	defer c.gate.RUnlock()
	return n, err
}

func TestLargeMessageToSlowReadersClosesNoConnection(t *testing.T) {
	const size = 8 << 20
	s := newFixture(t, func(c *config.Config) { c.Limits.MaxMessageSize, c.Limits.BufferBudget = size, 4*size })
	image := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(image)

	var gate sync.RWMutex
	const readers = 6 // of each protocol
	actual := make(chan []byte, 2*readers)
	for i := range readers {
		name := fmt.Sprint("reader", i)
		d := s.connectMQTTOver(gatedConn{s.dial(config.MQTT), &gate}, newConnect("", "", name), 0)
		d.AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
			actual <- p.Packet.Payload
			return true, nil
		})
		_, err := d.Subscribe(s.newContext(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "image", QoS: byte(i % 3)}}})
		must.NoError(s.t, err)

		b := s.connectAMQPOver(gatedConn{s.dial(config.AMQP), &gate}, newPlainAuth("guest", "guest"))
		b.bindQueue(name, "image")
		deliveries, err := b.Consume(name, "", false, false, false, false, nil)
		must.NoError(s.t, err)
		go func() { actual <- (<-deliveries).Body }()
	}

	publisher := s.connectMQTTOver(s.dial(config.MQTT), newConnect("", "", "publisher"), 0)
	gate.Lock()
	_, err := publisher.Publish(s.newContext(), &paho.Publish{Topic: "image", QoS: 2, Payload: image})
	gate.Unlock()
	must.NoError(s.t, err)
	for range 2 * readers {
		if body := must.Receive(s.t, actual); !bytes.Equal(body, image) {
			t.Fatalf("a reader actual %d other bytes", len(body))
		}
	}
}
