package mqtt

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestMQTTPublishReachesAMQPQueue(t *testing.T) {
	runWithEachRestart(t, func(t *testing.T, b *fixture, restart func()) {
		b.addUser("u")
		b.dialAMQP("u").bind("q", "#", nil)
		long := strings.Repeat("é", 200)
		p := b.connect("dev", asUser("u"), will("gone", "w", 0))
		p.publishPacket(retain(newPublish("site/7/temp", "21", 1, 0))).publish("v1.0/x", "", 2).publish("$own/x", "", 1).publish(long, "", 1).dropConnection()
		advanceTime(backgroundSyncDelay)
		restart()
		actual := b.dialAMQP("u").drain("q")
		must.Equal(t, len(actual), 5)
		must.Equal(t, actual[0].RoutingKey, "site.7.temp")
		must.Equal(t, actual[0].Headers, amqp091.Table{"x-mqtt-client-id": "dev", "x-mqtt-username": "u", "x-mqtt-retain": true})
		must.Equal(t, actual[0].Timestamp.IsZero() || actual[0].MessageId == "" || actual[0].MessageId == actual[1].MessageId, false)
		must.Equal(t, actual[1].Headers["x-mqtt-topic"], "v1.0/x")
		must.Equal(t, []string{actual[2].RoutingKey, actual[3].RoutingKey, actual[4].RoutingKey}, []string{"$own.x", long[:254], "gone"})
	})
}

func newPublishing(text string, headers amqp091.Table) amqp091.Publishing {
	return amqp091.Publishing{Body: []byte(text), Headers: headers, DeliveryMode: amqp091.Transient}
}

func TestKeysBecomeTopics(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		backend := b.dialAMQP("guest")
		dotted, all := b.connect("dotted").subscribe("spBv1.0/g/NCMD/+", 2), b.connect("all").subscribe("#", 2)
		backend.publish("spBv1.0.g.NCMD.n1", newPublishing("a", nil))
		dotted.expect("spBv1.0/g/NCMD/n1=a")
		all.expect("spBv1/0/g/NCMD/n1=a")
		for _, key := range []string{"", "a.+", "a.#", "a\x00", "\xff", "a/b.*"} {
			backend.publish(key, newPublishing("b", nil))
		}
		all.expect("a/b/*=b")

		backend.publish("v1.0.x", newPublishing("c", amqp091.Table{"x-mqtt-topic": "v1.0/x", "x-mqtt-qos": 2}))
		backend.publish("v1.0.x", newPublishing("d", amqp091.Table{"x-mqtt-topic": "forged"}))
		backend.publish("e", amqp091.Publishing{DeliveryMode: amqp091.Persistent, Expiration: "5000"})
		backend.publish("f", newPublishing("", amqp091.Table{"CC": []any{"g", "f", "g"}}))
		all.expect("v1.0/x=c q2 #1", "v1/0/x=d", "e= q1 #2 expiry=5", "f=", "g=")
	})
}

func TestOfflineSessionQueuesAMQPMessages(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		b.connect("d", persistent).send(newSubscribe(4, filter("v1.0/#", 1))).expect("SUBACK [1]").disconnect()
		backend := b.dialAMQP("guest")
		backend.publish("v1.0.a", amqp091.Publishing{Body: []byte("transient"), CorrelationId: "c", DeliveryMode: amqp091.Transient})
		backend.publish("v1.0.b", newPublishing("exact", amqp091.Table{"x-mqtt-topic": "v1.0/b"}))
		d := b.sendConnect("d", persistent).expect("CONNACK present", "v1.0/a=transient ids=[4]", "v1.0/b=exact ids=[4]")
		correlation, _ := d.publishes[0].Properties.Bytes(mqttcodec.CorrelationData)
		must.Equal(t, string(correlation), "c")
		d.disconnect()

		backend.publish("v1.0.c", amqp091.Publishing{DeliveryMode: amqp091.Persistent}).Wait()
		b.crash()
		b.sendConnect("d", persistent).expect("CONNACK present", "v1.0/c= q1 #1 dup ids=[4]")
	})
}

func TestAMQPPublishSetsRetainedMessage(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		backend := b.dialAMQP("guest")
		backend.publish("v1.0.a", newPublishing("exact", amqp091.Table{"x-mqtt-retain": true, "x-mqtt-topic": "v1.0/a"}))
		b.disk.stall()
		confirm := backend.publish("v1.0.b", newPublishing("slashes", amqp091.Table{"x-mqtt-retain": true}))
		must.Equal(t, confirm.Acked(), false)
		b.disk.unstall()
		must.Equal(t, confirm.Wait(), true)
		b.crash()
		b.connect("s").subscribe("v1.0/#", 1, "v1.0/a=exact retain").subscribe("v1/#", 1, "v1/0/b=slashes retain")
	})
}

func TestFullQueueRejectsPublishForAllDestinations(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		backend := b.dialAMQP("guest")
		backend.bind("full", "t", amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		backend.bind("roomy", "t", nil)
		s, p := b.connect("s").subscribe("t", 0), b.connect("p").publish("t", "a", 1)
		p.send(retain(newPublish("t", "b", 1, 8)), newPublish("t", "b", 2, 9)).expect("PUBACK #8 quota exceeded", "PUBREC #9 quota exceeded")
		b.connect("old", version(mqttcodec.V311)).send(newPublish("t", "b", 1, 1)).expect("closed")
		p.publish("t", "c", 0)
		s.expect("t=a", "t=c")
		must.Equal(t, backend.drainKeysAndBodies("roomy"), []string{"t=a", "t=c"})
		must.Equal(t, b.bridge().Retained.Len(), 0)
	})
}

func TestPresence(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		backend := b.dialAMQP("guest")
		backend.bind("events", "$SYS.clients.*.*", nil)
		backend.bind("all", "#", nil)
		b.connect("a/b.c", keepAlive(30))
		b.connect("a/b.c", version(mqttcodec.V311)).dropConnection()
		var actual []string
		for _, d := range backend.drain("events") {
			var event map[string]any
			must.Do(json.Unmarshal(d.Body, &event))
			must.Equal(t, []any{event["client_id"], event["user"], event["address"]}, []any{"a/b.c", "guest", "127.0.0.1:50000"})
			reason, _ := event["reason"].(string)
			actual = append(actual, strings.TrimPrefix(d.RoutingKey, "$SYS.clients.a%2Fb%2Ec.")+" "+reason)
		}
		must.Equal(t, actual, []string{"connected ", "disconnected taken over by a new connection", "connected ", "disconnected connection closed without DISCONNECT"})
		must.Equal(t, backend.drainKeysAndBodies("all"), nil)
	})
}

func TestStatusTopics(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		everything := b.connect("everything").subscribe("#", 0)
		b.connect("p").publish("t", "abc", 0)
		s := b.connect("s").subscribe("$SYS/broker/#", 0)
		advanceTime(time.Second)
		actual := s.read()
		for _, expected := range []string{"clients/connected=3", "publish/messages/received=1", "publish/bytes/sent=3", "subscriptions/count=2"} {
			if !slices.Contains(actual, "$SYS/broker/"+expected) {
				t.Errorf("no %s in %q", expected, actual)
			}
		}
		advanceTime(statusPeriod)
		must.Equal(t, len(s.read()), len(actual))
		everything.expect("t=abc")

		s.disconnect()
		sent := b.Monitor.MQTT.Sent.Load()
		advanceTime(statusPeriod)
		synctest.Wait()
		must.Equal(t, b.Monitor.MQTT.Sent.Load(), sent)
	})
}

const statusPeriod = 10 * time.Second
