//go:build interop

package uplinks

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// waitTimeout is long enough for a RabbitMQ cluster on a loaded machine.
const waitTimeout = 2 * time.Minute

// waitForValue polls getValue until its result satisfies condition, and returns that result.
func waitForValue[T any](t testing.TB, getValue func() T, condition func(T) bool) (value T) {
	t.Helper()
	isSatisfied := must.Poll(waitTimeout, 20*time.Millisecond, func() bool {
		value = getValue()
		return condition(value)
	})
	if !isSatisfied {
		t.Fatalf("timeout after %v; the last value is %+v", waitTimeout, value)
	}
	return value
}

// gateway is a WrenMQ with one uplink, each URL of which leads through a proxy.
type gateway struct {
	*harness.WrenMQ
	t       testing.TB
	proxies []*uplinktest.Proxy
}

func startGateway(t testing.TB, scheme string, roundTrip time.Duration, settings string, upstreams ...harness.Address) *gateway {
	g := &gateway{t: t}
	var urls []string
	for _, address := range upstreams {
		proxy := uplinktest.NewProxy(t, string(address), roundTrip)
		g.proxies = append(g.proxies, proxy)
		urls = append(urls, fmt.Sprintf("%q", scheme+"://"+proxy.Address()))
	}
	text := "[[uplink]]\nname = 'central'\nurls = [" + strings.Join(urls, ", ") + "]\n" + settings
	g.WrenMQ = harness.StartWrenMQ(t, "--config", harness.WriteFile(t, t.TempDir(), "wrenmq.toml", text))
	g.waitForStatus(isConnected)
	return g
}

func isConnected(s uplink.Status) bool { return s.State == uplink.Connected }

func isDrained(s uplink.Status) bool { return s.Backlog == 0 }

func (g *gateway) getStatus() (s uplink.Status) {
	g.t.Helper()
	response, err := http.Get("http://guest:guest@" + string(g.HTTP) + "/api/uplinks/central")
	must.NoError(g.t, err)
	defer response.Body.Close()
	must.NoError(g.t, json.NewDecoder(response.Body).Decode(&s))
	return s
}

func (g *gateway) waitForStatus(condition func(uplink.Status) bool) uplink.Status {
	g.t.Helper()
	return waitForValue(g.t, g.getStatus, condition)
}

func (g *gateway) forEachProxy(change func(*uplinktest.Proxy)) {
	for _, proxy := range g.proxies {
		change(proxy)
	}
}

// client speaks MQTT 5 packet by packet, so that it can publish without waiting.
type client struct {
	t testing.TB
	*bufio.ReadWriter
	conn net.Conn
}

func dialMQTT(t testing.TB, address harness.Address, id string, filters ...string) *client {
	t.Helper()
	conn, err := net.Dial("tcp", string(address))
	must.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	c := &client{t, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), conn}
	c.writePacket(&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, Properties: &packets.Properties{}})
	c.readPacket()
	for _, filter := range filters {
		options := []packets.SubOptions{{Topic: filter, RetainAsPublished: true}}
		c.writePacket(&packets.Subscribe{PacketID: 1, Subscriptions: options, Properties: &packets.Properties{}})
		c.readPacket()
	}
	return c
}

func (c *client) writePacket(p packets.Packet) {
	if _, err := p.WriteTo(c.Writer); err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) readPacket() packets.Packet {
	c.t.Helper()
	must.NoError(c.t, c.Flush())
	must.NoError(c.t, c.conn.SetReadDeadline(time.Now().Add(waitTimeout)))
	p, err := packets.ReadPacket(c.Reader)
	must.NoError(c.t, err)
	return p.Content
}

// publish returns once the broker has acknowledged the message.
func (c *client) publish(p packets.Publish) {
	c.t.Helper()
	p.QoS, p.PacketID = 1, 1
	if p.Properties == nil {
		p.Properties = &packets.Properties{}
	}
	c.writePacket(&p)
	if ack, ok := c.readPacket().(*packets.Puback); !ok || ack.ReasonCode >= 0x80 {
		c.t.Fatalf("actual response to a publish: %v, expected a successful PUBACK", ack)
	}
}

// publishSequence publishes the numbers in [first, end), in 100 bytes each.
func (c *client) publishSequence(topic string, first, end int) {
	c.t.Helper()
	for i := first; i < end-1; i++ {
		c.writePacket(&packets.Publish{Topic: topic, Payload: []byte(formatPayload(i)), Properties: &packets.Properties{}})
	}
	c.publish(packets.Publish{Topic: topic, Payload: []byte(formatPayload(end - 1))})
}

func formatPayload(i int) string { return fmt.Sprintf("%0100d", i) }

func (c *client) expectMessage(topic, payload string) *packets.Publish {
	c.t.Helper()
	p, ok := c.readPacket().(*packets.Publish)
	if !ok || p.Topic != topic || string(p.Payload) != payload {
		c.t.Fatalf("actual: %v, expected %q on %s", p, payload, topic)
	}
	return p
}

func dialAMQP(t testing.TB, b *harness.Broker) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(b.AMQPURL())
	must.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	must.NoError(t, err)
	return ch
}

// declareQuorumQueue makes a quorum queue, whose leader is the channel's node.
func declareQuorumQueue(t testing.TB, ch *amqp.Channel, queue string, keys ...string) {
	t.Helper()
	_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	must.NoError(t, err)
	for _, key := range keys {
		must.NoError(t, ch.QueueBind(queue, key, "amq.topic", false, nil))
	}
}

// startConsumer returns a function that waits for the next delivery.
func startConsumer(t testing.TB, ch *amqp.Channel, queue string) func() amqp.Delivery {
	t.Helper()
	deliveries, err := ch.Consume(queue, "", true, false, false, false, nil)
	must.NoError(t, err)
	return func() (d amqp.Delivery) {
		t.Helper()
		select {
		case d = <-deliveries:
		case <-time.After(waitTimeout):
		}
		if d.RoutingKey == "" {
			t.Fatal("timeout waiting for a delivery")
		}
		return d
	}
}
