//go:build interop

package uplinks

// These are subtests of TestRabbitMQ, which starts one node for all of them.

import (
	"math"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

func testOverlappingFilters(t *testing.T, rabbit *harness.RabbitMQ) {
	g, channel := startGateway(t, "amqp", 0, "up = ['#']\ndown = ['#']\nprefix = 'overlap/'\n", rabbit.AMQP), dialAMQP(t, &rabbit.Broker)
	device := dialMQTT(t, g.MQTT, "d", "reply")
	device.publishSequence("reading", 0, 100)
	status := g.waitForStatus(func(s uplink.Status) bool { return s.State == uplink.Stalled || isDrained(s) })
	must.Equal(t, status.Backlog, 100)

	declareQuorumQueue(t, channel, "overlap", "overlap.reading")
	receiveDelivery := startConsumer(t, channel, "overlap")
	var delivery amqp.Delivery
	for bodies := map[string]bool{}; len(bodies) < 100; {
		delivery = receiveDelivery()
		bodies[string(delivery.Body)] = true
	}
	must.Equal(t, delivery.Headers["BCC"], nil)
	must.NoError(t, channel.Publish("amq.topic", "overlap.reply", false, false, amqp.Publishing{Headers: delivery.Headers, Body: []byte("copied headers")}))
	device.expectMessage("reply", "copied headers")
}

func testOverlappingFiltersOverMQTT(t *testing.T, rabbit *harness.RabbitMQ) {
	g := startGateway(t, "mqtt", 0, "up = ['#']\ndown = ['#']\nprefix = 'no-local/'\n", rabbit.MQTT)
	dialMQTT(t, g.MQTT, "d").publishSequence("reading", 0, 10)
	status := g.waitForStatus(func(s uplink.Status) bool { return s.State == uplink.Stalled || isDrained(s) })
	must.Equal(t, status.Backlog, 10)
}

func testGracePeriod(t *testing.T, rabbit *harness.RabbitMQ, scheme string, address harness.Address) {
	prefix, channel := "grace-"+scheme, dialAMQP(t, &rabbit.Broker)
	deadLetterQueue := prefix + "-dead"
	declareQuorumQueue(t, channel, deadLetterQueue)
	rabbit.RunCtl(t, "set_policy", prefix, prefix+"-gateway", `{"dead-letter-exchange": "", "dead-letter-routing-key": "`+deadLetterQueue+`"}`, "--apply-to", "queues")
	g := startGateway(t, scheme, 0, "down = ['cmd/+']\ngrace_period = '5s'\nprefix = '"+prefix+"/'\nclient_id = '"+prefix+"-gateway'\n", address)
	g.Stop(t)
	backend := dialMQTT(t, rabbit.MQTT, "backend")
	backend.publish(packets.Publish{Topic: prefix + "/cmd/absent", Payload: []byte("rejected")})
	backend.publish(packets.Publish{Topic: prefix + "/cmd/late", Payload: []byte("delivered")})
	g.Restart(t)
	g.waitForStatus(func(s uplink.Status) bool { return s.Deferred == 2 })
	dialMQTT(t, g.MQTT, "late", "cmd/late").expectMessage("cmd/late", "delivered")
	g.waitForStatus(func(s uplink.Status) bool { return s.Deferred == 0 && s.Received == 1 })
	if scheme == "mqtt" { // the deferred command was acknowledged, so only a later one is rejected
		backend.publish(packets.Publish{Topic: prefix + "/cmd/absent", Payload: []byte("rejected")})
	}
	must.Equal(t, string(startConsumer(t, channel, deadLetterQueue)().Body), "rejected")
}

func testExtremeProperties(t *testing.T, rabbit *harness.RabbitMQ, scheme string, address harness.Address) {
	prefix, channel := "extreme-"+scheme, dialAMQP(t, &rabbit.Broker)
	declareQuorumQueue(t, channel, prefix, prefix+".reading")
	g := startGateway(t, scheme, 0, "up = ['reading']\ndown = ['cmd']\nprefix = '"+prefix+"/'\n", address)
	properties := &packets.Properties{MessageExpiry: new(uint32(math.MaxUint32)), User: []packets.User{{Key: "CC", Value: "a"}, {Key: "BCC", Value: "b"}}}
	device := dialMQTT(t, g.MQTT, "d", "cmd")
	device.publish(packets.Publish{Topic: "reading", Payload: []byte("up"), Properties: properties})
	must.Equal(t, g.waitForStatus(isDrained).Parked, 0)
	must.Equal(t, string(startConsumer(t, channel, prefix)().Body), "up")
	dialMQTT(t, rabbit.MQTT, "backend").publish(packets.Publish{Topic: prefix + "/cmd", Payload: []byte("down"), Properties: properties})
	device.expectMessage("cmd", "down")
}

func testSessionExpiryIsReported(t *testing.T, rabbit *harness.RabbitMQ) {
	status := startGateway(t, "mqtt", 0, "down = ['expiry']\n", rabbit.MQTT).getStatus()
	must.Equal(t, status.SessionExpirySeconds, 24*60*60)
	must.Equal(t, strings.Contains(status.LastError, "limits the session expiry to 24h"), true)
}

// testForbiddenTopicOverMQTT needs the topic permission that the subtest "refusals" sets.
func testForbiddenTopicOverMQTT(t *testing.T, rabbit *harness.RabbitMQ) {
	backend := dialMQTT(t, rabbit.MQTT, "backend", "permitted")
	g := startGateway(t, "mqtt", 0, "up = ['#']\n", rabbit.MQTT)
	device := dialMQTT(t, g.MQTT, "d")
	device.publishSequence("up/secret", 0, 20)
	device.publish(packets.Publish{Topic: "permitted"})
	backend.expectMessage("permitted", "")
	must.Equal(t, g.waitForStatus(isDrained).Parked, 20)
}
