package amqp

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestPropertiesPassUnchanged(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	c.declareQueue("q", nil)
	when := time.Unix(1_700_000_000, 0)
	p := publishing{
		Headers: table{
			"bool": true, "byte": byte(1), "int8": int8(-1), "int16": int16(-2), "int32": int32(-3), "int64": int64(-4),
			"float32": float32(1.5), "float64": 2.5, "decimal": amqp091.Decimal{Scale: 2, Value: 314}, "string": "é",
			"bytes": []byte{0, 255}, "time": when, "void": nil, "array": []any{"a", int32(1)}, "table": table{"k": "v"},
		},
		ContentType: "a", ContentEncoding: "b", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "d", Expiration: "60000",
		MessageId: "e", Timestamp: when, Type: "f", UserId: "guest", AppId: "g", Body: bytes.Repeat([]byte{1, 2, 3, 4}, 4<<20),
	}
	c.publishMessage("", "q", p)
	d := c.getMessage("q")
	must.Equal(t, bytes.Equal(d.Body, p.Body), true)
	p.Body = nil
	must.Equal(t, publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId,
	}, p)
}

func TestExchangeTypes(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	c.declareBoundQueue("direct", "amq.direct", "a.b", nil)
	c.declareBoundQueue("fanout", "amq.fanout", "other", nil)
	c.declareBoundQueue("topic", "amq.topic", "a.*", nil)
	c.declareBoundQueue("topic", "amq.topic", "#.b", nil)
	for _, kind := range []string{"direct", "fanout", "topic"} {
		for _, key := range []string{"a.b", "a.c", "a.b.c"} {
			c.publishMessage("amq."+kind, key, newPersistentMessage(key))
		}
	}
	c.expectQueueContents("direct", "a.b")
	c.expectQueueContents("fanout", "a.b", "a.c", "a.b.c")
	c.expectQueueContents("topic", "a.b", "a.c")

	for _, mode := range []string{"all", "any", "all-with-x", "any-with-x"} {
		c.declareBoundQueue(mode, "amq.headers", "", table{"x-match": mode, "n": int16(1), "s": "v", "x-x": true})
	}
	for _, p := range []publishing{
		{Body: []byte("every"), Headers: table{"n": int64(1), "s": "v", "x-x": true}},
		{Body: []byte("plain"), Headers: table{"n": int32(1), "s": "v"}},
		{Body: []byte("one"), Headers: table{"s": "v"}},
		{Body: []byte("x"), Headers: table{"n": "1", "x-x": true}},
	} {
		c.publishMessage("amq.headers", "", p)
	}
	c.expectQueueContents("all", "every", "plain")
	c.expectQueueContents("any", "every", "plain", "one")
	c.expectQueueContents("all-with-x", "every")
	c.expectQueueContents("any-with-x", "every", "plain", "one", "x")
}

func TestBoundAndAlternateExchanges(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	c.declareExchange("front", "direct", table{"alternate-exchange": "rest"})
	c.declareExchange("rest", "fanout", table{"alternate-exchange": "front"})
	must.Do(c.ExchangeDeclare("back", "fanout", true, false, true, false, nil))
	must.Do(c.ExchangeBind("back", "k", "front", false, nil))
	must.Do(c.ExchangeBind("front", "", "back", false, nil))
	c.declareBoundQueue("q", "back", "", nil)
	c.declareBoundQueue("q", "front", "k", nil)
	c.publishMessage("front", "nowhere", newPersistentMessage("round"))
	c.declareBoundQueue("unmatched", "rest", "", nil)
	c.publishMessage("front", "k", newPersistentMessage("once"))
	c.publishMessage("front", "other", newPersistentMessage("alternate"))
	c.expectQueueContents("q", "once")
	d := c.getMessage("unmatched")
	must.Equal(t, []string{string(d.Body), d.Exchange, d.RoutingKey}, []string{"alternate", "front", "other"})

	must.Do(c.QueueUnbind("q", "k", "front", nil))
	must.Do(c.ExchangeUnbind("back", "k", "front", false, nil))
	c.publishMessage("front", "k", newPersistentMessage("unbound"))
	c.expectQueueContents("unmatched", "unbound")
}

func TestCCAndBCCRouting(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	names := []string{"main", "cc", "bcc"}
	for _, name := range names {
		c.declareQueue(name, nil)
	}
	c.publishMessage("", "main", publishing{Headers: table{"CC": []any{"cc", "main"}, "BCC": []any{"bcc", "cc"}}})
	for _, name := range names {
		d := c.getMessage(name)
		must.Equal(t, []any{d.RoutingKey, d.Headers, d.MessageCount}, []any{"main", table{"CC": []any{"cc", "main"}}, uint32(0)})
	}

	c.declareQueue("dying", table{"x-dead-letter-exchange": "amq.direct", "x-message-ttl": 0})
	c.declareBoundQueue("dead", "amq.direct", "blind", nil)
	c.publishMessage("", "dying", publishing{Body: []byte("m"), Headers: table{"BCC": []any{"blind"}}})
	must.Equal(t, c.startConsumer("dead", "", nil).expectBodies("m").Headers["BCC"], nil)
}

func TestConfirmsAreOrderedAndCoalesced(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(_ *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", nil)
		c.declareQueue("full", table{"x-max-length": 0, "x-overflow": "reject-publish"})
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		stored, rejected := encodePublish(1, "q", durableProperties, "m", maxFrameMax), encodePublish(1, "full", amqpcodec.Properties{}, "m", maxFrameMax)
		mandatory := amqpcodec.AppendContent((&amqpcodec.BasicPublish{RoutingKey: []byte("none"), Mandatory: true}).Append(nil, 1), 1, nil, nil, maxFrameMax)
		r.writeBytes(encodeMethods(1, &amqpcodec.ConfirmSelect{NoWait: true}), stored, mandatory, stored, rejected, rejected, stored, encodeMethods(1, &amqpcodec.ChannelClose{}))
		r.expectMethods(&amqpcodec.BasicReturn{ReplyCode: amqpcodec.NoRoute, ReplyText: "NO_ROUTE", RoutingKey: "none"},
			&amqpcodec.BasicAck{DeliveryTag: 3, Multiple: true}, &amqpcodec.BasicNack{DeliveryTag: 5, Multiple: true},
			&amqpcodec.BasicAck{DeliveryTag: 6}, &amqpcodec.ChannelCloseOk{})
	})
}

func TestDelayedExchange(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareExchange("later", "x-delayed-message", table{"x-delayed-type": "direct"})
		c.declareBoundQueue("q", "later", "k", nil)
		c.declareBoundQueue("blind", "later", "bcc", nil)
		delayed := func(body string, delay any) publishing {
			p := newPersistentMessage(body)
			p.Headers, p.Expiration = table{"x-delay": delay, "BCC": []any{"bcc"}}, "2500"
			return p
		}
		c.publishMessage("later", "k", delayed("third", 9000))
		must.Equal(t, c.publishWithConfirm("later", "k", delayed("first", "3000")), true)
		b.crashAndRestart()

		c = b.newClient()
		f := c.startConsumer("q", "", nil)
		c.publishMessage("later", "k", delayed("second", int32(6000)))
		c.publishMessage("later", "k", newPersistentMessage("now"))
		f.expectBodies("now")
		must.Equal(t, b.vhost().Exchange("later").Stats().Delayed, 3)
		for _, body := range []string{"first", "second", "third"} {
			advanceTime(2900 * time.Millisecond)
			f.expectNoDelivery()
			d := f.expectBodies(body)
			must.Equal(t, len(d.Headers) == 1 && d.Headers["x-delay"].(int64) < 0, true)
			c.expectQueueContents("blind", body)
		}

		bodies := newNumberedBodies(0, 1000)
		for _, body := range bodies {
			c.publishMessage("later", "k", delayed(body, 100))
		}
		f.expectBodies(bodies...)
		advanceTime(0)
		must.Equal(t, b.vhost().Exchange("later").Stats().Delayed, 0)
	})
}

func TestDirectReplyTo(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	requester, responder := b.newClient(), b.newClient()
	responder.declareQueue("rpc", nil)
	returns := responder.NotifyReturn(make(chan amqp091.Return, 1))
	replies := testConsumer{t, must.Get(requester.Consume("amq.rabbitmq.reply-to", "r", true, false, false, false, nil))}
	requester.publishMessage("", "rpc", publishing{Body: []byte("ask"), ReplyTo: "amq.rabbitmq.reply-to"})
	address := responder.startConsumer("rpc", "", nil).expectBodies("ask").ReplyTo
	must.Equal(t, strings.HasPrefix(address, "amq.rabbitmq.reply-to."), true)
	must.Equal(t, responder.queueExists(address), true)
	responder.publishToQueue(address, "answer")
	replies.expectBodies("answer")

	must.Do(requester.Cancel("r", false))
	must.Do(responder.Publish("", address, true, false, newPersistentMessage("late")))
	must.Do(responder.Publish("", "none", true, false, newPersistentMessage("marker")))
	must.Equal(t, string(receiveEvent(t, returns).Body), "marker")
	must.Equal(t, responder.queueExists(address), false)
}

func TestTransactions(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c, observer := b.newClient(), b.newClient()
	c.declareQueue("in", nil)
	c.declareQueue("out", nil)
	c.publishToQueue("in", "a", "b")
	must.Do(c.Tx())
	first, second := c.getMessage("in"), c.getMessage("in")

	c.publishToQueue("out", "undone")
	must.Do(second.Ack(true))
	must.Do(c.TxRollback())
	must.Equal(t, c.countMessages("in"), 0)

	c.publishToQueue("out", "1", "2")
	must.Do(first.Ack(false))
	must.Equal(t, c.countMessages("out")+observer.countMessages("out"), 0)
	must.Do(c.TxCommit())
	c.publishToQueue("out", "uncommitted")
	must.Do(second.Ack(false))
	c.countMessages("out")
	b.crashAndRestart()

	c = b.newClient()
	c.expectQueueContents("in", "b")
	c.expectQueueContents("out", "1", "2")

	c.declareQueue("short", table{"x-max-length": 1, "x-overflow": "reject-publish"})
	must.Do(c.Tx())
	c.publishToQueue("short", "fits", "refused")
	must.Equal(t, getReplyCode(c.TxCommit()), amqpcodec.PreconditionFailed)
	c.openChannel().expectQueueContents("short", "fits")
}

func TestCommittedRejectSurvivesCrash(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(_ *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("in", c.addDeadLetterQueue("dead", table{}))
		c.declareQueue("out", nil)
		c.publishToQueue("in", "kept", "rejected", "next")
		must.Do(c.Tx())
		c.getMessage("in")
		must.Do(c.getMessage("in").Reject(false))
		c.publishToQueue("out", "report")
		for range 100 { // no worker is free to dead-letter before the crash
			b.Store.Go(func() { time.Sleep(time.Second) })
		}
		must.Do(c.TxCommit())
		b.crashAndRestart()

		c = b.newClient()
		c.expectQueueContents("out", "report")
		c.expectQueueContents("in", "kept", "next")
		advanceTime(0)
		c.expectQueueContents("dead", "rejected")
	})
}

func TestCopiesForCCAreBounded(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	c.declareQueue("q", nil)
	copied := func(keys int) publishing {
		return publishing{Body: make([]byte, 100_000), Headers: table{"CC": slices.Repeat([]any{"k"}, keys)}}
	}
	must.Equal(t, c.publishWithConfirm("amq.topic", "k", copied(400)), true)
	must.Equal(t, c.publishWithConfirm("", "q", copied(1000)), true)
	c.publishMessage("amq.topic", "k", copied(1000))
	c.expectClosed(amqpcodec.PreconditionFailed)

	c = c.openChannel()
	must.Do(c.Tx())
	c.publishMessage("amq.topic", "k", copied(400))
	c.publishMessage("amq.topic", "k", copied(400))
	c.expectClosed(amqpcodec.PreconditionFailed)
}
