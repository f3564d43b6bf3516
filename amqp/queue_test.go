package amqp

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
)

func newExpiringMessage(body, ms string) publishing {
	p := newPersistentMessage(body)
	p.Expiration = ms
	return p
}

func TestTimeToLive(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", table{"x-message-ttl": 5000})
		c.publishMessage("", "q", newExpiringMessage("short", "1000"))
		c.publishMessage("", "q", newExpiringMessage("long", "60000"))
		c.publishMessage("", "q", newExpiringMessage("behind", "1000"))
		advanceTime(time.Second)
		must.Equal(t, c.countMessages("q"), 3)
		advanceTime(time.Millisecond)
		must.Equal(t, c.countMessages("q"), 2)
		must.Do(c.getMessage("q").Reject(true))
		advanceTime(4 * time.Second)
		must.Equal(t, b.CountDrops(monitor.DropExpired), 3)

		c.publishMessage("", "q", newExpiringMessage("nobody waits", "0"))
		c.expectQueueContents("q")
		f := c.startConsumer("q", "", nil)
		c.publishMessage("", "q", newExpiringMessage("awaited", "0"))
		f.expectBodies("awaited")
	})
}

func TestLongBacklogExpiresAfterRestart(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("dropping", table{"x-message-ttl": 1000})
		c.declareQueue("moving", c.addDeadLetterQueue("dead", table{}))
		bodies := newNumberedBodies(0, 5000)
		for _, body := range bodies {
			p := newExpiringMessage(body, "1000")
			p.Headers = table{"BCC": []any{"dropping"}}
			c.publishMessage("", "moving", p)
		}
		c.publishWithConfirm("", "moving", newPersistentMessage("no expiration"))
		b.Close()
		advanceTime(time.Minute)
		b.start()
		advanceTime(time.Second) // the broker's clock ignores a pause that began in the year 2000

		c = b.newClient()
		must.Equal(t, c.countMessages("dropping"), 0)
		c.expectQueueContents("moving", "no expiration")
		c.startConsumer("dead", "", nil).expectBodies(bodies...)
	})
}

func TestOverflow(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c := b.newClient()
	for name, test := range map[string]struct {
		arguments  table
		acks       []bool
		kept, dead []string
	}{
		"drop-head":          {table{"x-max-length": 2}, []bool{true, true, true, true}, []string{"c", "d"}, []string{"a", "b"}},
		"bytes":              {table{"x-max-length-bytes": 3}, []bool{true, true, true, true}, []string{"b", "c", "d"}, []string{"a"}},
		"reject-publish":     {table{"x-max-length": 2, "x-overflow": "reject-publish"}, []bool{true, true, false, false}, []string{"a", "b"}, nil},
		"reject-publish-dlx": {table{"x-max-length-bytes": 2, "x-overflow": "reject-publish-dlx"}, []bool{true, true, false, false}, []string{"a", "b"}, []string{"c", "d"}},
		"quorum": {
			table{"x-max-length": 2, "x-overflow": "reject-publish", "x-queue-type": "quorum"},
			[]bool{true, true, true, false}, []string{"a", "b", "c"}, nil,
		},
	} {
		c.declareQueue(name, c.addDeadLetterQueue(name+".dead", test.arguments))
		var acks []bool
		for _, body := range []string{"a", "b", "c", "d"} {
			acks = append(acks, c.publishWithConfirm("", name, newPersistentMessage(body)))
		}
		must.Equal(t, acks, test.acks)
		must.Equal(t, c.countMessages(name), len(test.kept))
		c.expectQueueContents(name, test.kept...)
		if d := c.startConsumer(name+".dead", "", nil).expectBodies(test.dead...); test.dead != nil {
			must.Equal(t, d.Headers["x-last-death-reason"], "maxlen")
		}
	}
	must.Equal(t, b.CountDrops(monitor.DropLimit), 3)

	c.declareQueue("long", table{"x-max-length": 3})
	c.publishToQueue("long", newNumberedBodies(0, 10_000)...)
	c.expectQueueContents("long", newNumberedBodies(9997, 10_000)...)
}

func TestPriorities(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c := b.newClient()
	c.declareQueue("classic", table{"x-max-priority": 5})
	c.declareQueue("quorum", table{"x-queue-type": "quorum"})
	for i, priority := range []uint8{0, 3, 5, 31, 200, 3, 30} {
		p := newPersistentMessage(newNumberedBodies(i, i+1)[0])
		p.Priority, p.Headers = priority, table{"BCC": []any{"quorum"}}
		c.publishWithConfirm("", "classic", p)
	}
	b.crashAndRestart()
	c = b.newClient()
	c.expectQueueContents("classic", "2", "3", "4", "6", "1", "5", "0")
	c.expectQueueContents("quorum", "3", "4", "6", "2", "0", "1", "5")
}

func TestXDeathHeader(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", c.addDeadLetterQueue("dead", table{}))
		must.Do(c.QueueBind("q", "k", "amq.direct", false, nil))
		p := newExpiringMessage("m", "60000")
		p.Headers = table{"own": "kept", "CC": []any{"cc"}, "BCC": []any{"bcc"}, "x-death": []any{table{"queue": "forged"}}}
		c.publishMessage("amq.direct", "k", p)
		must.Do(c.getMessage("q").Reject(false))
		d := c.startConsumer("dead", "", nil).expectBodies("m")
		must.Equal(t, []string{d.Exchange, d.RoutingKey, d.Expiration}, []string{"", "dead", ""})
		must.Equal(t, d.Headers, table{
			"own": "kept",
			"x-death": []any{table{
				"count": int64(1), "reason": "rejected", "queue": "q", "exchange": "amq.direct", "time": time.Unix(time.Now().Unix(), 0),
				"routing-keys": []any{"k", "cc"}, "original-expiration": "60000",
			}},
			"x-first-death-reason": "rejected", "x-first-death-queue": "q", "x-first-death-exchange": "amq.direct",
			"x-last-death-reason": "rejected", "x-last-death-queue": "q", "x-last-death-exchange": "amq.direct",
		})
	})
}

func TestDeadLetterRetryLoopAndCycleDetection(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("work", table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "wait"})
		c.declareQueue("wait", table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work", "x-message-ttl": 2000})
		f := c.startConsumer("work", "", nil)
		c.publishToQueue("work", "job")
		d := f.expectBodies("job")
		for retryIndex := range int64(3) {
			must.Do(d.Nack(false, false))
			advanceTime(2 * time.Second)
			f.expectNoDelivery()
			d = f.expectBodies("job")
			var history []any
			for _, death := range d.Headers["x-death"].([]any) {
				history = append(history, death.(table)["reason"], death.(table)["count"])
			}
			must.Equal(t, history, []any{"expired", retryIndex + 1, "rejected", retryIndex + 1})
			must.Equal(t, []any{d.Headers["x-first-death-queue"], d.Headers["x-last-death-queue"]}, []any{"work", "wait"})
		}

		c.declareQueue("loop", table{"x-dead-letter-exchange": "", "x-max-length": 0})
		c.publishToQueue("loop", "m")
		advanceTime(0)
		must.Equal(t, []uint64{b.CountDrops(monitor.DropDeadLetterCycle), b.CountDrops(monitor.DropLimit)}, []uint64{1, 0})
	})
}

func TestRejectedMessagesAreDeadLetteredDespitePurgeAndDelete(t *testing.T) {
	c := startLoopbackBroker(t, Limits{}).newClient()
	arguments, bodies := c.addDeadLetterQueue("dead", table{}), newNumberedBodies(0, 50)
	dead := c.openChannel().startConsumer("dead", "", nil)
	for _, end := range []func(){
		func() { must.Equal(t, must.Get(c.QueuePurge("q", false)), 1) },
		func() { must.Equal(t, must.Get(c.QueueDelete("q", false, false, false)), 1) },
	} {
		c.declareQueue("q", arguments)
		c.publishToQueue("q", bodies...)
		c.publishToQueue("q", "ready")
		var tags []uint64
		for range bodies {
			tags = append(tags, c.getMessage("q").DeliveryTag)
		}
		for _, tag := range tags {
			must.Do(c.Reject(tag, false))
		}
		end()
		dead.expectBodies(bodies...)
	}
}

func TestDeliveryLimit(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	c := b.newClient()
	c.declareQueue("q", c.addDeadLetterQueue("dead", table{"x-queue-type": "quorum", "x-delivery-limit": 2}))
	c.publishMessage("", "q", publishing{Body: []byte("m")})
	d := c.getMessage("q")
	must.Equal(t, d.Headers, nil)
	must.Do(d.Nack(false, true))
	must.Equal(t, c.getMessage("q").Headers, table{"x-delivery-count": int64(1)})
	b.restart() // a restart does not increment the delivery count

	c = b.newClient()
	must.Equal(t, c.getMessage("q").Headers, table{"x-delivery-count": int64(1)})
	must.Do(c.Close())
	c = c.openChannel()
	d = c.getMessage("q")
	must.Equal(t, d.Headers, table{"x-delivery-count": int64(2)})
	must.Do(d.Reject(true))
	must.Equal(t, c.startConsumer("dead", "", nil).expectBodies("m").Headers["x-last-death-reason"], "delivery_limit")

	c.declareQueue("default", table{"x-queue-type": "quorum"})
	c.publishToQueue("default", "m")
	for range 21 {
		must.Do(c.getMessage("default").Reject(true))
	}
	c.expectQueueContents("default")
	must.Equal(t, b.CountDrops(monitor.DropDeliveryLimit), 1)
}

func TestDelayedRetry(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		// Each message is nacked, rejected and nacked again.
		for kind, seconds := range map[string][]time.Duration{
			"disabled": {0, 0, 0}, "all": {2, 4, 5}, "returned": {2, 0, 5}, "failed": {0, 4, 0},
		} {
			c.declareQueue(kind, table{"x-queue-type": "quorum", "x-delayed-retry-type": kind, "x-delayed-retry-min": 2000, "x-delayed-retry-max": 5000})
			f := c.startConsumer(kind, "", nil)
			c.publishToQueue(kind, "m")
			d := f.expectBodies("m")
			for i, expected := range seconds {
				start := time.Now()
				if i == 1 {
					must.Do(d.Reject(true))
				} else {
					must.Do(d.Nack(false, true))
				}
				d = f.expectBodies("m")
				must.Equal(t, []any{time.Since(start).Truncate(time.Second), d.Redelivered, d.Headers["x-delivery-count"]}, []any{expected * time.Second, true, int64(i + 1)})
			}
			must.Do(d.Ack(false))
		}

		c.declareQueue("q", table{"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 2000})
		c.publishToQueue("q", "retried", "next", "last")
		must.Do(c.getMessage("q").Reject(true))
		must.Do(c.getMessage("q").Ack(false))
		advanceTime(0)
		b.restart()
		must.Equal(t, b.vhost().Queue("q").Stats().Delayed, 1)
		advanceTime(3 * time.Second)
		b.newClient().expectQueueContents("q", "retried", "last")
	})
}

func TestPurgeRemovesDelayedRetries(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		b.newClient().declareQueue("q", table{"x-queue-type": "quorum", "x-delayed-retry-type": "all", "x-delayed-retry-min": 5000})
		for _, restart := range []func(){b.restart, b.crashAndRestart, func() {}} {
			c := b.newClient()
			c.publishToQueue("q", "old", "recent", "ready")
			must.Do(c.getMessage("q").Reject(true))
			c.countMessages("q")
			advanceTime(0)
			b.restart()
			c = b.newClient()
			must.Do(c.getMessage("q").Reject(true))
			must.Equal(t, must.Get(c.QueuePurge("q", false)), 3)
			c.publishToQueue("q", "later")
			must.Do(c.getMessage("q").Reject(true))
			advanceTime(2 * time.Second)
			restart()
			must.Equal(t, b.vhost().Queue("q").Stats().Delayed, 1)
			advanceTime(6 * time.Second)
			b.newClient().expectQueueContents("q", "later")
		}
	})
}

func TestAtLeastOnceDeadLetterWaitsForItsTarget(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", table{
			"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
		})
		c.publishToQueue("q", "m")
		must.Do(c.getMessage("q").Reject(false))
		advanceTime(25 * time.Second)
		c.declareQueue("dead", nil)
		must.Equal(t, c.startConsumer("dead", "", nil).expectBodies("m").Headers["x-death"].([]any)[0].(table)["count"], any(int64(1)))
		must.Equal(t, b.CountDrops(monitor.DropRejected), 0)
	})
}

func TestPoliciesApplyToLiveQueuesAndExchanges(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		setPolicy := func(name string, priority int64, definition map[string]any) {
			must.Get(b.vhost().Client(auth.Operator()).SetPolicy(broker.Policy{Name: name, Pattern: "^site", Priority: priority, Definition: must.Get(fieldtable.TableFromMap(definition))}))
		}
		c := b.newClient()
		c.declareQueue("site", nil)
		c.declareExchange("site", "direct", nil)
		c.declareBoundQueue("rest", "amq.fanout", "", nil)
		c.publishToQueue("site", newNumberedBodies(0, 5)...)
		c.countMessages("site")
		setPolicy("limit", 1, map[string]any{"max-length": 2, "dead-letter-exchange": "amq.fanout", "alternate-exchange": "amq.fanout"})
		setPolicy("ttl", 0, map[string]any{"message-ttl": 1000})
		advanceTime(2 * time.Second)
		b.restart()

		c = b.newClient()
		c.publishMessage("site", "k", newPersistentMessage("unmatched"))
		c.expectQueueContents("rest", "0", "1", "2", "unmatched")
		must.Equal(t, c.countMessages("site"), 2)
		must.Get(b.vhost().DeletePolicy("limit"))
		c.expectQueueContents("site")
	})
}
