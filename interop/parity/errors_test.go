//go:build interop

package parity

import (
	"errors"
	"fmt"
	"maps"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

var errorScenarios = []scenario{
	observeNotImplemented,
	observeReservedNames,
	observeMissingResources,
	observeExclusiveAccess,
	observeFailedPreconditions,
	observeInvalidArguments,
	observeClassicRedeclare,
	observeQuorumRedeclare,
	observeExchangeRedeclare,
}

type channelAction = func(*amqp.Channel) error

func declareQueueAction(queue string, args table) channelAction {
	return func(ch *amqp.Channel) error {
		return extractError(ch.QueueDeclare(queue, true, false, false, false, args))
	}
}

func declareQueueWithFlagsAction(queue string, durable, autoDelete, exclusive bool, args table) channelAction {
	return func(ch *amqp.Channel) error {
		return extractError(ch.QueueDeclare(queue, durable, autoDelete, exclusive, false, args))
	}
}

func declareExchangeAction(name, typeName string, args table) channelAction {
	return func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(name, typeName, true, false, false, false, args)
	}
}

func inspectQueueAction(queue string) channelAction {
	return func(ch *amqp.Channel) error {
		return extractError(ch.QueueDeclarePassive(queue, false, false, false, false, nil))
	}
}

func inspectExchangeAction(name string) channelAction {
	return func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, "", false, false, false, false, nil)
	}
}

func bindAction(queue, exchange string, args table) channelAction {
	return func(ch *amqp.Channel) error { return ch.QueueBind(queue, "k", exchange, false, args) }
}

func publishAction(exchange string, m amqp.Publishing) channelAction {
	return func(ch *amqp.Channel) error { return ch.Publish(exchange, "nowhere", false, false, m) }
}

func consumeAction(queue string, exclusive bool, args table) channelAction {
	return func(ch *amqp.Channel) error {
		return extractError(ch.Consume(queue, consumerTag, false, exclusive, false, false, args))
	}
}

func getAction(queue string) channelAction {
	return func(ch *amqp.Channel) error {
		_, _, err := ch.Get(queue, false)
		return err
	}
}

func purgeAction(queue string) channelAction {
	return func(ch *amqp.Channel) error { return extractError(ch.QueuePurge(queue, false)) }
}

func deleteQueueAction(queue string, ifUnused, ifEmpty bool) channelAction {
	return func(ch *amqp.Channel) error { return extractError(ch.QueueDelete(queue, ifUnused, ifEmpty, false)) }
}

func deleteExchangeAction(name string, ifUnused bool) channelAction {
	return func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, ifUnused, false) }
}

func setPrefetchAction(count int, global bool) channelAction {
	return func(ch *amqp.Channel) error { return ch.Qos(count, 0, global) }
}

func chainActions(actions ...channelAction) channelAction {
	return func(ch *amqp.Channel) (err error) {
		for _, a := range actions {
			err = errors.Join(err, a(ch))
		}
		return err
	}
}

func mergeTables(base, overrides table) table {
	merged := table{}
	maps.Copy(merged, base)
	maps.Copy(merged, overrides)
	return merged
}

func observeNotImplemented(c *client) {
	q, quorum := c.declareQueue("q", nil), c.declareQueue("quorum", quorumType)
	c.recordOutcome("flow off", func(ch *amqp.Channel) error { return ch.Flow(false) })
	c.recordOutcome("flow on", func(ch *amqp.Channel) error { return ch.Flow(true) })
	c.recordOutcome("global prefetch on a quorum queue", chainActions(setPrefetchAction(1, true), consumeAction(quorum, false, nil)))
	for label, send := range map[string]func(*rawConn){
		"immediate":               func(r *rawConn) { r.publish(amqpcodec.BasicPublish{Immediate: true}, nil, "x") },
		"prefetch size":           func(r *rawConn) { r.sendMethod(1, &amqpcodec.BasicQos{PrefetchSize: 1}) },
		"recover without requeue": func(r *rawConn) { r.sendMethod(1, &amqpcodec.BasicRecover{}) },
		"reused consumer tag": func(r *rawConn) {
			r.sendMethod(1, &amqpcodec.BasicConsume{Queue: q, ConsumerTag: "t", NoWait: true})
			r.sendMethod(1, &amqpcodec.BasicConsume{Queue: q, ConsumerTag: "t"})
		},
	} {
		r := c.openRawConn()
		send(r)
		c.record(label, r.readReply())
	}
}

func observeReservedNames(c *client) {
	q, internal := c.declareQueue("q", nil), c.qualifyName("internal")
	must.NoError(c.t, c.ch.ExchangeDeclare(internal, "fanout", true, false, true, false, nil))
	c.recordOutcome("new amq. queue", declareQueueAction("amq.mine", nil))
	c.recordOutcome("new amq. exchange", declareExchangeAction("amq.mine", "direct", nil))
	c.recordOutcome("delete amq.topic", deleteExchangeAction("amq.topic", false))
	c.recordOutcome("declare the default exchange", declareExchangeAction("", "direct", nil))
	c.recordOutcome("inspect the default exchange", inspectExchangeAction(""))
	c.recordOutcome("delete the default exchange", deleteExchangeAction("", false))
	c.recordOutcome("bind to the default exchange", bindAction(q, "", nil))
	c.recordOutcome("bind the default exchange", func(ch *amqp.Channel) error { return ch.ExchangeBind("", "k", internal, false, nil) })
	c.recordOutcome("publish to an internal exchange", publishAction(internal, newTextMessage("x")))
	c.recordOutcome("amq.topic as another type", declareExchangeAction("amq.topic", "direct", nil))
	for name, typeName := range map[string]string{
		"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers", "amq.match": "headers",
	} {
		c.recordOutcome("redeclare "+name, declareExchangeAction(name, typeName, nil))
	}
	for _, name := range []string{"amq.rabbitmq.log", "amq.rabbitmq.trace"} {
		c.recordOutcome("inspect "+name, inspectExchangeAction(name))
	}
}

func observeMissingResources(c *client) {
	q, absent := c.declareQueue("q", nil), c.qualifyName("absent")
	for label, a := range map[string]channelAction{
		"inspect queue":    inspectQueueAction(absent),
		"inspect exchange": inspectExchangeAction(absent),
		"publish":          publishAction(absent, newTextMessage("x")),
		"bind queue":       bindAction(absent, "amq.direct", nil),
		"bind to exchange": bindAction(q, absent, nil),
		"bind exchange":    func(ch *amqp.Channel) error { return ch.ExchangeBind(absent, "k", "amq.direct", false, nil) },
		"consume":          consumeAction(absent, false, nil),
		"get":              getAction(absent),
		"get, no name":     getAction(""),
		"purge":            purgeAction(absent),
		"delete queue":     deleteQueueAction(absent, false, false),
		"delete exchange":  deleteExchangeAction(absent, false),
		"delete binding":   func(ch *amqp.Channel) error { return ch.QueueUnbind(q, "k", "amq.direct", nil) },
		"unbind queue":     func(ch *amqp.Channel) error { return ch.QueueUnbind(absent, "k", absent, nil) },
		"unbind exchange":  func(ch *amqp.Channel) error { return ch.ExchangeUnbind(absent, "k", absent, false, nil) },
		"cancel":           func(ch *amqp.Channel) error { return ch.Cancel("absent", false) },
	} {
		c.recordOutcome(label, a)
	}
	// Frameworks match on these texts, and on the failed method.
	c.record("text for a queue", inspectQueueAction(absent)(c.openChannel()))
	c.record("text for an exchange", inspectExchangeAction(absent)(c.openChannel()))
	r := c.openRawConn()
	r.sendMethod(1, &amqpcodec.QueuePurge{Queue: absent})
	c.record("failed method", r.readReply())
}

func observeExclusiveAccess(c *client) {
	exclusiveQueue := c.qualifyName("mine")
	shared := c.declareQueue("shared", nil)
	exclusivelyConsumed := c.declareQueue("taken", nil)
	must.NoError(c.t, declareQueueWithFlagsAction(exclusiveQueue, false, false, true, nil)(c.ch))
	must.NoError(c.t, consumeAction(exclusivelyConsumed, true, nil)(c.openChannel()))
	c.startConsumer(shared, 0, nil)
	for label, a := range map[string]channelAction{
		"declare": declareQueueWithFlagsAction(exclusiveQueue, false, false, true, nil),
		"inspect": inspectQueueAction(exclusiveQueue),
		"bind":    bindAction(exclusiveQueue, "amq.direct", nil),
		"consume": consumeAction(exclusiveQueue, false, nil),
		"get":     getAction(exclusiveQueue),
		"purge":   purgeAction(exclusiveQueue),
		"delete":  deleteQueueAction(exclusiveQueue, false, false),

		"shared queue as exclusive":     declareQueueWithFlagsAction(shared, true, false, true, nil),
		"join an exclusive consumer":    consumeAction(exclusivelyConsumed, false, nil),
		"exclusive beside another one":  consumeAction(shared, true, nil),
		"get beside an exclusive owner": getAction(exclusivelyConsumed),
	} {
		c.recordOutcome(label, a)
	}
	c.record("owner redeclares as shared", formatReplyCode(declareQueueWithFlagsAction(exclusiveQueue, false, false, false, nil)(c.openChannel())))
}

func observeFailedPreconditions(c *client) {
	full := c.declareQueue("full", nil)
	used := c.declareQueue("used", nil)
	x := c.declareExchange("x", "headers", nil)
	c.publishBodies(full, "a")
	c.startConsumer(used, 0, nil)
	must.NoError(c.t, bindAction(used, x, nil)(c.ch))
	for label, a := range map[string]channelAction{
		"unknown exchange type":                declareExchangeAction(c.qualifyName("invalid"), "invalid", nil),
		"if_empty":                             deleteQueueAction(full, false, true),
		"if_unused":                            deleteQueueAction(used, true, false),
		"exchange if_unused":                   deleteExchangeAction(x, true),
		"ack unknown tag":                      func(ch *amqp.Channel) error { return ch.Ack(7, false) },
		"ack up to unknown tag":                func(ch *amqp.Channel) error { return ch.Ack(7, true) },
		"ack all of nothing":                   func(ch *amqp.Channel) error { return ch.Ack(0, true) },
		"nack unknown tag":                     func(ch *amqp.Channel) error { return ch.Nack(7, false, true) },
		"reject unknown tag":                   func(ch *amqp.Channel) error { return ch.Reject(7, true) },
		"foreign user_id":                      publishAction("", amqp.Publishing{UserId: "other"}),
		"text expiration":                      publishAction("", amqp.Publishing{Expiration: "soon"}),
		"negative expiration":                  publishAction("", amqp.Publishing{Expiration: "-1"}),
		"fractional expiration":                publishAction("", amqp.Publishing{Expiration: "1.5"}),
		"signed expiration":                    publishAction("", amqp.Publishing{Expiration: "+5"}),
		"expiration of 20 years":               publishAction("", amqp.Publishing{Expiration: "630720000000"}),
		"delivery_mode 3":                      publishAction("", amqp.Publishing{DeliveryMode: 3}),
		"numeric alternate-exchange":           declareExchangeAction(c.qualifyName("ae"), "direct", table{"alternate-exchange": 1}),
		"void CC":                              publishAction("", amqp.Publishing{Headers: table{"CC": nil}}),
		"x-cancel-on-ha-failover":              consumeAction(used, false, table{"x-cancel-on-ha-failover": true}),
		"x-stream-filter on a queue":           consumeAction(used, false, table{"x-stream-filter": "a"}),
		"x-stream-match-unfiltered on a queue": consumeAction(used, false, table{"x-stream-match-unfiltered": true}),
		"CC not an array":                      publishAction("", amqp.Publishing{Headers: table{"CC": "k"}}),
		"BCC not an array":                     publishAction("", amqp.Publishing{Headers: table{"BCC": "k"}}),
		"body over 16 MiB":                     publishAction("", amqp.Publishing{Body: make([]byte, 16<<20+1)}),
		"bad x-match":                          bindAction(full, x, table{"x-match": "some"}),
		"text x-priority":                      consumeAction(used, false, table{"x-priority": "high"}),
	} {
		c.recordOutcome(label, a)
	}
}

func observeInvalidArguments(c *client) {
	for i, args := range []table{
		{"x-message-ttl": -1}, {"x-message-ttl": "1000"}, {"x-expires": 0}, {"x-max-length": -1}, {"x-max-length-bytes": "1"},
		{"x-overflow": "invalid"}, {"x-queue-type": "invalid"}, {"x-dead-letter-routing-key": "k"}, {"x-dead-letter-exchange": 1},
		{"x-max-priority": 256}, {"x-max-priority": 255}, {"x-delivery-limit": 3}, {"x-single-active-consumer": "yes"},
		{"x-max-age": "1h"}, {"x-unknown": 1}, {"x-queue-mode": "lazy"},
		{"x-message-ttl": 1000.0}, {"x-message-ttl": nil}, {"x-dead-letter-exchange": nil}, {"x-max-priority": 0}, {"x-queue-type": nil},
		{"x-queue-type": []byte("classic")}, {"x-dead-letter-exchange": []byte("x")}, {"x-ha-policy": "all"}, {"x-consumer-timeout": "1"},
		{"x-queue-version": 3}, {"x-queue-mode": "invalid"}, {"x-max-in-memory-length": 1}, {"x-dead-letter-strategy": "at-most-once"},
		{"x-quorum-initial-group-size": 1}, {"x-initial-cluster-size": 1}, {"x-stream-max-segment-size-bytes": 1000}, {"x-queue-leader-locator": "invalid"},
		mergeTables(quorumType, table{"x-queue-master-locator": "min-masters"}), mergeTables(quorumType, table{"x-queue-version": 2}),
		mergeTables(quorumType, table{"x-delivery-limit": -1}), mergeTables(quorumType, table{"x-max-age": "1h"}),
		mergeTables(streamType, table{"x-single-active-consumer": true}), mergeTables(streamType, table{"x-expires": 100000}),
		mergeTables(streamType, table{"x-overflow": "drop-head"}),
		mergeTables(quorumType, table{"x-max-priority": 5}), mergeTables(quorumType, table{"x-queue-mode": "lazy"}),
		mergeTables(streamType, table{"x-message-ttl": 1}), mergeTables(streamType, table{"x-max-age": "soon"}),
		mergeTables(streamType, table{"x-dead-letter-exchange": "x"}), mergeTables(streamType, table{"x-max-length": 1}),
	} {
		c.recordOutcome(formatTypedValue(args), declareQueueAction(c.qualifyName(fmt.Sprint(i)), args))
	}
	for _, typeName := range []string{"classic", "quorum", "stream"} {
		args := table{"x-queue-type": typeName}
		c.recordOutcome("transient "+typeName, declareQueueWithFlagsAction(c.qualifyName(typeName+"1"), false, false, false, args))
		c.recordOutcome("auto-delete "+typeName, declareQueueWithFlagsAction(c.qualifyName(typeName+"2"), true, true, false, args))
		c.recordOutcome("exclusive "+typeName, declareQueueWithFlagsAction(c.qualifyName(typeName+"3"), true, false, true, args))
		c.recordOutcome("server-named "+typeName, declareQueueAction("", args))
	}
}

// recordRedeclarations redeclares a queue that has none of args with each argument added, and a
// queue that has all of them with each one omitted.
func (c *client) recordRedeclarations(base, args table) {
	args = mergeTables(args, table{
		"x-message-ttl": 60000, "x-expires": 600000, "x-max-length": 5, "x-max-length-bytes": 500, "x-overflow": "drop-head",
		"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "k", "x-single-active-consumer": false,
		"x-queue-leader-locator": "client-local", "x-consumer-timeout": 600000, "x-unknown": 1,
	})
	bare, full := c.declareQueue("minimal", base), c.declareQueue("full", mergeTables(base, args))
	for name, value := range args {
		c.recordOutcome("add "+name, declareQueueAction(bare, mergeTables(base, table{name: value})))
		remainingArgs := mergeTables(base, args)
		delete(remainingArgs, name)
		c.recordOutcome("omit "+name, declareQueueAction(full, remainingArgs))
	}
	c.recordOutcome("another integer width", declareQueueAction(full, mergeTables(mergeTables(base, args), table{"x-max-length": int8(5), "x-expires": int64(600000)})))
	c.recordOutcome("another value", declareQueueAction(full, mergeTables(mergeTables(base, args), table{"x-max-length": 6})))
	c.recordOutcome("transient", declareQueueWithFlagsAction(bare, false, false, false, base))
	c.recordOutcome("auto-delete", declareQueueWithFlagsAction(bare, true, true, false, base))
	c.recordOutcome("without a type", declareQueueAction(bare, nil))
	c.recordOutcome("as classic", declareQueueAction(bare, table{"x-queue-type": "classic"}))
	c.recordOutcome("as quorum", declareQueueAction(bare, quorumType))
}

func observeClassicRedeclare(c *client) {
	c.recordRedeclarations(nil, table{"x-max-priority": 3, "x-queue-mode": "default", "x-queue-version": 2, "x-queue-master-locator": "client-local"})
	c.record("text", declareQueueWithFlagsAction(c.qualifyName("minimal"), false, false, false, nil)(c.openChannel()))
}

func observeQuorumRedeclare(c *client) {
	c.recordRedeclarations(quorumType, table{
		"x-delivery-limit": 20, "x-dead-letter-strategy": "at-most-once", "x-quorum-initial-group-size": 1, "x-max-in-memory-length": 5,
	})
}

func observeExchangeRedeclare(c *client) {
	x := c.declareExchange("x", "direct", nil)
	redeclareAction := func(durable, autoDelete, internal bool) channelAction {
		return func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(x, "direct", durable, autoDelete, internal, false, nil)
		}
	}
	c.recordOutcome("same", redeclareAction(true, false, false))
	c.recordOutcome("transient", redeclareAction(false, false, false))
	c.recordOutcome("auto-delete", redeclareAction(true, true, false))
	c.recordOutcome("internal", redeclareAction(true, false, true))
	c.recordOutcome("type", declareExchangeAction(x, "topic", nil))
	c.recordOutcome("alternate-exchange", declareExchangeAction(x, "direct", table{"alternate-exchange": "ae"}))
	c.recordOutcome("unknown argument", declareExchangeAction(x, "direct", table{"x-unknown": 1}))
}
