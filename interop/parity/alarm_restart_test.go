//go:build interop

package parity

import (
	"testing"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// These scenarios affect the whole broker, so they run sequentially on dedicated brokers.
func TestAlarmAndRestartMatchRabbitMQ(t *testing.T) {
	t.Parallel()
	rabbit := harness.StartRabbitMQ(t)
	// The default max_pending_bytes is too low for one transaction to raise the memory alarm.
	const settings = "[storage]\nmemory_limit = '48MiB'\n[limits.amqp]\nmax_pending_bytes = '64MiB'\n"
	wren := harness.StartWrenMQ(t, "--config", harness.WriteFile(t, t.TempDir(), "wrenmq.toml", settings))

	t.Run("memoryAlarm", func(t *testing.T) {
		runOnBothBrokers(t, "memoryAlarm", &rabbit.Broker, &wren.Broker, newMemoryAlarmScenario(func(c *client) func() {
			rabbit.RunCtl(c.t, "set_vm_memory_high_watermark", "0")
			return func() { rabbit.RunCtl(c.t, "set_vm_memory_high_watermark", "0.6") }
		}), newMemoryAlarmScenario(func(c *client) func() {
			txConn := c.openRawConn()
			txConn.sendMethod(1, &amqpcodec.TxSelect{})
			message := amqpcodec.AppendContent((&amqpcodec.BasicPublish{}).Append(nil, 1), 1, nil, make([]byte, 1<<20), defaultFrameMax)
			go func() {
				for range 56 {
					_, _ = txConn.conn.Write(message) // The alarm may block the write.
				}
			}()
			wren.WaitForOutput(c.t, "memory alarm raised")
			return func() { txConn.conn.Close() }
		}))
	})
	t.Run("restart", func(t *testing.T) {
		runOnBothBrokers(t, "restart", &rabbit.Broker, &wren.Broker, newRestartScenario(rabbit), newRestartScenario(wren))
	})
}

func newMemoryAlarmScenario(raiseAlarm func(*client) (clearAlarm func())) scenario {
	return func(c *client) {
		q, d := c.declareCaptureQueue(nil), c.connectMQTT()
		c.publishBodies(q, "before")
		idle := c.dialConnection()
		idleEvents := idle.NotifyBlocked(make(chan amqp.Blocking, 2))
		events := c.conn.NotifyBlocked(make(chan amqp.Blocking, 2))

		clearAlarm := raiseAlarm(c)
		confirm, err := c.ch.PublishWithDeferredConfirm("", q, false, false, newTextMessage("held"))
		must.NoError(c.t, err)
		c.record("publisher", must.Receive(c.t, events))
		pubacks := make(chan error, 2)
		go func() {
			for range 2 { // RabbitMQ may accept one publish with a read that started before the alarm.
				pubacks <- extractError(d.mqtt.Publish(c.t.Context(), &paho.Publish{Topic: c.qualifyName("t/a"), QoS: 1}))
			}
		}()
		c.record("consumers are not blocked", deliveries{c.getMessage(c.openChannelOn(idle), q)}, collectValues(c, idleEvents, 0))
		earlyPubackCount := len(collectValues(c, pubacks, 0))
		c.record("an MQTT publisher is blocked", earlyPubackCount < 2)

		clearAlarm()
		c.record("publisher afterwards", must.Receive(c.t, events), confirm.Wait())
		collectValues(c, pubacks, 2-earlyPubackCount)
		c.record("nothing is lost", len(c.drainQueue(q, 3)))
	}
}

type restartable interface {
	Stop(testing.TB)
	Restart(testing.TB)
}

// newRestartScenario uses a graceful shutdown: after SIGKILL, RabbitMQ can lose a stream that it
// has just created.
func newRestartScenario(broker restartable) scenario {
	return func(c *client) {
		x, transientExchange := c.declareExchange("x", "fanout", nil), c.qualifyName("transient-exchange")
		must.NoError(c.t, c.ch.ExchangeDeclare(transientExchange, "fanout", false, false, false, false, nil))
		must.NoError(c.t, declareQueueWithFlagsAction(c.qualifyName("transient"), false, false, false, nil)(c.ch))
		must.NoError(c.t, declareQueueWithFlagsAction(c.qualifyName("exclusive"), true, false, true, nil)(c.ch))
		typeNames := []string{"classic", "quorum", "stream"}
		for _, typeName := range typeNames {
			must.NoError(c.t, bindAction(c.declareQueue(typeName, table{"x-queue-type": typeName}), x, nil)(c.ch))
		}
		c.publish(x, "transient", amqp.Publishing{})
		c.publish(x, "persistent", amqp.Publishing{DeliveryMode: amqp.Persistent})
		captureQueue, d := c.declareCaptureQueue(nil), c.connectMQTT()
		d.publish(paho.Publish{Topic: "a", Payload: []byte("qos0")})
		d.publish(paho.Publish{Topic: "a", Payload: []byte("qos1"), QoS: 1})
		must.NoError(c.t, deleteQueueAction(c.declareQueue("deleted", nil), false, false)(c.ch))

		broker.Stop(c.t)
		broker.Restart(c.t)
		c.connect()
		for _, name := range []string{"transient", "exclusive", "deleted"} {
			c.record(name+" queue exists", c.queueExists(c.qualifyName(name)))
		}
		c.recordOutcome("transient exchange", inspectExchangeAction(transientExchange))
		// RabbitMQ accepts connections before the quorum queue and the stream have elected a
		// leader.
		c.waitUntil("the quorum queue and the stream are up", func() bool {
			conn := c.dialConnection()
			defer conn.Close()
			probe := chainActions(inspectQueueAction(c.qualifyName("quorum")), setPrefetchAction(1, false), consumeAction(c.qualifyName("stream"), false, nil))
			return probe(c.openChannelOn(conn)) == nil
		})
		c.publish(x, "afterwards", amqp.Publishing{})
		c.record("classic", c.drainQueue(c.qualifyName("classic"), 2))
		c.record("quorum", c.drainQueue(c.qualifyName("quorum"), 3))
		c.record("stream", c.startConsumer(c.qualifyName("stream"), 9, table{"x-stream-offset": "first"}).collectDeliveries(3))
		c.record("from a device", c.drainQueue(captureQueue, 1))
	}
}
