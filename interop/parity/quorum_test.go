//go:build interop

package parity

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var quorumScenarios = []scenario{
	observeDeliveryLimit,
	observeDefaultDeliveryLimit,
	observeQuorumRequeue,
	observeQuorumOverflow,
	observeQuorumPriorities,
	observeForgedDeliveryCount,
}

var quorumType = table{"x-queue-type": "quorum"}

func observeDeliveryLimit(c *client) {
	for label, requeueMessage := range map[string]func(*amqp.Channel, uint64) error{
		"nack":   func(ch *amqp.Channel, tag uint64) error { return ch.Nack(tag, false, true) },
		"reject": func(ch *amqp.Channel, tag uint64) error { return ch.Reject(tag, true) },
		"close":  func(ch *amqp.Channel, _ uint64) error { return ch.Close() },
	} {
		q, deadLetterQueue := c.declareDeadLetteringQueue(label, mergeTables(quorumType, table{"x-delivery-limit": 2}))
		c.publishBodies(q, "a")
		var actual deliveries
		for i := range 3 {
			ch := c.openChannel()
			actual = append(actual, c.getMessage(ch, q))
			must.NoError(c.t, requeueMessage(ch, actual[i].DeliveryTag))
		}
		c.record(label, actual, actual.formatHeader("x-delivery-count"))
		c.recordMessage(label+", dead", c.drainQueue(deadLetterQueue, 1)[0])
	}
}

func observeDefaultDeliveryLimit(c *client) {
	q, deadLetterQueue := c.declareDeadLetteringQueue("q", quorumType)
	c.publishBodies(q, "poison marker")
	s, attempts := c.startConsumer(q, 1, nil), 0
	for c.inspectQueue(deadLetterQueue).Messages == 0 && attempts < 100 {
		d := must.Receive(c.t, s.incoming)
		if string(d.Body) == "marker" {
			break
		}
		attempts++
		must.NoError(c.t, d.Reject(true))
	}
	c.record("deliveries", attempts, c.drainQueue(deadLetterQueue, 1))
}

func observeQuorumRequeue(c *client) {
	q := c.declareQueue("q", quorumType)
	c.publishBodies(q, "a b c d")
	s := c.startConsumer(q, 2, nil)
	c.recordMessage("first delivery", s.collectDeliveries(2)[0])
	must.NoError(c.t, s.Close())
	c.waitUntil("both messages are requeued", func() bool { return c.inspectQueue(q).Messages == 4 })
	actual := c.startConsumer(q, 9, nil).collectDeliveries(4)
	c.record("order", actual, actual.formatHeader("x-delivery-count"))
}

func observeQuorumOverflow(c *client) { c.recordOverflow(quorumType) }

func observeQuorumPriorities(c *client) {
	q := c.declareQueue("q", quorumType)
	c.publishPriorities(q, 0, 4, 5, 9, 6, 7, 1)
	c.record("order", c.drainQueue(q, 7))
}

func observeForgedDeliveryCount(c *client) {
	q := c.declareQueue("q", mergeTables(quorumType, table{"x-delivery-limit": 3}))
	c.publish("", q, amqp.Publishing{Headers: table{"x-delivery-count": 9}})
	first := c.getMessage(c.ch, q)
	must.NoError(c.t, first.Reject(true))
	c.record("counts", deliveries{first, c.getMessage(c.ch, q)}.formatHeader("x-delivery-count"))
}
