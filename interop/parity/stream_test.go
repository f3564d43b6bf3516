//go:build interop

package parity

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var streamScenarios = []scenario{
	observeStreamOffsets,
	observeStreamCredit,
	observeStreamErrors,
	observeStreamRetention,
	observeStreamSettlement,
}

var streamType = table{"x-queue-type": "stream"}

func observeStreamOffsets(c *client) {
	q := c.declareQueue("q", streamType)
	c.publishBodies(q, "a b")
	// A timestamp offset has a resolution of one second, so wait for the next second.
	boundary := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(boundary) + 50*time.Millisecond)
	c.publishBodies(q, "c d")
	readers := map[string]consumer{"no offset": c.startConsumer(q, 9, nil)}
	for label, offset := range map[string]any{
		"first": "first", "last": "last", "next": "next", "offset 0": 0, "offset 3": int64(3),
		"timestamp": boundary, "interval": "1h",
	} {
		readers[label] = c.startConsumer(q, 9, table{"x-stream-offset": offset})
	}
	pastEndConsumer := c.startConsumer(q, 9, table{"x-stream-offset": 5})
	c.publishBodies(q, "e")
	for label, reader := range readers {
		actual := reader.collectDeliveries(1)
		c.record(label, actual, actual.formatHeader("x-stream-offset"))
	}
	c.publishBodies(q, "f")
	c.record("past the end", pastEndConsumer.collectDeliveries(1))
}

func observeStreamCredit(c *client) {
	q := c.declareQueue("q", streamType)
	c.publish("", q, amqp.Publishing{ContentType: "text/plain", MessageId: "m", DeliveryMode: 2, Headers: table{"h": "v"}})
	c.publishBodies(q, "b c d e")
	first := table{"x-stream-offset": "first"}
	s := c.startConsumer(q, 2, first)
	actual := s.collectDeliveries(2)
	c.record("within prefetch", actual)
	c.recordMessage("delivery", actual[0])
	must.NoError(c.t, s.Ack(2, true))
	c.record("after acks", s.collectDeliveries(2))
	must.NoError(c.t, s.Close())
	c.record("nothing was removed", c.startConsumer(q, 9, first).collectDeliveries(5))
}

func observeStreamErrors(c *client) {
	q := c.declareQueue("q", streamType)
	c.recordOutcome("no prefetch", consumeAction(q, false, nil))
	c.recordOutcome("global prefetch", chainActions(setPrefetchAction(1, false), setPrefetchAction(1, true), consumeAction(q, false, nil)))
	c.recordOutcome("bad offset", chainActions(setPrefetchAction(1, false), consumeAction(q, false, table{"x-stream-offset": "middle"})))
	c.recordOutcome("no-ack", chainActions(setPrefetchAction(1, false), func(ch *amqp.Channel) error {
		return extractError(ch.Consume(q, "", true, false, false, false, nil))
	}))
	c.recordOutcome("get", getAction(q))
	c.recordOutcome("purge", purgeAction(q))
	c.recordOutcome("redeclare with x-max-age", declareQueueAction(q, mergeTables(streamType, table{"x-max-age": "1D"})))
	c.recordOutcome("offset on a classic queue", consumeAction(c.declareQueue("classic", nil), false, table{"x-stream-offset": "first"}))
}

// RabbitMQ deletes whole segments, so the scenario compares only that the oldest message is deleted
// and the newest is kept.
func observeStreamRetention(c *client) {
	for label, limit := range map[string]table{"bytes": {"x-max-length-bytes": 5000}, "age": {"x-max-age": "1s"}} {
		q := c.declareQueue(label, mergeTables(mergeTables(streamType, limit), table{"x-stream-max-segment-size-bytes": 1000}))
		sentCount := 0
		c.waitUntil("the oldest message is deleted", func() bool {
			sentCount++
			c.publish("", q, amqp.Publishing{MessageId: fmt.Sprint(sentCount), Body: make([]byte, 600)})
			s := c.startConsumer(q, 1, table{"x-stream-offset": "first"})
			defer s.Close()
			return must.Receive(c.t, s.incoming).MessageId != "1"
		})
		remaining := c.startConsumer(q, 1000, table{"x-stream-offset": "first"}).collectDeliveries(1)
		c.record(label+" keeps the newest", remaining[len(remaining)-1].MessageId == fmt.Sprint(sentCount))
	}
}

func observeStreamSettlement(c *client) {
	q := c.declareQueue("q", streamType)
	c.publishBodies(q, "a b")
	for label, requeue := range map[string]bool{"reject": false, "requeue": true} {
		s := c.startConsumer(q, 1, table{"x-stream-offset": "first"})
		must.NoError(c.t, s.collectDeliveries(1)[0].Reject(requeue))
		c.record(label, s.collectDeliveries(1), formatReplyCode(roundTrip(s.Channel)))
	}
	s := c.startConsumer(q, 1, nil)
	cancelled := s.NotifyCancel(make(chan string, 1))
	must.NoError(c.t, deleteQueueAction(q, false, false)(c.ch))
	c.record("deleted", must.Receive(c.t, cancelled))
}
