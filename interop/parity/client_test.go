//go:build interop

package parity

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

const (
	// receiveTimeout bounds polling for a condition and reading a frame.
	receiveTimeout = 10 * time.Second
	// quietPeriod is how long to wait to confirm that nothing more arrives. A marker message cannot
	// show that for a consumer whose prefetch limit is reached.
	quietPeriod = 200 * time.Millisecond
	// scenarioTimeout is when a scenario's sockets are closed, which unblocks a hung call.
	scenarioTimeout = time.Minute
)

type table = amqp.Table

// client is one scenario's view of one broker. Its methods fail the test on any error.
type client struct {
	t        *testing.T
	broker   *harness.Broker
	prefix   string // isolates the resource names of concurrent scenarios
	observed observations
	conn     *amqp.Connection
	ch       *amqp.Channel // in confirm mode
}

func newClient(t *testing.T, broker *harness.Broker, prefix string, observed observations) *client {
	c := &client{t: t, broker: broker, prefix: prefix, observed: observed}
	c.connect()
	return c
}

func (c *client) connect() {
	c.conn = c.dialConnection()
	c.ch = c.openChannel()
	must.NoError(c.t, c.ch.Confirm(false))
}

// record stores values as the observation for label, with the scenario's prefix removed.
func (c *client) record(label string, values ...any) {
	c.t.Helper()
	if _, exists := c.observed[label]; exists {
		c.t.Fatalf("duplicate observation label %q", label)
	}
	c.observed[label] = strings.ReplaceAll(strings.TrimSuffix(fmt.Sprintln(values...), "\n"), c.prefix, "")
}

func (c *client) qualifyName(localName string) string { return c.prefix + localName }

func (c *client) dialSocket(address harness.Address) net.Conn {
	c.t.Helper()
	conn, err := net.Dial("tcp", string(address))
	must.NoError(c.t, err)
	closeTimer := time.AfterFunc(scenarioTimeout, func() { conn.Close() })
	c.t.Cleanup(func() {
		closeTimer.Stop()
		conn.Close()
	})
	return conn
}

func (c *client) openConnection(config amqp.Config) (*amqp.Connection, error) {
	config.Dial = func(string, string) (net.Conn, error) { return c.dialSocket(c.broker.AMQP), nil }
	return amqp.DialConfig(c.broker.AMQPURL(), config)
}

func (c *client) dialConnection() *amqp.Connection {
	c.t.Helper()
	conn, err := c.openConnection(amqp.Config{})
	must.NoError(c.t, err)
	return conn
}

func (c *client) openChannel() *amqp.Channel { return c.openChannelOn(c.conn) }

func (c *client) openChannelOn(conn *amqp.Connection) *amqp.Channel {
	c.t.Helper()
	ch, err := conn.Channel()
	must.NoError(c.t, err)
	return ch
}

// recordOutcome runs action on a new connection. It records "ok", or whether the broker closed the
// channel or the connection and the reply code.
func (c *client) recordOutcome(label string, action func(*amqp.Channel) error) {
	c.t.Helper()
	conn := c.dialConnection()
	defer conn.Close()
	ch := c.openChannelOn(conn)
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	err := action(ch)
	if err == nil {
		err = roundTrip(ch)
	}
	if err == nil {
		c.record(label, "ok")
		return
	}
	reason := must.Receive(c.t, closed)
	scope := "channel"
	if _, err := conn.Channel(); err != nil {
		scope = "connection"
	}
	c.record(label, scope, formatReplyCode(reason))
}

// formatReplyCode returns the reply code of err and its symbolic name, such as "404 NOT_FOUND".
func formatReplyCode(err error) string {
	var reason *amqp.Error
	if !errors.As(err, &reason) || reason == nil {
		return fmt.Sprint(err)
	}
	name, _, _ := strings.Cut(reason.Reason, " - ")
	return fmt.Sprint(reason.Code, " ", name)
}

// roundTrip returns once the broker has processed every method sent on ch.
func roundTrip(ch *amqp.Channel) error {
	return ch.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil)
}

func extractError[T any](_ T, err error) error { return err }

// collectValues waits for minCount values, then receives more until none arrives for quietPeriod.
func collectValues[T any](c *client, source <-chan T, minCount int) []T {
	c.t.Helper()
	var values []T
	for range minCount {
		values = append(values, must.Receive(c.t, source))
	}
	for {
		select {
		case v, open := <-source:
			if !open {
				return values
			}
			values = append(values, v)
		case <-time.After(quietPeriod):
			return values
		}
	}
}

func (c *client) waitUntil(description string, condition func() bool) {
	c.t.Helper()
	if !must.Poll(receiveTimeout, 20*time.Millisecond, condition) {
		c.t.Fatalf("timeout after %v waiting until %s", receiveTimeout, description)
	}
}

// declareQueue declares a durable queue and returns its full name.
func (c *client) declareQueue(localName string, args table) string {
	c.t.Helper()
	must.NoError(c.t, extractError(c.ch.QueueDeclare(c.qualifyName(localName), true, false, false, false, args)))
	return c.qualifyName(localName)
}

// declareExchange declares a durable exchange and returns its full name.
func (c *client) declareExchange(localName, typeName string, args table) string {
	c.t.Helper()
	must.NoError(c.t, c.ch.ExchangeDeclare(c.qualifyName(localName), typeName, true, false, false, false, args))
	return c.qualifyName(localName)
}

// declareBoundQueue declares a queue with one binding.
func (c *client) declareBoundQueue(localName, exchange, key string, bindingArgs table) string {
	c.t.Helper()
	q := c.declareQueue(localName, nil)
	must.NoError(c.t, c.ch.QueueBind(q, key, exchange, false, bindingArgs))
	return q
}

// publish reports whether the broker confirmed m with an ack. A nil body defaults to key.
func (c *client) publish(exchange, key string, m amqp.Publishing) bool {
	c.t.Helper()
	if m.Body == nil {
		m.Body = []byte(cmp.Or(key, "(empty)"))
	}
	confirm, err := c.ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
	must.NoError(c.t, err)
	must.Receive(c.t, confirm.Done())
	return confirm.Acked()
}

// publishBodies publishes each space-separated field of bodies to queue, and returns the confirms.
func (c *client) publishBodies(queue, bodies string) (acked []bool) {
	c.t.Helper()
	for body := range strings.FieldsSeq(bodies) {
		acked = append(acked, c.publish("", queue, newTextMessage(body)))
	}
	return acked
}

func newTextMessage(body string) amqp.Publishing { return amqp.Publishing{Body: []byte(body)} }

// getMessage waits for a message and leaves it unacknowledged.
func (c *client) getMessage(ch *amqp.Channel, queue string) (d amqp.Delivery) {
	c.t.Helper()
	c.waitUntil(queue+" has a message", func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, false)
		must.NoError(c.t, err)
		return ok
	})
	return d
}

// drainQueue gets messages until it has at least minCount and queue is empty.
func (c *client) drainQueue(queue string, minCount int) (drained deliveries) {
	c.t.Helper()
	c.waitUntil(fmt.Sprintf("%s has delivered %d messages", queue, minCount), func() bool {
		for {
			d, ok, err := c.ch.Get(queue, true)
			must.NoError(c.t, err)
			if !ok {
				return len(drained) >= minCount
			}
			drained = append(drained, d)
		}
	})
	return drained
}

func (c *client) inspectQueue(queue string) amqp.Queue {
	c.t.Helper()
	q, err := c.ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	must.NoError(c.t, err)
	return q
}

func (c *client) queueExists(queue string) bool {
	ch := c.openChannel()
	defer ch.Close()
	return extractError(ch.QueueDeclarePassive(queue, false, false, false, false, nil)) == nil
}

// consumer is a consumer with manual acknowledgements.
type consumer struct {
	*amqp.Channel
	client   *client
	incoming <-chan amqp.Delivery
}

const consumerTag = "tag"

func (c *client) startConsumer(queue string, prefetch int, args table) consumer {
	c.t.Helper()
	ch := c.openChannel()
	must.NoError(c.t, ch.Qos(prefetch, 0, false))
	return c.startConsumerOn(ch, queue, consumerTag, args)
}

func (c *client) startConsumerOn(ch *amqp.Channel, queue, tag string, args table) consumer {
	c.t.Helper()
	incoming, err := ch.Consume(queue, tag, false, false, false, false, args)
	must.NoError(c.t, err)
	return consumer{ch, c, incoming}
}

// collectDeliveries is collectValues for the consumer's deliveries.
func (s consumer) collectDeliveries(minCount int) deliveries {
	s.client.t.Helper()
	return collectValues(s.client, s.incoming, minCount)
}
