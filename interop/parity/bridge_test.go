//go:build interop

package parity

import (
	"fmt"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var bridgeScenarios = []scenario{
	observeTopicsToKeys,
	observeKeysToTopics,
	observePropertiesToAMQP,
	observeFieldsAddedForAMQP,
	observePropertiesToMQTT,
	observeMQTTMessageRouting,
}

// mqttClient is an MQTT 5 client. Its topics, like the scenario's keys, begin with the level "<prefix>t".
type mqttClient struct {
	client   *client
	mqtt     *paho.Client
	incoming chan *paho.Publish
}

func (c *client) connectMQTT() *mqttClient { return c.connectMQTTAs("guest") }

func (c *client) connectMQTTAs(user string) *mqttClient {
	d := &mqttClient{client: c, incoming: make(chan *paho.Publish, 100)}
	d.mqtt = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(c.dialSocket(c.broker.MQTT)),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			d.incoming <- r.Packet
			return true, nil
		}},
	})
	must.NoError(c.t, extractError(d.mqtt.Connect(c.t.Context(), &paho.Connect{
		ClientID: c.qualifyName("device"), CleanStart: true, KeepAlive: 60,
		Username: user, UsernameFlag: true, Password: []byte("guest"), PasswordFlag: true,
	})))
	return d
}

func (d *mqttClient) publish(p paho.Publish) byte {
	d.client.t.Helper()
	p.Topic = d.client.qualifyName("t/" + p.Topic)
	response, err := d.mqtt.Publish(d.client.t.Context(), &p)
	if response == nil {
		must.NoError(d.client.t, err)
		return 0
	}
	return response.ReasonCode
}

func (d *mqttClient) subscribe(filter string) {
	subscription := paho.SubscribeOptions{Topic: d.client.qualifyName("t/" + filter), QoS: 1}
	must.NoError(d.client.t, extractError(d.mqtt.Subscribe(d.client.t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{subscription}})))
}

// declareCaptureQueue declares a queue that is bound to all of the scenario's topics.
func (c *client) declareCaptureQueue(args table) string {
	q := c.declareQueue("tap", args)
	must.NoError(c.t, c.ch.QueueBind(q, c.qualifyName("t.#"), "amq.topic", false, nil))
	return q
}

// stripAddedFields removes the fields that WrenMQ adds to every message. observeFieldsAddedForAMQP
// compares those.
func stripAddedFields(d amqp.Delivery) amqp.Delivery {
	d.MessageId, d.Timestamp = "", time.Time{}
	delete(d.Headers, "x-mqtt-client-id")
	delete(d.Headers, "x-mqtt-username")
	return d
}

func observeTopicsToKeys(c *client) {
	q, d := c.declareCaptureQueue(nil), c.connectMQTT()
	for _, topic := range []string{"a/b/c", "a//c", "a/", "é/温度/a b", "a.b/c", "a/*/c"} {
		d.publish(paho.Publish{Topic: topic, QoS: 1})
		c.record(topic, c.drainQueue(q, 1)[0].RoutingKey)
	}
}

func observeKeysToTopics(c *client) {
	d := c.connectMQTT()
	d.subscribe("#")
	for _, key := range []string{"a.b.c", "a..c", "a.", "é.温", "a/b.c", "a.*.c", "a.+.c", "a.#"} {
		c.publish("amq.topic", c.qualifyName("t."+key), amqp.Publishing{})
		c.publish("amq.topic", c.qualifyName("t.marker"), newTextMessage("marker"))
		var topics []string
		for p := must.Receive(c.t, d.incoming); string(p.Payload) != "marker"; p = must.Receive(c.t, d.incoming) {
			topics = append(topics, p.Topic)
		}
		c.record(key, topics)
	}
	returns := c.ch.NotifyReturn(make(chan amqp.Return, 1))
	must.NoError(c.t, c.ch.Publish("amq.topic", c.qualifyName("t.a"), true, false, newTextMessage("x")))
	c.record("a subscription is a route", len(collectValues(c, d.incoming, 1)), len(collectValues(c, returns, 0)))
}

func observePropertiesToAMQP(c *client) {
	q, d := c.declareCaptureQueue(nil), c.connectMQTT()
	for qos := range byte(2) {
		d.publish(paho.Publish{Topic: "a", QoS: qos, Payload: []byte("\x00\xff")})
		c.recordMessage(fmt.Sprint("QoS ", qos), stripAddedFields(c.drainQueue(q, 1)[0]))
	}
	longValue := strings.Repeat("x", 256)
	for label, properties := range map[string]paho.PublishProperties{
		"payload format":          {PayloadFormat: new(byte(1))},
		"topic alias":             {TopicAlias: new(uint16(1))},
		"content type":            {ContentType: "text/plain"},
		"non-ASCII content type":  {ContentType: "é"},
		"long content type":       {ContentType: longValue},
		"correlation data":        {CorrelationData: []byte("é7")},
		"binary correlation data": {CorrelationData: []byte{0xff, 1}},
		"correlation with NUL":    {CorrelationData: []byte{'a', 0}},
		"long correlation data":   {CorrelationData: []byte(longValue)},
		"response topic":          {ResponseTopic: "r/s", User: paho.UserProperties{{Key: "x-reply-to-topic", Value: "loses"}}},
		"expiry":                  {MessageExpiry: new(uint32(600))},
		"user properties": {User: paho.UserProperties{
			{Key: "b", Value: "first"}, {Key: "a", Value: ""}, {Key: "b", Value: "second"}, {Key: longValue, Value: "dropped"},
		}},
	} {
		d.publish(paho.Publish{Topic: "a", QoS: 1, Properties: &properties})
		c.recordMessage(label, stripAddedFields(c.drainQueue(q, 1)[0]))
	}
}

func observeFieldsAddedForAMQP(c *client) {
	q, d := c.declareCaptureQueue(nil), c.connectMQTT()
	d.publish(paho.Publish{Topic: "v1.0", QoS: 1, Retain: true, Payload: []byte("x")})
	actual := c.drainQueue(q, 1)[0]
	c.record("has a message_id", actual.MessageId != "")
	actual.MessageId = ""
	c.recordMessage("retained", actual)
}

func observePropertiesToMQTT(c *client) {
	d := c.connectMQTT()
	d.subscribe("a")
	for label, m := range map[string]amqp.Publishing{
		"plain":               {},
		"transient":           {DeliveryMode: 1},
		"persistent":          {DeliveryMode: 2},
		"content type":        {ContentType: "text/plain"},
		"correlation_id":      {CorrelationId: "\xff7"},
		"x-correlation-id":    {Headers: table{"x-correlation-id": "header"}},
		"both correlations":   {CorrelationId: "property", Headers: table{"x-correlation-id": "header"}},
		"x-reply-to-topic":    {Headers: table{"x-reply-to-topic": "r.s"}},
		"expiration":          {Expiration: "600000"},
		"x-mqtt-qos":          {Headers: table{"x-mqtt-qos": 1}},
		"unmapped properties": {ReplyTo: "r", MessageId: "m", Timestamp: time.Unix(1e9, 0), Type: "t", AppId: "a", UserId: "guest", Priority: 1, ContentEncoding: "gzip"},
		"string header":       {Headers: table{"h": "v"}},
		"integer header":      {Headers: table{"h": -5}},
		"boolean header":      {Headers: table{"h": true}},
		"timestamp header":    {Headers: table{"h": time.Unix(1e9, 0)}},
		"void header":         {Headers: table{"h": nil}},
		"double header":       {Headers: table{"h": 1.5}},
		"compound headers":    {Headers: table{"array": []any{1}, "table": table{"k": 1}, "bytes": []byte("b")}},
	} {
		c.publish("amq.topic", c.qualifyName("t.a"), m)
		p := must.Receive(c.t, d.incoming)
		c.record(label+": QoS", p.QoS)
		c.record(label+": expires", p.Properties.MessageExpiry != nil)
		c.record(label+": user properties", p.Properties.User)
		c.record(label, fmt.Sprintf("%s %q retain=%v type=%q correlation=%q response=%q",
			p.Topic, p.Payload, p.Retain, p.Properties.ContentType, p.Properties.CorrelationData, p.Properties.ResponseTopic))
	}
}

func observeMQTTMessageRouting(c *client) {
	d := c.connectMQTT()
	c.record("PUBACK without a route", d.publish(paho.Publish{Topic: "a", QoS: 1}))

	headers := c.declareExchange("headers", "headers", nil)
	must.NoError(c.t, c.ch.ExchangeBind(headers, c.qualifyName("t.h"), "amq.topic", false, nil))
	alarms := c.declareBoundQueue("alarms", headers, "", table{"kind": "alarm"})
	for _, typeName := range []string{"reading", "alarm"} {
		user := paho.UserProperties{{Key: "kind", Value: typeName}}
		d.publish(paho.Publish{Topic: "h", QoS: 1, Payload: []byte(typeName), Properties: &paho.PublishProperties{User: user}})
	}
	c.record("headers exchange", c.drainQueue(alarms, 1))

	q, deadLetterQueue := c.declareDeadLetteringQueue("q", nil)
	must.NoError(c.t, c.ch.QueueBind(q, c.qualifyName("t.d"), "amq.topic", false, nil))
	d.publish(paho.Publish{Topic: "d", QoS: 1, Properties: &paho.PublishProperties{MessageExpiry: new(uint32(1))}})
	c.recordMessage("expired", stripAddedFields(c.drainQueue(deadLetterQueue, 1)[0]))

	full := c.declareQueue("full", table{"x-max-length": 0, "x-overflow": "reject-publish"})
	must.NoError(c.t, c.ch.QueueBind(full, c.qualifyName("t.full"), "amq.topic", false, nil))
	unlimitedQueue := c.declareBoundQueue("unlimited", "amq.topic", c.qualifyName("t.full"), nil)
	c.record("a full queue", d.publish(paho.Publish{Topic: "full", QoS: 1, Payload: []byte("x")}), c.drainQueue(unlimitedQueue, 0))

	stream := c.declareCaptureQueue(streamType)
	d.publish(paho.Publish{Topic: "s", QoS: 1, Payload: []byte("replayed")})
	c.recordMessage("stream", stripAddedFields(c.startConsumer(stream, 1, table{"x-stream-offset": "first"}).collectDeliveries(1)[0]))
}
