package mqtt

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

func TestControlCharactersAreRefused(t *testing.T) {
	runWithBroker(t, func(_ *testing.T, b *fixture) {
		subscriber := b.connect("s").subscribe("#", 0)
		userProperty, contentType, responseTopic := newPublish("t", "", 1, 1), newPublish("t", "", 1, 1), newPublish("t", "", 1, 1)
		userProperty.Properties.AddUser([]byte("name"), []byte("a\n"))
		contentType.Properties.AddBytes(mqttcodec.ContentType, []byte("a\n"))
		responseTopic.Properties.AddBytes(mqttcodec.ResponseTopic, []byte("a\n"))
		for _, packet := range []appender{
			newPublish("a\n", "", 1, 1), userProperty, contentType, responseTopic, newSubscribe(0, filter("a\n", 0)), newUnsubscribe("a\n"),
		} {
			b.connect("c").send(packet).expect("DISCONNECT malformed packet", "closed")
		}
		b.sendConnect("c", will("a\n", "", 0)).expect("CONNACK malformed packet", "closed")
		b.sendConnect("c", will("t", "", 0), func(c *mqttcodec.Connect) { c.Will.Properties = userProperty.Properties }).
			expect("CONNACK malformed packet", "closed")
		subscriber.expect()
	})
}

func TestControlCharactersAreNotDelivered(t *testing.T) {
	runWithBroker(t, func(t *testing.T, b *fixture) {
		var stored, expected mqttcodec.Properties
		stored.AddUser([]byte("multiline"), []byte("a\nb"))
		stored.AddUser([]byte("name"), []byte("value"))
		expected.AddUser([]byte("name"), []byte("value"))
		table := b.bridge().Retained
		for _, topic := range []string{"a\x01", "b"} { // as an earlier version stored them
			var tx store.Tx
			m := &message.Message{Topic: []byte(topic), Properties: stored, Payload: []byte("x"), Retain: true}
			table.Lock()
			tx.Publish(m)
			table.Set(&tx, m)
			b.Store.Commit(&tx)
			table.Unlock()
		}
		b.restart()
		c := b.connect("c").subscribe("#", 0, "b=x retain")
		must.Equal(t, c.publishes[0].Properties, expected)
		must.Equal(t, b.countDrops(monitor.DropForbidden), 1)

		backend := b.dialAMQP("guest")
		backend.publish("a\x01", amqp091.Publishing{})
		backend.publish("c", amqp091.Publishing{ContentType: "a\n", Headers: amqp091.Table{"multiline": "a\nb", "name": "value"}})
		must.Equal(t, c.expect("c=").publishes[1].Properties, expected)

		c.subscribe("$SYS/clients/+/connected", 0)
		b.connect("a\n")
		c.read()
		must.Equal(t, string(c.publishes[2].Topic), "$SYS/clients/a%0A/connected")
	})
}
