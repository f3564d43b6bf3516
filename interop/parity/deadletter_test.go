//go:build interop

package parity

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var deadLetterScenarios = []scenario{
	observeDeathHeaders,
	observeDeadLetterRouting,
	observeRetryLoop,
	observeRepublishedDeathHeaders,
	observeDeadLetterCycle,
}

// declareDeadLetteringQueue declares a queue, and a second one that gets its dead letters.
func (c *client) declareDeadLetteringQueue(localName string, args table) (queue, deadLetterQueue string) {
	deadLetterQueue = c.declareQueue(localName+"-dead", nil)
	args = mergeTables(args, table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": deadLetterQueue})
	return c.declareQueue(localName, args), deadLetterQueue
}

func observeDeathHeaders(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		base := table{"x-queue-type": typeName}
		q, deadLetterQueue := c.declareDeadLetteringQueue(typeName+"-rejected", base)
		c.publish("", q, amqp.Publishing{Expiration: "600000", DeliveryMode: 2, MessageId: "m", Headers: table{"kept": 1}})
		must.NoError(c.t, c.getMessage(c.ch, q).Reject(false))
		c.recordMessage(typeName+" rejected", c.drainQueue(deadLetterQueue, 1)[0])

		q, deadLetterQueue = c.declareDeadLetteringQueue(typeName+"-expired", base)
		c.publish("", q, amqp.Publishing{Expiration: "10"})
		c.recordMessage(typeName+" expired", c.drainQueue(deadLetterQueue, 1)[0])

		q, deadLetterQueue = c.declareDeadLetteringQueue(typeName+"-maxlen", mergeTables(base, table{"x-max-length": 1}))
		c.publishBodies(q, "a b")
		c.recordMessage(typeName+" maxlen", c.drainQueue(deadLetterQueue, 1)[0])
	}
}

func observeDeadLetterRouting(c *client) {
	x, dlx := c.declareExchange("x", "direct", nil), c.declareExchange("dlx", "direct", nil)
	messageWithCC := amqp.Publishing{Headers: table{"CC": []any{"cc"}, "BCC": []any{"bcc"}}}
	queueByKey := map[string]string{}
	for _, key := range []string{"k", "cc", "bcc", "new"} {
		queueByKey[key] = c.declareBoundQueue("dead-"+key, dlx, key, nil)
	}
	for label, args := range map[string]table{"own keys": nil, "new key": {"x-dead-letter-routing-key": "new"}} {
		q := c.declareQueue(label, mergeTables(args, table{"x-dead-letter-exchange": dlx}))
		must.NoError(c.t, bindAction(q, x, nil)(c.ch))
		c.publish(x, "k", messageWithCC)
		must.NoError(c.t, c.getMessage(c.ch, q).Nack(false, false))
		// queue.delete is ordered after the nack, so the message has been dead-lettered when it
		// returns.
		must.NoError(c.t, deleteQueueAction(q, false, false)(c.ch))
		for key, q := range queueByKey {
			for _, d := range c.drainQueue(q, 0) {
				c.recordMessage(label+" at "+key, d)
			}
		}
	}

	q := c.declareQueue("orphan", table{"x-dead-letter-exchange": c.qualifyName("absent")})
	c.publishBodies(q, "a")
	must.NoError(c.t, c.getMessage(c.ch, q).Reject(false))
	c.record("absent exchange", c.drainQueue(q, 0))
}

func observeRetryLoop(c *client) {
	work := c.declareQueue("work", table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": c.qualifyName("wait")})
	c.declareQueue("wait", table{"x-message-ttl": 20, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work})
	c.publishBodies(work, "job")
	for range 3 {
		must.NoError(c.t, c.getMessage(c.ch, work).Reject(false))
	}
	c.recordMessage("after three retries", c.drainQueue(work, 1)[0])
}

func observeRepublishedDeathHeaders(c *client) {
	q, deadLetterQueue := c.declareDeadLetteringQueue("q", nil)
	var last amqp.Delivery
	for range 2 {
		c.publish("", q, amqp.Publishing{Headers: last.Headers})
		must.NoError(c.t, c.getMessage(c.ch, q).Reject(false))
		last = c.drainQueue(deadLetterQueue, 1)[0]
	}
	c.recordMessage("second death", last)
}

func observeDeadLetterCycle(c *client) {
	x := c.declareExchange("x", "fanout", nil)
	q := c.declareQueue("q", table{"x-message-ttl": 10, "x-dead-letter-exchange": x})
	must.NoError(c.t, bindAction(q, x, nil)(c.ch))
	observer := c.startConsumer(c.declareBoundQueue("observer", x, "", nil), 0, nil)
	c.publishBodies(q, "a")
	c.record("deliveries", observer.collectDeliveries(1), c.drainQueue(q, 0))
}
