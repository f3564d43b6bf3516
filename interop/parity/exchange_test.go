//go:build interop

package parity

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

var exchangeScenarios = []scenario{
	observeDirectAndFanout,
	observeTopicPatterns,
	observeHeadersMatching,
	observeExchangeBindings,
	observeAlternateExchanges,
	observeAutoDeleteExchange,
	observeCCAndBCC,
	observeMandatory,
	observeDelayedExchange,
}

func observeDirectAndFanout(c *client) {
	for _, typeName := range []string{"direct", "fanout"} {
		x := c.declareExchange(typeName, typeName, nil)
		both, star := c.declareBoundQueue(typeName+"-both", x, "a", nil), c.declareBoundQueue(typeName+"-star", x, "*", nil)
		must.NoError(c.t, c.ch.QueueBind(both, "a", x, false, nil))
		must.NoError(c.t, c.ch.QueueBind(both, "", x, false, nil))
		for _, key := range []string{"a", "", "*", "A"} {
			c.publish(x, key, amqp.Publishing{})
		}
		must.NoError(c.t, c.ch.QueueUnbind(both, "a", x, nil))
		must.NoError(c.t, c.ch.QueueUnbind(star, "*", x, table{"other": "arguments"}))
		c.publish(x, "a", newTextMessage("a-unbound"))
		c.publish(x, "*", newTextMessage("*-unbound"))
		c.record(typeName, c.drainQueue(both, 0), c.drainQueue(star, 0))

		must.NoError(c.t, c.ch.ExchangeDelete(x, false, false))
		c.publish(c.declareExchange(typeName, typeName, nil), "*", amqp.Publishing{})
		c.record(typeName+" declared anew", c.drainQueue(star, 0))
	}
}

func observeTopicPatterns(c *client) {
	x, queues := c.declareExchange("x", "topic", nil), map[string]string{}
	for i, pattern := range []string{
		"#", "*", "", "a", "a.*", "a.#", "#.c", "a.#.c", "*.*", "#.#", "#.*", "*.#.*", "#.b.#", "a..c", "a.*.c", ".", "a*", "a/b", "a.+",
	} {
		queues[pattern] = c.declareBoundQueue(fmt.Sprint(i), x, pattern, nil)
	}
	for _, key := range []string{"", "a", "a.b", "a.c", "a.b.c", "a.b.b.c", "a..c", ".", "a.", ".c", "a*", "ab", "a/b", "a.*", "a.#", "$x"} {
		c.publish(x, key, amqp.Publishing{})
	}
	for pattern, q := range queues {
		c.record(fmt.Sprintf("%q", pattern), c.drainQueue(q, 0))
	}
}

func observeHeadersMatching(c *client) {
	x, queues := c.declareExchange("x", "headers", nil), map[string]string{}
	for _, match := range []table{{}, {"x-match": "all"}, {"x-match": "any"}, {"x-match": "all-with-x"}, {"x-match": "any-with-x"}} {
		for _, fields := range []table{{}, {"a": 1, "b": "two"}, {"a": 1, "x-c": true}, {"x-c": true}, {"a": nil}} {
			args := mergeTables(match, fields)
			queues[fmt.Sprint(args)] = c.declareBoundQueue(fmt.Sprint(len(queues)), x, "ignored", args)
		}
	}
	for i, headers := range []table{
		nil, {"a": 1}, {"a": "1"}, {"a": int64(1)}, {"a": 1, "b": "two"}, {"a": 1, "b": "other"}, {"x-c": true},
		{"a": 1, "x-c": true}, {"a": nil}, {"a": 1.0}, {"b": []byte("two")},
	} {
		c.publish(x, fmt.Sprint(i), amqp.Publishing{Headers: headers})
	}
	for args, q := range queues {
		c.record(args, c.drainQueue(q, 0))
	}
}

func observeExchangeBindings(c *client) {
	first, second := c.declareExchange("first", "topic", nil), c.qualifyName("second")
	must.NoError(c.t, c.ch.ExchangeDeclare(second, "fanout", true, false, true, false, nil))
	must.NoError(c.t, c.ch.ExchangeBind(second, "a.*", first, false, nil))
	must.NoError(c.t, c.ch.ExchangeBind(first, "", second, false, nil))
	q := c.declareBoundQueue("q", second, "", nil)
	must.NoError(c.t, c.ch.QueueBind(q, "a.b", first, false, nil))
	for _, key := range []string{"a.b", "a.c", "b"} {
		c.publish(first, key, amqp.Publishing{})
	}
	actual := c.drainQueue(q, 2)
	c.record("through a cycle", actual)
	c.recordMessage("delivery", actual[1])

	must.NoError(c.t, c.ch.ExchangeUnbind(second, "a.*", first, false, nil))
	c.publish(first, "a.c", amqp.Publishing{})
	c.record("unbound", c.drainQueue(q, 0))
}

func observeAlternateExchanges(c *client) {
	first := c.declareExchange("first", "direct", table{"alternate-exchange": c.qualifyName("second")})
	c.record("while it is absent", c.publish(first, "k", amqp.Publishing{}))
	second := c.declareExchange("second", "direct", table{"alternate-exchange": first})
	matched, fallbackQueue := c.declareBoundQueue("matched", first, "a", nil), c.declareBoundQueue("rest", second, "b", nil)
	must.NoError(c.t, c.ch.QueueBind(fallbackQueue, "a", second, false, nil))
	for _, key := range []string{"a", "b", "c"} {
		c.publish(first, key, amqp.Publishing{})
	}
	actual := c.drainQueue(fallbackQueue, 1)
	c.record("routes", c.drainQueue(matched, 1), actual)
	c.recordMessage("delivery", actual[0])
}

func observeAutoDeleteExchange(c *client) {
	x := c.qualifyName("x")
	must.NoError(c.t, c.ch.ExchangeDeclare(x, "direct", false, true, false, false, nil))
	c.recordOutcome("never bound", inspectExchangeAction(x))
	first, second := c.declareBoundQueue("first", x, "k", nil), c.declareBoundQueue("second", x, "k", nil)
	must.NoError(c.t, c.ch.QueueUnbind(first, "k", x, nil))
	c.recordOutcome("one binding left", inspectExchangeAction(x))
	must.NoError(c.t, deleteQueueAction(second, false, false)(c.ch))
	c.recordOutcome("none left", inspectExchangeAction(x))

	chain := []string{c.qualifyName("source"), c.qualifyName("middle")}
	for _, x := range chain {
		must.NoError(c.t, c.ch.ExchangeDeclare(x, "direct", true, true, false, false, nil))
	}
	must.NoError(c.t, c.ch.ExchangeBind(chain[1], "k", chain[0], false, nil))
	must.NoError(c.t, deleteQueueAction(c.declareBoundQueue("end", chain[1], "k", nil), false, false)(c.ch))
	c.recordOutcome("along a chain", inspectExchangeAction(chain[0]))
}

func observeCCAndBCC(c *client) {
	x := c.declareExchange("x", "direct", nil)
	queues := []string{c.declareBoundQueue("to", x, "to", nil), c.declareBoundQueue("cc", x, "cc", nil), c.declareBoundQueue("bcc", x, "bcc", nil)}
	must.NoError(c.t, c.ch.QueueBind(queues[0], "cc", x, false, nil))
	c.publish(x, "to", amqp.Publishing{Headers: table{"CC": []any{"cc", 7}, "BCC": []any{"bcc"}, "other": "kept"}})
	for _, q := range queues {
		actual := c.drainQueue(q, 1)
		c.record(q, actual)
		c.recordMessage(q, actual[0])
	}
	c.publish("", queues[0], amqp.Publishing{Headers: table{"BCC": []any{queues[2]}}})
	c.recordMessage("by the default exchange", c.drainQueue(queues[2], 1)[0])
}

func observeMandatory(c *client) {
	alternate := c.declareExchange("alternate", "fanout", nil)
	c.declareBoundQueue("q", alternate, "", nil)
	r := c.openRawConn()
	r.sendMethod(1, &amqpcodec.ConfirmSelect{NoWait: true})
	send := func(exchange string, mandatory bool) {
		r.publish(amqpcodec.BasicPublish{Exchange: []byte(exchange), RoutingKey: []byte("k"), Mandatory: mandatory}, nil, "x")
	}
	x := c.declareExchange("x", "direct", nil)
	send(x, true)
	c.record("no route", r.readReply(), r.readReply())
	send(x, false)
	c.record("no route, not mandatory", r.readReply())
	send(c.declareExchange("y", "direct", table{"alternate-exchange": alternate}), true)
	c.record("alternate exchange", r.readReply())

	returns := c.ch.NotifyReturn(make(chan amqp.Return, 1))
	must.NoError(c.t, c.ch.Publish(x, "k", true, false, amqp.Publishing{MessageId: "m", Headers: table{"h": 1}, Body: []byte("body")}))
	returned := must.Receive(c.t, returns)
	c.record("returned content", returned.MessageId, formatTypedValue(returned.Headers), string(returned.Body))
}

func observeDelayedExchange(c *client) {
	c.recordOutcome("declare", declareExchangeAction(c.qualifyName("x"), "x-delayed-message", table{"x-delayed-type": "direct"}))
}
