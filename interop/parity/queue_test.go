//go:build interop

package parity

import (
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var queueScenarios = []scenario{
	observeMessageCounts,
	observeServerNamedQueue,
	observeExclusiveAndAutoDelete,
	observeQueueExpiry,
	observeMessageTTL,
	observeZeroTTL,
	observeExpiredBehindQueueHead,
	observeClassicOverflow,
	observeByteLimit,
	observeClassicPriorities,
	observeUnusualNames,
	observeDeleteWithUnackedMessage,
	observeRequeueAgainstLimits,
}

func observeMessageCounts(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName})
		c.publishBodies(q, "a b c d")
		c.record(typeName+" after get", c.getMessage(c.ch, q).MessageCount)
		unackedConsumer := c.startConsumer(q, 1, nil)
		unackedConsumer.collectDeliveries(1)
		c.record(typeName+" declare", c.inspectQueue(q))
		purged, err := c.ch.QueuePurge(q, false)
		must.NoError(c.t, err)
		c.record(typeName+" purge", purged)
		must.NoError(c.t, unackedConsumer.Close())
		c.record(typeName+" unacknowledged outlives a purge", c.drainQueue(q, 1))
	}
	q := c.declareQueue("deleted", nil)
	c.publishBodies(q, "a b")
	deleted, err := c.ch.QueueDelete(q, false, false, false)
	must.NoError(c.t, err)
	c.record("delete", deleted, c.drainQueue(c.declareQueue("deleted", nil), 0))
}

func observeServerNamedQueue(c *client) {
	q, err := c.ch.QueueDeclare("", false, false, true, false, nil)
	must.NoError(c.t, err)
	c.record("name", strings.HasPrefix(q.Name, "amq.gen-"), len(q.Name))
	c.record("redeclare by name", formatReplyCode(declareQueueWithFlagsAction(q.Name, false, false, true, nil)(c.openChannel())))

	// An empty queue name means the channel's last declared queue. An empty routing key then means
	// that queue's name.
	x := c.declareExchange("x", "direct", nil)
	must.NoError(c.t, c.ch.QueueBind("", "", x, false, nil))
	c.publish(x, q.Name, newTextMessage("by-name"))
	c.publish(x, "", newTextMessage("by-empty-key"))
	c.record("last declared", c.drainQueue("", 1))
}

func observeExclusiveAndAutoDelete(c *client) {
	owner, exclusive := c.dialConnection(), c.qualifyName("exclusive")
	ch := c.openChannelOn(owner)
	must.NoError(c.t, declareQueueWithFlagsAction(exclusive, true, false, true, nil)(ch))
	must.NoError(c.t, ch.Close())
	c.publishBodies(exclusive, "a")
	c.record("exclusive outlives its channel", deliveries{c.getMessage(c.openChannelOn(owner), exclusive)})
	must.NoError(c.t, owner.Close())
	c.waitUntil("the name is free", func() bool { return declareQueueAction(exclusive, nil)(c.openChannel()) == nil })
	c.record("but not its connection", c.inspectQueue(exclusive))

	q := c.qualifyName("auto")
	must.NoError(c.t, declareQueueWithFlagsAction(q, false, true, false, nil)(c.ch))
	must.NoError(c.t, getAction(q)(c.ch))
	c.record("auto-delete, never consumed", c.queueExists(q))
	first, second := c.startConsumer(q, 0, nil), c.startConsumer(q, 0, nil)
	must.NoError(c.t, first.Cancel(consumerTag, false))
	c.record("auto-delete, one consumer left", c.queueExists(q))
	must.NoError(c.t, second.Close())
	c.waitUntil("the queue is deleted", func() bool { return !c.queueExists(q) })
}

func observeQueueExpiry(c *client) {
	const expires = 2 * time.Second
	args := table{"x-expires": expires.Milliseconds()}
	used := c.declareQueue("used", args)
	c.startConsumer(used, 0, nil)
	startTime := time.Now()
	unused := c.declareQueue("unused", args)
	// A passive declare would reset the expiry timer; a publish does not.
	returns := c.ch.NotifyReturn(make(chan amqp.Return, 1000))
	c.waitUntil("the queue expires", func() bool {
		must.NoError(c.t, c.ch.Publish("", unused, true, false, newTextMessage("x")))
		return len(returns) > 0
	})
	c.record("not early", time.Since(startTime) > expires*9/10)
	c.record("exist", c.queueExists(used), c.queueExists(unused))
}

func observeMessageTTL(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		localName, shortDead := c.declareDeadLetteringQueue(typeName+"-short", table{"x-queue-type": typeName, "x-message-ttl": 50})
		long, longDead := c.declareDeadLetteringQueue(typeName+"-long", table{"x-queue-type": typeName, "x-message-ttl": 600000})
		c.publish("", localName, amqp.Publishing{Expiration: "600000"})
		c.publish("", long, amqp.Publishing{Expiration: "50"})
		c.publishBodies(long, "stays")
		c.record(typeName, c.drainQueue(shortDead, 1), c.drainQueue(longDead, 1), c.drainQueue(localName, 0), c.drainQueue(long, 1))
	}
}

func observeZeroTTL(c *client) {
	q, deadLetterQueue := c.declareDeadLetteringQueue("q", table{"x-message-ttl": 0})
	c.publishBodies(q, "alone")
	c.record("without a consumer", c.drainQueue(deadLetterQueue, 1))
	waiting := c.startConsumer(q, 1, nil)
	c.publishBodies(q, "awaited beyond-prefetch")
	c.record("with one", waiting.collectDeliveries(1), c.drainQueue(deadLetterQueue, 1))
}

func observeExpiredBehindQueueHead(c *client) {
	q := c.declareQueue("q", nil)
	c.publishBodies(q, "live")
	c.publish("", q, amqp.Publishing{Expiration: "1", Body: []byte("expired")})
	c.publishBodies(q, "last")
	time.Sleep(quietPeriod)
	c.record("counted", c.inspectQueue(q).Messages)
	c.record("delivered", c.drainQueue(q, 2))
}

func (c *client) recordOverflow(base table) {
	for mode, deadLetterCount := range map[string]int{"drop-head": 3, "reject-publish": 0, "reject-publish-dlx": 3} {
		q, deadLetterQueue := c.declareDeadLetteringQueue(mode, mergeTables(base, table{"x-max-length": 2, "x-overflow": mode}))
		var confirms []bool
		for body := range strings.FieldsSeq("a b c d e") {
			confirms = append(confirms, c.publishBodies(q, body)...)
			// RabbitMQ's quorum queue signals overflow to the channel only after the confirm.
			c.inspectQueue(q)
			time.Sleep(quietPeriod / 4)
		}
		c.record(mode+" confirms", confirms)
		deadLetters := c.startConsumer(deadLetterQueue, 0, nil).collectDeliveries(deadLetterCount)
		c.record(mode+" keeps", c.drainQueue(q, 2))
		c.record(mode+" dead-letters", deadLetters, deadLetters.formatHeader("x-first-death-reason"))
	}
}

func observeClassicOverflow(c *client) {
	c.recordOverflow(nil)

	q := c.declareQueue("unacknowledged", table{"x-max-length": 1, "x-overflow": "reject-publish"})
	c.publishBodies(q, "a")
	c.getMessage(c.ch, q)
	c.record("only ready messages count", c.publishBodies(q, "b c"))

	x := c.declareExchange("x", "fanout", nil)
	unlimitedQueue := c.declareBoundQueue("unlimited", x, "", nil)
	must.NoError(c.t, bindAction(q, x, nil)(c.ch))
	c.record("one of two queues is full", c.publish(x, "k", amqp.Publishing{}), c.drainQueue(unlimitedQueue, 0))

	none := c.declareQueue("none", table{"x-max-length": 0})
	c.record("length 0", c.publishBodies(none, "a"), c.drainQueue(none, 0))
}

func observeByteLimit(c *client) {
	for _, mode := range []string{"drop-head", "reject-publish"} {
		q := c.declareQueue(mode, table{"x-max-length-bytes": 10, "x-overflow": mode})
		var acked []bool
		for _, body := range []string{"aaaa", "bbbb", "cc", "d", "eeeeee"} {
			acked = append(acked, c.publish("", q, amqp.Publishing{Body: []byte(body), Headers: table{"uncounted": "some more bytes"}}))
		}
		c.record(mode, acked, c.drainQueue(q, 1))
		c.record(mode+", larger than the limit", c.publishBodies(q, "elevenbytes"), c.drainQueue(q, 0))
	}
}

// publishPriorities publishes one message per priority, with the body "position:priority".
func (c *client) publishPriorities(queue string, priorities ...uint8) {
	for i, priority := range priorities {
		c.publish("", queue, amqp.Publishing{Priority: priority, Body: fmt.Appendf(nil, "%d:%d", i, priority)})
	}
}

func observeClassicPriorities(c *client) {
	q, plain := c.declareQueue("q", table{"x-max-priority": 5}), c.declareQueue("plain", nil)
	c.publishPriorities(q, 0, 1, 5, 9, 3, 5, 0, 200)
	must.NoError(c.t, c.getMessage(c.ch, q).Reject(true))
	c.record("order", c.drainQueue(q, 8))
	c.publishPriorities(plain, 0, 9, 1)
	c.record("without x-max-priority", c.drainQueue(plain, 3))

	limited := c.declareQueue("limited", table{"x-max-priority": 5, "x-max-length": 2})
	c.publishPriorities(limited, 1, 5, 3)
	c.record("drop-head", c.drainQueue(limited, 2))
}

func observeUnusualNames(c *client) {
	for label, localName := range map[string]string{
		"line breaks": "a\r\nb", "spaces and slashes": " a/b ", "unicode": "温度", "longest": strings.Repeat("x", 255-len(c.prefix)),
	} {
		q, err := c.ch.QueueDeclare(c.qualifyName(localName), true, false, false, false, nil)
		must.NoError(c.t, err)
		c.publishBodies(q.Name, "a")
		c.record(label, fmt.Sprintf("%q", q.Name), c.drainQueue(q.Name, 1))
		x := c.declareExchange(localName, "fanout", nil)
		c.recordOutcome(label+", bind", bindAction(c.qualifyName(localName), x, nil))
		c.recordOutcome(label+", publish by the name of the queue", publishAction(q.Name, newTextMessage("x")))
		c.recordOutcome(label+", delete exchange", chainActions(deleteExchangeAction(x, false), inspectExchangeAction(q.Name)))
	}
}

func observeDeleteWithUnackedMessage(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		args := table{"x-queue-type": typeName}
		q := c.declareQueue(typeName, args)
		c.publishBodies(q, "a b")
		unacked := c.getMessage(c.ch, q)
		deleted, err := c.ch.QueueDelete(q, false, false, false)
		must.NoError(c.t, err)
		c.declareQueue(typeName, args)
		must.NoError(c.t, unacked.Reject(true))
		c.record(typeName, deleted, c.drainQueue(q, 0))

		c.publishBodies(q, "c")
		c.getMessage(c.ch, q)
		c.recordOutcome(typeName+" if_empty with only a held message", deleteQueueAction(q, false, true))
	}
}

func observeRequeueAgainstLimits(c *client) {
	for mode, deadLetterCount := range map[string]int{"drop-head": 1, "reject-publish": 0} {
		q, deadLetterQueue := c.declareDeadLetteringQueue(mode, table{"x-max-length": 1, "x-overflow": mode})
		c.publishBodies(q, "a")
		unacked := c.getMessage(c.ch, q)
		c.publishBodies(q, "b")
		must.NoError(c.t, unacked.Reject(true))
		c.record(mode, c.drainQueue(q, 1), c.startConsumer(deadLetterQueue, 0, nil).collectDeliveries(deadLetterCount))
	}
	q, deadLetterQueue := c.declareDeadLetteringQueue("expiring", table{"x-message-ttl": 150})
	s := c.startConsumer(q, 1, nil)
	c.publishBodies(q, "a")
	must.NoError(c.t, s.collectDeliveries(1)[0].Reject(true)) // collectDeliveries waits for quietPeriod, which exceeds the TTL.
	c.record("expired while held", c.drainQueue(deadLetterQueue, 1), s.collectDeliveries(0))
}
