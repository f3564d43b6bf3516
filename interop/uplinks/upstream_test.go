//go:build interop

package uplinks

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

const twoWaySettings = "up = ['#']\ndown = ['#']\nprefix = 'plant/'\n"

// checkBothDirections sends a message each way, with a command that waits for the link, and sees no echo.
func checkBothDirections(t *testing.T, g *gateway, upstream harness.Address) {
	local, remote := dialMQTT(t, g.MQTT, "local", "#"), dialMQTT(t, upstream, "remote", "plant/#")
	properties := &packets.Properties{ContentType: "text/plain", CorrelationData: []byte("c1"), User: []packets.User{{Key: "unit", Value: "K"}}}
	checkProperties := func(p *packets.Publish) {
		t.Helper()
		if q := p.Properties; q.ContentType != "text/plain" || string(q.CorrelationData) != "c1" || !strings.Contains(q.String(), "unit") {
			t.Errorf("the properties are %v", q)
		}
	}
	device, backend := dialMQTT(t, g.MQTT, "device"), dialMQTT(t, upstream, "backend")
	device.publish(packets.Publish{Topic: "reading", Payload: []byte("1"), Properties: properties})
	local.expectMessage("reading", "1")
	checkProperties(remote.expectMessage("plant/reading", "1"))
	g.waitForStatus(isDrained)

	g.forEachProxy((*uplinktest.Proxy).Cut)
	backend.publish(packets.Publish{Topic: "plant/cmd", Payload: []byte("2"), Properties: properties})
	remote.expectMessage("plant/cmd", "2")
	g.forEachProxy((*uplinktest.Proxy).Restore)
	checkProperties(local.expectMessage("cmd", "2"))
	device.publish(packets.Publish{Topic: "reading", Payload: []byte("3")})
	local.expectMessage("reading", "3")
	remote.expectMessage("plant/reading", "3")
	g.waitForStatus(isDrained)
}

func TestMosquitto(t *testing.T) {
	t.Parallel()
	acl := harness.WriteFile(t, t.TempDir(), "acl", "topic deny plant/secret\ntopic readwrite #\n")
	m := harness.StartMosquitto(t, "max_packet_size 2000", "acl_file "+acl)
	g := startGateway(t, "mqtt", 0, twoWaySettings+"grace_period = '1s'", m.MQTT)
	checkBothDirections(t, g, m.MQTT)

	// Mosquitto, killed, has lost the session.
	m.Kill()
	d := dialMQTT(t, g.MQTT, "d")
	d.publish(packets.Publish{Topic: "large", Payload: make([]byte, 3000)})
	d.publish(packets.Publish{Topic: "secret"})
	d.publishSequence("reading", 0, 500)
	d.publish(packets.Publish{Topic: "state", Payload: []byte("on"), Retain: true})
	m.Restart(t)
	g.waitForStatus(func(s uplink.Status) bool { return isConnected(s) && isDrained(s) && s.Parked == 2 })
	if p := dialMQTT(t, m.MQTT, "late", "plant/state").expectMessage("plant/state", "on"); !p.Retain {
		t.Error("the retain flag is lost")
	}
	local := dialMQTT(t, g.MQTT, "late", "cmd")
	dialMQTT(t, m.MQTT, "backend").publish(packets.Publish{Topic: "plant/cmd", Payload: []byte("again"), Retain: true})
	if p := local.expectMessage("cmd", "again"); !p.Retain {
		t.Error("the retain flag is lost")
	}
}

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	r := harness.StartRabbitMQ(t, "max_message_size = 100000", "mqtt.max_packet_size_authenticated = 100000")
	for scheme, address := range map[string]harness.Address{"amqp": r.AMQP, "mqtt": r.MQTT} {
		t.Run("two ways over "+scheme, func(t *testing.T) {
			checkBothDirections(t, startGateway(t, scheme, 0, twoWaySettings, address), r.MQTT)
		})
	}
	t.Run("overlapping filters", func(t *testing.T) { testOverlappingFilters(t, r) })
	for scheme, address := range map[string]harness.Address{"amqp": r.AMQP, "mqtt": r.MQTT} {
		t.Run("grace period over "+scheme, func(t *testing.T) { testGracePeriod(t, r, scheme, address) })
		t.Run("properties over "+scheme, func(t *testing.T) { testExtremeProperties(t, r, scheme, address) })
	}
	t.Run("overlapping filters over mqtt", func(t *testing.T) { testOverlappingFiltersOverMQTT(t, r) })
	t.Run("session expiry", func(t *testing.T) { testSessionExpiryIsReported(t, r) })
	t.Run("refusals", func(t *testing.T) {
		r.RunCtl(t, "set_topic_permissions", "guest", "amq.topic", `^(?!up\.secret)`, ".*")
		g, ch := startGateway(t, "amqp", 0, "up = ['up/#']\n", r.AMQP), dialAMQP(t, &r.Broker)
		d := dialMQTT(t, g.MQTT, "d")
		d.publishSequence("up/a", 0, 100)
		g.waitForStatus(func(s uplink.Status) bool { return strings.Contains(s.LastError, "unroutable") })

		g.forEachProxy((*uplinktest.Proxy).Cut)
		_, err := ch.QueueDeclare("q", true, false, false, false, amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"})
		must.NoError(t, err)
		must.NoError(t, ch.QueueBind("q", "up.#", "amq.topic", false, nil))
		d.publish(packets.Publish{Topic: "up/large", Payload: make([]byte, 200000)})
		d.publishSequence("up/a", 100, 200)
		d.publish(packets.Publish{Topic: "up/secret"})
		d.publishSequence("up/a", 200, 300)
		g.forEachProxy((*uplinktest.Proxy).Restore)
		g.waitForStatus(func(s uplink.Status) bool { return strings.Contains(s.LastError, "nack") })

		for receiveDelivery, receivedBodies := startConsumer(t, ch, "q"), map[string]bool{}; len(receivedBodies) < 300; {
			receivedBodies[string(receiveDelivery().Body)] = true
		}
		g.waitForStatus(func(s uplink.Status) bool { return isDrained(s) && s.Parked == 2 })
	})
	t.Run("forbidden topic over mqtt", func(t *testing.T) { testForbiddenTopicOverMQTT(t, r) })
}
