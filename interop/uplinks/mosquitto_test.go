//go:build interop

package uplinks

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestMosquittoClosesOnControlCharacters(t *testing.T) {
	t.Parallel()
	mosquitto := harness.StartMosquitto(t)
	g := startGateway(t, "mqtt", 0, "up = ['#']\n", mosquitto.MQTT)
	backend, device := dialMQTT(t, mosquitto.MQTT, "backend", "last"), dialMQTT(t, g.MQTT, "d")
	dialMQTT(t, mosquitto.MQTT, "archive", "reading")
	g.forEachProxy((*uplinktest.Proxy).Cut)
	device.publishSequence("reading", 0, 50)
	// An MQTT client cannot send such a user property, but an AMQP header becomes one.
	channel := dialAMQP(t, &g.Broker)
	must.NoError(t, channel.Confirm(false))
	publishing := amqp.Publishing{Headers: amqp.Table{"note": "a\nb"}}
	must.Equal(t, must.Get(channel.PublishWithDeferredConfirm("amq.topic", "reading", false, false, publishing)).Wait(), true)
	device.publishSequence("reading", 50, 100)
	dialMQTT(t, g.MQTT, "line\nfeed").publishSequence("reading", 0, 20)
	device.publish(packets.Publish{Topic: "last"})
	g.forEachProxy((*uplinktest.Proxy).Restore)
	backend.expectMessage("last", "")
	status := g.waitForStatus(isDrained)
	must.Equal(t, status.Parked, 21)
	must.Equal(t, status.Sent, 101)
}

func TestPasswordChangeAtMosquittoParksNothing(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	passwordDatabase := harness.WriteFile(t, directory, "passwd", "")
	setPassword := func(password string) string {
		harness.Run(t, exec.Command(harness.FindTool(t, "mosquitto-2.0.20/bin/mosquitto_passwd"), "-b", passwordDatabase, "gateway", password))
		return harness.WriteFile(t, directory, "password", password)
	}
	settings := "up = ['#']\nusername = 'gateway'\npassword_file = '" + setPassword("old") + "'\n"
	mosquitto := harness.StartMosquitto(t, "password_file "+passwordDatabase)
	// The round trip keeps the message in flight while Mosquitto reloads.
	g := startGateway(t, "mqtt", time.Second, settings, mosquitto.MQTT)
	backend := dialMQTT(t, mosquitto.MQTT, "backend", "reading")
	setPassword("new")
	dialMQTT(t, g.MQTT, "d").publish(packets.Publish{Topic: "reading"})
	mosquitto.Signal(syscall.SIGHUP)
	backend.expectMessage("reading", "")
	status := g.waitForStatus(func(s uplink.Status) bool { return isDrained(s) && s.LastError != "" })
	must.Equal(t, status.Parked, 0)
}

func TestMessagesWaitForSubscribersAfterMosquittoRestarts(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{
		"separate filters": "up = ['reading']\ndown = ['cmd']\n",
		// The uplink's own subscription hides that there is no other.
		"overlapping filters": "up = ['#']\ndown = ['#']\ngrace_period = '5s'\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mosquitto := harness.StartMosquitto(t)
			g := startGateway(t, "mqtt", 0, settings, mosquitto.MQTT)
			mosquitto.Kill()
			dialMQTT(t, g.MQTT, "d").publishSequence("reading", 0, 300)
			mosquitto.Restart(t)
			status := g.waitForStatus(func(s uplink.Status) bool { return s.State == uplink.Stalled })
			must.Equal(t, status.Backlog, 300)
			must.Equal(t, status.SessionsLost, 1)
			backend := dialMQTT(t, mosquitto.MQTT, "backend", "reading")
			for i := range 300 {
				backend.expectMessage("reading", formatPayload(i))
			}
		})
	}
}

func TestDrainDoesNotOverflowMosquittoQueue(t *testing.T) {
	t.Parallel()
	const messageCount = 2500
	mosquitto := harness.StartMosquitto(t)
	g := startGateway(t, "mqtt", 0, "up = ['#']\n", mosquitto.MQTT)
	backend := dialMQTT(t, mosquitto.MQTT, "backend")
	backend.writePacket(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "#", QoS: 1}}, Properties: &packets.Properties{}})
	backend.readPacket()
	g.forEachProxy((*uplinktest.Proxy).Cut)
	dialMQTT(t, g.MQTT, "d").publishSequence("reading", 0, messageCount)
	g.forEachProxy((*uplinktest.Proxy).Restore)
	for i := range messageCount {
		publish := backend.expectMessage("reading", formatPayload(i))
		time.Sleep(time.Millisecond) // the backend's work
		backend.writePacket(&packets.Puback{PacketID: publish.PacketID, Properties: &packets.Properties{}})
	}
}

func TestDeferredCommandDoesNotOverflowMosquittoQueue(t *testing.T) {
	t.Parallel()
	// The total exceeds the uplink's Receive Maximum plus Mosquitto's queue.
	const batchCount, batchSize = 8, 500
	mosquitto := harness.StartMosquitto(t)
	g := startGateway(t, "mqtt", 0, "down = ['cmd/#']\ngrace_period = '1h'\n", mosquitto.MQTT)
	backend, device := dialMQTT(t, mosquitto.MQTT, "backend"), dialMQTT(t, g.MQTT, "d", "cmd/present")
	backend.publish(packets.Publish{Topic: "cmd/late", Payload: []byte("deferred")})
	for range batchCount {
		for i := range batchSize {
			backend.publish(packets.Publish{Topic: "cmd/present", Payload: []byte(formatPayload(i))})
		}
		for i := range batchSize {
			device.expectMessage("cmd/present", formatPayload(i))
		}
	}
	dialMQTT(t, g.MQTT, "late", "cmd/late").expectMessage("cmd/late", "deferred")
}

func TestMosquittoLimits(t *testing.T) {
	t.Parallel()
	mosquitto := harness.StartMosquitto(t, "retain_available false", "message_size_limit 1000")
	settings := "up = ['up/#']\ngrace_period = '1ms'\ndown = ['cmd/" + strings.Join(strings.Split("abcdefghijklmnopqrst", ""), "', 'cmd/") + "']\n"
	g := startGateway(t, "mqtt", 0, settings, mosquitto.MQTT)
	backend, device := dialMQTT(t, mosquitto.MQTT, "backend", "up/#"), dialMQTT(t, g.MQTT, "d", "cmd/t")
	device.publish(packets.Publish{Topic: "up/large", Payload: make([]byte, 2000)})
	device.publish(packets.Publish{Topic: "up/state", Payload: []byte("on"), Retain: true})
	must.Equal(t, backend.expectMessage("up/state", "on").Retain, false)
	must.Equal(t, g.waitForStatus(isDrained).Parked, 1)

	// Mosquitto accepts the PUBACK that rejects an unmatched command.
	for _, topic := range []string{"cmd/a", "cmd/t", "cmd/a", "cmd/t"} {
		backend.publish(packets.Publish{Topic: topic})
		if topic == "cmd/t" {
			device.expectMessage(topic, "")
		}
	}
	must.Equal(t, strings.Count(mosquitto.Output(), "as wrenmq-central-"), 1)
}
