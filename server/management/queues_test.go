package management_test

import (
	"fmt"
	"net/http"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestRabbitHoleManagesTopology(t *testing.T) {
	guest := startBroker(t).asUser("guest")
	client := guest.newRabbitHoleClient()
	expectCreated := func(response *http.Response, err error) {
		t.Helper()
		must.NoError(t, err)
		must.Equal(t, response.StatusCode, http.StatusCreated)
	}
	expectCreated(client.PutVhost("a/b", rabbithole.VhostSettings{Description: "plant"}))
	expectCreated(client.DeclareExchange("a/b", "x", rabbithole.ExchangeSettings{Type: "topic", Durable: true}))
	expectCreated(client.DeclareQueue("a/b", "q", rabbithole.QueueSettings{Type: "quorum", Durable: true}))
	expectCreated(client.PutPolicy("a/b", "p", rabbithole.Policy{Pattern: "q", Definition: rabbithole.PolicyDefinition{"max-length": 5}}))
	for _, b := range []rabbithole.BindingInfo{{RoutingKey: "a.#/ ~"}, {}, {Arguments: map[string]any{"n": 1}}} {
		b.Source, b.Destination, b.DestinationType = "x", "q", "queue"
		expectCreated(client.DeclareBinding("a/b", b))
	}
	guest.Kill()
	guest.Restart()

	queue := must.Get(client.GetQueue("a/b", "q"))
	must.Equal(t, queue.Type, "quorum")
	must.Equal(t, queue.Policy, "p")
	must.Equal(t, must.Get(client.GetVhost("a/b")).Description, "plant")
	bindings := must.Get(client.ListQueueBindingsBetween("a/b", "x", "q"))
	for _, b := range bindings {
		must.Get(client.DeleteBinding("a/b", b))
	}
	must.Equal(t, len(bindings), 3)
	remaining := must.Get(client.ListBindingsIn("a/b"))
	must.Equal(t, len(remaining), 1)
	must.Equal(t, remaining[0].Source, "")
	must.Equal(t, must.Get(client.Overview()).ObjectTotals.Queues, 1)
	// Not through rabbit-hole, whose int cannot hold the free disk space on 32 bits.
	guest.expectResponse(200, "GET /api/nodes", `"running":true`)
}

func TestConnectionsAreListedAndClosed(t *testing.T) {
	guest := startBroker(t).asUser("guest")
	client := guest.newRabbitHoleClient()
	conn, ch := guest.connectAMQP()
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	must.Get(ch.QueueDeclare("q", false, false, false, false, nil))
	must.Get(ch.Consume("q", "tag", false, false, false, false, nil))

	consumer := must.Get(client.ListConsumers())[0]
	must.Equal(t, consumer.ConsumerTag, "tag")
	must.Equal(t, must.Get(client.GetChannel(consumer.ChannelDetails.Name)).ConsumerCount, 1)
	guest.expectResponse(400, "DELETE queues/%2F/q?if-unused=true")
	must.Get(client.CloseConnection(must.Get(client.ListConnections())[0].Name))
	must.Equal(t, must.Receive(t, closed).Code, amqp.ConnectionForced)
}

func TestPublishAndGet(t *testing.T) {
	operator := startBroker(t, func(c *config.Config) { c.Limits.MaxMessageSize = 1024 })
	const publish, get = "POST exchanges/%2F/amq.default/publish ", "POST queues/%2F/q/get "
	operator.expectResponse(201, `PUT queues/%2F/q {"durable":"true","arguments":{"x-queue-type":"quorum","x-delivery-limit":0}}`)
	response := operator.sendRequest(`POST bindings/%2F/e/amq.topic/q/q {"routing_key":"#"}`)
	must.NoError(t, response.Body.Close())
	must.Equal(t, response.Header.Get("Location"), "q/%2523")
	operator.expectResponse(200, publish+`{"routing_key":"q","payload":"añb","properties":{"delivery_mode":2,"type":"t","headers":{"n":9007199254740993}}}`, "true")
	operator.expectResponse(200, publish+`{"routing_key":"q","payload":"/wA=","payload_encoding":"base64","properties":{"delivery_mode":2}}`, "true")
	operator.expectResponse(200, publish+`{"routing_key":"nowhere","payload":"","properties":[]}`, "false")
	operator.expectResponse(400, publish+`{"properties":{"priority":256}}`, "priority")
	operator.expectResponse(413, publish+fmt.Sprintf(`{"payload":"%1025s"}`, ""))
	operator.expectResponse(200, "GET queues/%2F/q?columns=messages,message_stats.publish", `{"message_stats":{"publish":2},"messages":2}`)

	operator.expectResponse(200, get+`{"count":5,"ackmode":"ack_requeue_true","truncate":2}`, `"payload":"a"`, `"payload_bytes":4`, `"payload":"/wA="`)
	operator.expectResponse(200, get+`{"count":"1","ackmode":"ack_requeue_false"}`, "añb", "9007199254740993", `"type":"t"`)
	operator.Kill()
	operator.Restart()
	operator.expectResponse(200, get+`{"count":5,"ackmode":"reject_requeue_true"}`, "/wA=", "!añb")
	operator.expectResponse(400, "DELETE queues/%2F/q?if-empty=true")
	operator.expectResponse(204, "DELETE queues/%2F/q/contents")
	operator.expectResponse(200, get+`{"ackmode":"ack_requeue_false"}`, "[]")

	operator.Store.SetAlarm(store.AlarmCheckpoint, true)
	operator.expectResponse(503, publish+`{"routing_key":"q"}`, "checkpoint")
	operator.expectResponse(503, "GET health/checks/alarms", `"resource":"checkpoint"`)
	operator.expectResponse(200, "GET health/checks/ready-to-serve-clients")
}
