package amqp

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestChannelErrors(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	owner, base := b.newClient(), b.newClient()
	must.Get(owner.QueueDeclare("private", false, false, true, false, nil))
	owner.declareBoundQueue("full", "amq.direct", "", nil)
	owner.publishToQueue("full", "m")
	owner.declareQueue("busy", table{"x-message-ttl": int32(5000)})
	must.Get(owner.Consume("busy", "", false, true, false, false, nil))
	must.Do(owner.ExchangeDeclare("inner", "fanout", true, false, true, false, nil))
	must.Do(owner.QueueBind("full", "", "inner", false, nil))

	declare := func(name string, durable, exclusive bool, arguments table) func(*testClient) {
		return func(c *testClient) { _, _ = c.QueueDeclare(name, durable, false, exclusive, false, arguments) }
	}
	exchange := func(name, kind string, durable bool, arguments table) func(*testClient) {
		return func(c *testClient) { _ = c.ExchangeDeclare(name, kind, durable, false, false, false, arguments) }
	}
	publish := func(exchange string, p publishing) func(*testClient) {
		return func(c *testClient) { c.publishMessage(exchange, "k", p) }
	}
	for code, cases := range map[amqpcodec.ReplyCode]map[string]func(*testClient){
		amqpcodec.AccessRefused: {
			"amq. queue": declare("amq.mine", true, false, nil),
			"server-named again": func(c *testClient) {
				declare(must.Get(c.QueueDeclare("", true, false, false, false, nil)).Name, true, false, nil)(c)
			},
			"amq. exchange":      exchange("amq.mine", "direct", true, nil),
			"default exchange":   exchange("", "direct", true, nil),
			"delete amq.topic":   func(c *testClient) { _ = c.ExchangeDelete("amq.topic", false, false) },
			"bind default":       func(c *testClient) { _ = c.QueueBind("full", "k", "", false, nil) },
			"internal":           publish("inner", publishing{}),
			"exclusive consumer": func(c *testClient) { _, _ = c.Consume("busy", "", false, false, false, false, nil) },
			"$SYS":               func(c *testClient) { c.publishMessage("amq.topic", "$SYS.broker", publishing{}) },
			"$SYS with a slash":  publish("amq.topic", publishing{Headers: table{"BCC": []any{"$SYS/broker"}}}),
		},
		amqpcodec.NotFound: {
			"passive queue":    func(c *testClient) { _, _ = c.QueueDeclarePassive("none", false, false, false, false, nil) },
			"passive exchange": func(c *testClient) { _ = c.ExchangeDeclarePassive("none", "", false, false, false, false, nil) },
			"publish":          publish("none", publishing{}),
			"bind":             func(c *testClient) { _ = c.QueueBind("full", "", "none", false, nil) },
			"consume":          func(c *testClient) { _, _ = c.Consume("none", "", false, false, false, false, nil) },
			"get":              func(c *testClient) { _, _, _ = c.Get("none", true) },
			"delete unnamed":   func(c *testClient) { _, _ = c.QueueDelete("", false, false, false) },
			"purge":            func(c *testClient) { _, _ = c.QueuePurge("none", false) },
		},
		amqpcodec.ResourceLocked: {
			"redeclare":           declare("private", false, true, nil),
			"get":                 func(c *testClient) { _, _, _ = c.Get("private", true) },
			"delete":              func(c *testClient) { _, _ = c.QueueDelete("private", false, false, false) },
			"shared as exclusive": declare("full", true, true, nil),
		},
		amqpcodec.PreconditionFailed: {
			"durability":        declare("full", false, false, nil),
			"missing argument":  declare("busy", true, false, nil),
			"unnamed quorum":    declare("", true, false, table{"x-queue-type": "quorum"}),
			"bad argument":      declare("new", true, false, table{"x-message-ttl": "1"}),
			"queue version":     declare("new", true, false, table{"x-queue-version": 3}),
			"exchange type":     exchange("new", "other", true, nil),
			"delayed type":      exchange("new", "x-delayed-message", true, nil),
			"exchange differs":  exchange("amq.topic", "direct", true, nil),
			"alternate differs": exchange("amq.topic", "topic", true, table{"alternate-exchange": "x"}),
			"if empty":          func(c *testClient) { _, _ = c.QueueDelete("full", false, true, false) },
			"if unused":         func(c *testClient) { _, _ = c.QueueDelete("busy", true, false, false) },
			"exchange in use":   func(c *testClient) { _ = c.ExchangeDelete("inner", true, false) },
			"offset in a queue": func(c *testClient) {
				_, _ = c.Consume("full", "", false, false, false, false, table{"x-stream-offset": 0})
			},
			"filter on a queue": func(c *testClient) {
				_, _ = c.Consume("full", "", false, false, false, false, table{"x-stream-filter": "a"})
			},
			"unknown tag":       func(c *testClient) { _ = c.Ack(9, false) },
			"user_id":           publish("", publishing{UserId: "other"}),
			"expiration":        publish("", publishing{Expiration: "soon"}),
			"CC":                publish("", publishing{Headers: table{"CC": "k"}}),
			"x-match":           func(c *testClient) { _ = c.QueueBind("full", "", "amq.match", false, table{"x-match": "most"}) },
			"commit":            func(c *testClient) { _ = c.TxCommit() },
			"rollback":          func(c *testClient) { _ = c.TxRollback() },
			"tx after confirm":  func(c *testClient) { _, _ = c.Confirm(false), c.Tx() },
			"confirm after tx":  func(c *testClient) { _, _ = c.Tx(), c.Confirm(false) },
			"no reply consumer": publish("", publishing{ReplyTo: "amq.rabbitmq.reply-to"}),
			"acking replies":    func(c *testClient) { _, _ = c.Consume("amq.rabbitmq.reply-to", "", false, false, false, false, nil) },
		},
	} {
		for name, action := range cases {
			t.Run(code.String()+"/"+name, func(t *testing.T) {
				c := base.openChannel()
				c.t = t
				action(c)
				c.expectClosed(code)
			})
		}
	}

	must.Get(base.QueueDelete("none", false, false, false))
	must.Do(base.ExchangeDelete("none", false, false))
	must.Do(base.QueueUnbind("none", "k", "none", nil))
	must.Do(base.Cancel("none", false))
	base.declareExchange("amq.topic", "topic", nil)
	base.declareQueue("busy", table{"x-message-ttl": int16(5000), "x-unknown": true, "x-queue-type": "classic"})
}

func TestLineBreaksAreDroppedFromNames(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	c.declareExchange("x\r\n", "fanout", nil)
	must.Do(c.ExchangeBind("x\n", "", "amq.fanout\n", false, nil))
	must.Equal(t, must.Get(c.QueueDeclare("q\n", true, false, false, false, nil)).Name, "q")
	must.Do(c.QueueBind("q\n", "", "x\n", false, nil))
	c.publishMessage("amq.fanout", "", newPersistentMessage("m"))
	c.expectQueueContents("q\n", "m")
	must.Do(c.ExchangeDelete("x\n", false, false))
	c.publishMessage("x", "", newPersistentMessage("m"))
	c.expectClosed(amqpcodec.NotFound)
}

func TestQueueLifetimes(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c, other := b.newClient(), b.newClient()
		named := must.Get(other.QueueDeclare("", true, false, true, false, nil)).Name
		must.Equal(t, named[:8], "amq.gen-")
		must.Do(other.conn.Close())
		must.Equal(t, c.queueExists(named), false)

		must.Get(c.QueueDeclare("auto", false, true, false, false, nil))
		must.Do(c.ExchangeDeclare("auto", "fanout", false, true, false, false, nil))
		must.Do(c.QueueBind("auto", "", "auto", false, nil))
		c.startConsumer("auto", "a", nil)
		c.startConsumer("auto", "b", nil)
		must.Do(c.Cancel("a", false))
		must.Equal(t, c.queueExists("auto"), true)
		must.Do(c.Cancel("b", false))
		must.Equal(t, c.queueExists("auto"), false)
		must.Equal(t, b.vhost().Exchange("auto") == nil, true)

		c.declareQueue("expiring", table{"x-expires": 1000})
		for _, use := range []func(){
			func() { c.expectQueueContents("expiring") },
			func() { c.countMessages("expiring") },
			func() {
				c.startConsumer("expiring", "a", nil)
				advanceTime(5 * time.Second)
				must.Do(c.Cancel("a", false))
			},
		} {
			advanceTime(900 * time.Millisecond)
			use()
		}
		advanceTime(time.Second)
		must.Equal(t, b.vhost().Queue("expiring") != nil, true)
		advanceTime(time.Millisecond)
		must.Equal(t, c.queueExists("expiring"), false)
	})
}

func TestRestartPreservesDurableState(t *testing.T) {
	for name, restart := range map[string]func(*fixture){"stop": (*fixture).restart, "crash": (*fixture).crashAndRestart} {
		t.Run(name, func(t *testing.T) {
			b := startLoopbackBroker(t, Limits{})
			c := b.newClient()
			c.declareExchange("kept", "topic", nil)
			must.Do(c.ExchangeBind("kept", "a.#", "amq.topic", false, nil))
			c.declareBoundQueue("q", "kept", "*.b", nil)
			c.declareBoundQueue("q", "kept", "*.unbound", nil)
			must.Do(c.QueueUnbind("q", "*.unbound", "kept", nil))
			c.declareQueue("deleted", nil)
			must.Get(c.QueueDelete("deleted", false, false, false))
			must.Get(c.QueueDeclare("transient", false, false, false, false, nil))
			must.Get(c.QueueDeclare("auto", true, true, false, false, nil))
			c.startConsumer("auto", "", nil)
			c.publishToQueue("q", "acknowledged", "delivered")
			must.Do(c.getMessage("q").Ack(false))
			c.getMessage("q")
			c.publishMessage("", "q", publishing{Body: []byte("transient")})
			must.Equal(t, c.publishWithConfirm("", "q", newPersistentMessage("waiting")), true)

			restart(b)
			c = b.newClient()
			must.Equal(t, []bool{c.queueExists("deleted"), c.queueExists("transient"), c.queueExists("auto")}, []bool{false, false, true})
			must.Equal(t, c.countMessages("q"), 2)
			d := c.getMessage("q")
			must.Equal(t, []any{string(d.Body), d.Redelivered}, []any{"delivered", true})
			d = c.getMessage("q")
			must.Equal(t, []any{string(d.Body), d.Redelivered}, []any{"waiting", name == "crash"})
			c.publishMessage("amq.topic", "a.unbound", newPersistentMessage("lost"))
			c.publishMessage("amq.topic", "a.b", newPersistentMessage("routed"))
			c.expectQueueContents("q", "routed")
		})
	}
}
