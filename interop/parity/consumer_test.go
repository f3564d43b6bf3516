//go:build interop

package parity

import (
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

var consumerScenarios = []scenario{
	observeAcknowledgements,
	observeRequeue,
	observeBasicRecover,
	observePrefetch,
	observeGlobalPrefetch,
	observeRoundRobin,
	observeConsumerPriority,
	observeSingleActiveConsumer,
	observeCancellation,
	observeConsumerTimeout,
	observeDirectReplyTo,
	observeTransactions,
	observeTransactionErrors,
	observeAutomaticAcks,
	observeTransactionalPrefetch,
}

func observeAcknowledgements(c *client) {
	q := c.declareQueue("q", nil)
	c.publishBodies(q, "a b c d e f g")
	s := c.startConsumer(q, 0, nil)
	actual := s.collectDeliveries(7)
	c.record("tags", actual.formatTags())
	c.recordMessage("delivery", actual[0])
	must.NoError(c.t, s.Ack(2, false))
	must.NoError(c.t, s.Ack(3, true))
	must.NoError(c.t, s.Nack(5, true, false))
	must.NoError(c.t, s.Reject(7, false))
	must.NoError(c.t, s.Close())
	c.record("left", c.drainQueue(q, 1))

	c.publishBodies(q, "a")
	c.recordOutcome("acknowledged twice", func(ch *amqp.Channel) error {
		d := c.getMessage(ch, q)
		must.NoError(c.t, d.Ack(false))
		return d.Ack(false)
	})
}

func observeRequeue(c *client) {
	q := c.declareQueue("q", nil)
	c.publishBodies(q, "a b c d e")
	unacked := deliveries{c.getMessage(c.ch, q), c.getMessage(c.ch, q), c.getMessage(c.ch, q)}
	must.NoError(c.t, unacked[2].Reject(true))
	must.NoError(c.t, unacked[0].Nack(false, true))
	must.NoError(c.t, unacked[1].Reject(true))
	actual := c.drainQueue(q, 5)
	c.record("order", actual)
	c.recordMessage("delivery", actual[0])

	c.publishBodies(q, "a b c")
	conn := c.dialConnection()
	ch := c.openChannelOn(conn)
	c.getMessage(ch, q)
	c.getMessage(ch, q)
	must.NoError(c.t, conn.Close())
	c.waitUntil("both messages are requeued", func() bool { return c.inspectQueue(q).Messages == 3 })
	c.record("after the connection closes", c.drainQueue(q, 3))
}

func observeBasicRecover(c *client) {
	q := c.declareQueue("q", nil)
	c.publishBodies(q, "a b")
	r := c.openRawConn()
	r.sendMethod(1, &amqpcodec.BasicConsume{Queue: q, ConsumerTag: consumerTag, NoWait: true})
	expectMethod[*amqpcodec.BasicDeliver](r)
	expectMethod[*amqpcodec.BasicDeliver](r)
	r.sendMethod(1, &amqpcodec.BasicRecover{Requeue: true})
	var redeliveries []any
	for range 3 { // basic.recover-ok may arrive before, between or after the two deliveries.
		if d, ok := r.readMethod().(*amqpcodec.BasicDeliver); ok {
			redeliveries = append(redeliveries, d.DeliveryTag, d.Redelivered)
		}
	}
	c.record("redelivered", redeliveries...)
	r.sendMethod(1, &amqpcodec.BasicAck{DeliveryTag: 1})
	c.record("old tag", r.readReply())
}

func observePrefetch(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName})
		c.publishBodies(q, "a b c d e f g h")
		first := c.startConsumer(q, 2, nil)
		c.record(typeName+" first", first.collectDeliveries(2))
		second := c.startConsumerOn(first.Channel, q, "second", nil)
		c.record(typeName+" second on the channel", second.collectDeliveries(2))
		must.NoError(c.t, first.Ack(1, false))
		c.record(typeName+" after an ack", first.collectDeliveries(1), second.collectDeliveries(0))
		must.NoError(c.t, first.Qos(5, 0, false))
		c.record(typeName+" a new limit is for new consumers", first.collectDeliveries(0))
		c.record(typeName+" get ignores it", deliveries{c.getMessage(first.Channel, q)})
	}
}

func observeGlobalPrefetch(c *client) {
	firstQueue, secondQueue := c.declareQueue("one", nil), c.declareQueue("other", nil)
	c.publishBodies(firstQueue, "a b")
	c.publishBodies(secondQueue, "c d e f g")
	ch := c.openChannel()
	must.NoError(c.t, ch.Qos(3, 0, true))
	first := c.startConsumerOn(ch, firstQueue, "first", nil)
	c.record("first", first.collectDeliveries(2))
	second := c.startConsumerOn(ch, secondQueue, "second", nil)
	c.record("second", second.collectDeliveries(1))
	must.NoError(c.t, ch.Ack(1, false))
	c.record("after an ack of the first", second.collectDeliveries(1))
	must.NoError(c.t, ch.Qos(5, 0, true))
	c.record("after raising the limit", second.collectDeliveries(2))
}

func observeRoundRobin(c *client) {
	q := c.declareQueue("q", nil)
	first, second := c.startConsumer(q, 0, nil), c.startConsumer(q, 0, nil)
	c.publishBodies(q, "a b c d e f")
	c.record("shares", first.collectDeliveries(3), second.collectDeliveries(3))
}

func observeConsumerPriority(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName})
		low := c.startConsumer(q, 9, table{"x-priority": -1})
		plain := c.startConsumer(q, 1, nil)
		high := c.startConsumer(q, 2, table{"x-priority": 5})
		c.publishBodies(q, "a b c d e")
		c.record(typeName, high.collectDeliveries(2), plain.collectDeliveries(1), low.collectDeliveries(2))
	}
}

func observeSingleActiveConsumer(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName, "x-single-active-consumer": true})
		first, second := c.startConsumer(q, 9, nil), c.startConsumer(q, 9, nil)
		c.publishBodies(q, "a b")
		c.record(typeName+" at first", first.collectDeliveries(2), second.collectDeliveries(0), c.inspectQueue(q).Consumers)
		must.NoError(c.t, first.Ack(2, true))
		must.NoError(c.t, first.Cancel(consumerTag, false))
		c.publishBodies(q, "c")
		c.record(typeName+" after cancel", second.collectDeliveries(1))
		must.NoError(c.t, second.Ack(1, false))
		must.NoError(c.t, roundTrip(second.Channel))
		high := c.startConsumer(q, 9, table{"x-priority": 5})
		c.publishBodies(q, "d")
		select {
		case <-second.incoming:
			c.record(typeName+" with a higher priority", "waits")
		case <-high.incoming:
			c.record(typeName+" with a higher priority", "takes over")
		case <-time.After(receiveTimeout):
			c.t.Fatalf("timeout after %v waiting for a delivery to either consumer", receiveTimeout)
		}
		c.recordOutcome(typeName+" exclusive", consumeAction(q, true, nil))
		c.recordOutcome(typeName+" get", getAction(q))
	}
}

func observeCancellation(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q := c.declareQueue(typeName, table{"x-queue-type": typeName})
		c.publishBodies(q, "a")
		s := c.startConsumer(q, 1, nil)
		unacked := s.collectDeliveries(1)[0]
		must.NoError(c.t, s.Cancel(consumerTag, false))
		c.record(typeName+" cancel requeues nothing", c.drainQueue(q, 0))
		must.NoError(c.t, unacked.Ack(false))

		cancelled := s.NotifyCancel(make(chan string, 1))
		c.publishBodies(q, "b")
		unacked = c.startConsumerOn(s.Channel, q, "watcher", nil).collectDeliveries(1)[0]
		must.NoError(c.t, deleteQueueAction(q, false, false)(c.ch))
		c.record(typeName+" deleted", must.Receive(c.t, cancelled))
		must.NoError(c.t, unacked.Ack(false))
		c.record(typeName+" channel afterwards", roundTrip(s.Channel))
	}
	r := c.openRawConn()
	r.sendMethod(1, &amqpcodec.BasicConsume{Queue: c.declareQueue("q", nil)})
	c.record("generated tag", strings.HasPrefix(expectMethod[*amqpcodec.BasicConsumeOk](r).ConsumerTag, "amq.ctag-"))
}

func observeConsumerTimeout(c *client) {
	q := c.declareQueue("q", table{"x-consumer-timeout": 300})
	c.publishBodies(q, "a")
	ch := c.openChannel()
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	c.startConsumerOn(ch, q, consumerTag, nil)
	c.record("closed", formatReplyCode(must.Receive(c.t, closed)))
	c.record("requeued", c.drainQueue(q, 1))
}

func observeDirectReplyTo(c *client) {
	const replyPseudoQueue = "amq.rabbitmq.reply-to"
	q, request := c.declareQueue("q", nil), amqp.Publishing{ReplyTo: replyPseudoQueue}
	c.recordOutcome("publish before consuming", publishAction("", request))
	c.recordOutcome("consume with acks", consumeAction(replyPseudoQueue, false, nil))
	c.recordOutcome("declare", declareQueueAction(replyPseudoQueue, nil))

	requester := c.openChannelOn(c.dialConnection())
	replies, err := requester.Consume(replyPseudoQueue, consumerTag, true, false, false, false, nil)
	must.NoError(c.t, err)
	must.NoError(c.t, requester.Publish("", q, false, false, request))
	address := c.drainQueue(q, 1)[0].ReplyTo
	c.record("address", strings.HasPrefix(address, replyPseudoQueue+"."))
	c.recordOutcome("consume twice", func(ch *amqp.Channel) error {
		must.NoError(c.t, extractError(ch.Consume(replyPseudoQueue, "", true, false, false, false, nil)))
		return extractError(ch.Consume(replyPseudoQueue, "", true, false, false, false, nil))
	})
	c.recordOutcome("inspect the address", inspectQueueAction(address))

	returns := c.ch.NotifyReturn(make(chan amqp.Return, 1))
	must.NoError(c.t, c.ch.Publish("", address, true, false, amqp.Publishing{CorrelationId: "7", Body: []byte("reply")}))
	reply := must.Receive(c.t, replies)
	c.record("key", reply.RoutingKey == address)
	reply.RoutingKey = ""
	c.recordMessage("reply", reply)
	c.record("returned", len(collectValues(c, returns, 0)))

	must.NoError(c.t, requester.Close())
	c.waitUntil("the reply address is deleted", func() bool { return !c.queueExists(address) || c.inspectQueue(address).Consumers == 0 })
	c.record("late reply", c.publish("", address, newTextMessage("late")))
}

func observeTransactions(c *client) {
	q, ch := c.declareQueue("q", nil), c.openChannel()
	must.NoError(c.t, ch.Tx())
	send := func(body string) { must.NoError(c.t, ch.Publish("", q, false, false, newTextMessage(body))) }
	send("dropped")
	must.NoError(c.t, ch.TxRollback())
	send("a")
	send("b")
	send("c")
	must.NoError(c.t, roundTrip(ch))
	c.record("before commit", c.inspectQueue(q).Messages)
	must.NoError(c.t, ch.TxCommit())
	c.record("after commit", c.inspectQueue(q).Messages)

	a := c.getMessage(ch, q)
	b := c.getMessage(ch, q)
	last := c.getMessage(ch, q)
	must.NoError(c.t, a.Ack(false))
	must.NoError(c.t, b.Ack(false))
	must.NoError(c.t, ch.TxRollback())
	c.record("a rolled-back ack", c.drainQueue(q, 0))
	must.NoError(c.t, a.Ack(false))
	must.NoError(c.t, last.Reject(true))
	must.NoError(c.t, ch.TxCommit())
	c.record("a committed reject", c.drainQueue(q, 1))
	must.NoError(c.t, b.Ack(false))
	must.NoError(c.t, ch.Close())
	c.record("an uncommitted ack", c.drainQueue(q, 1))

	r := c.openRawConn()
	r.sendMethod(1, &amqpcodec.TxSelect{})
	r.publish(amqpcodec.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}, nil, "x")
	r.sendMethod(1, &amqpcodec.TxCommit{})
	c.record("mandatory", r.readReply(), r.readReply(), r.readReply())
}

func observeTransactionErrors(c *client) {
	selectTx, selectConfirms := (*amqp.Channel).Tx, func(ch *amqp.Channel) error { return ch.Confirm(false) }
	c.recordOutcome("commit without select", (*amqp.Channel).TxCommit)
	c.recordOutcome("rollback without select", (*amqp.Channel).TxRollback)
	c.recordOutcome("select twice", chainActions(selectTx, selectTx))
	c.recordOutcome("confirms after select", chainActions(selectTx, selectConfirms))
	c.recordOutcome("select after confirms", chainActions(selectConfirms, selectTx))

	q := c.declareQueue("q", table{"x-max-length": 1, "x-overflow": "reject-publish"})
	send := func(body string) channelAction {
		return func(ch *amqp.Channel) error { return ch.Publish("", q, false, false, newTextMessage(body)) }
	}
	c.recordOutcome("partly refused", chainActions(selectTx, send("a"), send("b"), (*amqp.Channel).TxCommit))
	c.record("what stays", c.drainQueue(q, 0))
}

func observeAutomaticAcks(c *client) {
	for _, typeName := range []string{"classic", "quorum"} {
		q, ch := c.declareQueue(typeName, table{"x-queue-type": typeName}), c.openChannel()
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		c.publishBodies(q, "a b c")
		must.NoError(c.t, ch.Qos(1, 0, false))
		incoming, err := ch.Consume(q, "", true, false, true, false, nil)
		must.NoError(c.t, err)
		c.record(typeName+" ignores prefetch", deliveries(collectValues(c, incoming, 3)))
		must.NoError(c.t, ch.Ack(1, false))
		c.record(typeName+" acknowledged anyway", formatReplyCode(must.Receive(c.t, closed)), c.drainQueue(q, 0))
	}
}

func observeTransactionalPrefetch(c *client) {
	q, deadLetterQueue := c.declareDeadLetteringQueue("q", nil)
	c.publishBodies(q, "a b c")
	s := c.startConsumer(q, 1, nil)
	must.NoError(c.t, s.Tx())
	must.NoError(c.t, s.collectDeliveries(1)[0].Ack(false))
	c.record("before commit", s.collectDeliveries(0))
	must.NoError(c.t, s.TxCommit())
	c.record("after commit", s.collectDeliveries(1))
	must.NoError(c.t, s.Nack(0, true, false))
	c.record("nack before commit", s.collectDeliveries(0), c.drainQueue(deadLetterQueue, 0))
	must.NoError(c.t, s.TxCommit())
	c.record("nack after commit", s.collectDeliveries(1), c.drainQueue(deadLetterQueue, 1))

	c.recordOutcome("absent exchange", chainActions((*amqp.Channel).Tx, publishAction(c.qualifyName("absent"), newTextMessage("x"))))
	x := c.declareExchange("x", "direct", nil)
	must.NoError(c.t, s.Publish(x, "k", false, false, newTextMessage("early")))
	must.NoError(c.t, roundTrip(s.Channel))
	late := c.declareBoundQueue("late", x, "k", nil)
	must.NoError(c.t, s.TxCommit())
	c.record("bound between publish and commit", c.drainQueue(late, 0))
}
