package amqp

import (
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/watchdog"
)

// doubleWeightArguments give a queue, exchange, binding or consumer a weight of 2.
var doubleWeightArguments = table{"note": strings.Repeat("x", 256)}

func TestVirtualHostTopologyLimits(t *testing.T) {
	runWithFakeTime(t, Limits{Topology: broker.Limits{MaxQueues: 3, MaxExchanges: 3, MaxBindings: 3}}, func(t *testing.T, b *fixture) {
		add := func(c *testClient, name string, arguments table) {
			c.declareExchange(name, "direct", arguments)
			c.declareQueue(name, arguments)
			must.Do(c.QueueBind(name, "", name, false, arguments))
		}
		for range 2 { // what exists can be declared again
			add(b.newClient(), "a", nil)
			add(b.newClient(), "b", doubleWeightArguments)
		}
		b.restart()
		c := b.newClient()
		_, err := c.openChannel().QueueDeclare("c", true, false, false, false, nil)
		for _, err := range []error{
			err, c.openChannel().ExchangeDeclare("c", "direct", true, false, false, false, nil), c.openChannel().QueueBind("a", "c", "a", false, nil),
		} {
			must.Equal(t, getReplyCode(err), amqpcodec.PreconditionFailed)
		}
		must.Equal(t, b.CountRefusals(monitor.RefusedLimit), 3)
		must.Get(c.QueueDelete("b", false, false, false))
		must.Do(c.ExchangeDelete("b", false, false))
		add(c, "c", nil)
		add(c, "d", nil)
	})
}

func TestConsumerLimit(t *testing.T) {
	runWithFakeTime(t, Limits{MaxConsumers: 5}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("q", nil)
		c.declareQueue("deleted", nil)
		closed := c.openChannel()
		closed.startConsumer("q", "", doubleWeightArguments)
		c.startConsumer("q", "cancelled", nil)
		c.startConsumer("deleted", "", doubleWeightArguments)
		must.Do(closed.Close())
		must.Do(c.Cancel("cancelled", false))
		must.Get(c.QueueDelete("deleted", false, false, false))

		c.startConsumer("q", "", doubleWeightArguments)
		for range 3 {
			c.openChannel().startConsumer("q", "", nil)
		}
		b.newClient().startConsumer("q", "", nil)
		_, err := c.Consume("q", "", false, false, false, false, nil)
		must.Equal(t, getReplyCode(err), amqpcodec.NotAllowed)
	})
}

func TestChannelsShareUnackedLimit(t *testing.T) {
	runWithFakeTime(t, Limits{MaxConnectionUnacknowledged: 3}, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("a", nil)
		c.declareQueue("b", nil)
		c.publishToQueue("a", "0", "1")
		c.publishToQueue("b", newNumberedBodies(0, 5)...)
		getCount := c.getMessage("a")
		c.startConsumer("a", "", nil).expectBodies("1")
		other := c.openChannel().startConsumer("b", "", nil)
		other.expectBodies("0")
		other.expectNoDelivery()
		_, _, err := c.openChannel().Get("b", false)
		must.Equal(t, getReplyCode(err), amqpcodec.PreconditionFailed)
		must.Do(getCount.Ack(false))
		other.expectBodies("1")
		other.expectNoDelivery()
		must.Do(c.Close())
		other.expectBodies("2")
		other.expectNoDelivery()
	})
}

func TestMemoryAlarmLimitsResourceGrowth(t *testing.T) {
	hugeArguments := table{"note": strings.Repeat("x", 256*watchdog.MaxGrowthDuringAlarm)}
	for kind, grow := range map[string]func(c *testClient, name string) error{
		"queue": func(c *testClient, name string) error {
			_, err := c.QueueDeclare(name, true, false, false, false, hugeArguments)
			return err
		},
		"exchange": func(c *testClient, name string) error {
			return c.ExchangeDeclare(name, "direct", true, false, false, false, hugeArguments)
		},
		"binding": func(c *testClient, name string) error {
			return c.QueueBind("q", name, "amq.direct", false, hugeArguments)
		},
		"consumer": func(c *testClient, name string) error {
			_, err := c.Consume("q", name, false, false, false, false, hugeArguments)
			return err
		},
		"channel": func(c *testClient, _ string) (err error) {
			for i := 0; i <= watchdog.MaxGrowthDuringAlarm && err == nil; i++ {
				_, err = c.conn.Channel()
			}
			return err
		},
	} {
		t.Run(kind, func(t *testing.T) {
			runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
				c := b.newClient()
				c.declareQueue("q", nil)
				must.Do(grow(c, "before"))
				b.Store.SetAlarm(store.AlarmMemory, true)
				// A new consumer can start during the alarm, regardless of existing usage.
				worker := c.openChannel()
				worker.declareExchange("own", "direct", nil)
				worker.declareBoundQueue("own", "own", "", nil)
				worker.startConsumer("own", "", nil)
				err := grow(c, "during")
				must.Equal(t, getReplyCode(err), amqpcodec.ResourceError)
				must.Equal(t, strings.Contains(err.Error(), "no further "+kind), true)
				must.Equal(t, b.CountRefusals(monitor.RefusedLimit), 1)

				b.Store.SetAlarm(store.AlarmMemory, false)
				must.Do(grow(b.newClient(), "after"))
			})
		})
	}
}
