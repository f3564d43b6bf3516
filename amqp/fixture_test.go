package amqp

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/testbed"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

const ioTimeout = 20 * time.Second

type (
	table      = amqp091.Table
	publishing = amqp091.Publishing
)

// fixture is a server with a real store.
type fixture struct {
	t        testing.TB
	dir      string
	limits   Limits
	inMemory bool
	journal  store.FS
	tokens   *auth.JWT

	*testbed.Fixture
	vhosts  *broker.Broker
	server  *Server
	connect func() (net.Conn, error)
}

// startLoopbackBroker starts a broker on a loopback TCP port.
func startLoopbackBroker(t testing.TB, limits Limits) *fixture {
	return (&fixture{t: t, limits: limits}).startWithCleanup()
}

// runWithFakeTime runs test in a synctest bubble, against a broker with in-memory
// connections.
func runWithFakeTime(t *testing.T, limits Limits, test func(t *testing.T, b *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, (&fixture{t: t, limits: limits, inMemory: true}).startWithCleanup()) })
}

func (b *fixture) startWithCleanup() *fixture {
	b.dir = b.t.TempDir()
	b.start()
	b.t.Cleanup(func() {
		b.Close()
		if b.inMemory {
			time.Sleep(ioTimeout) // for the clients' timers
		}
	})
	return b
}

func (b *fixture) start() {
	b.Fixture = testbed.Open(store.Options{Dir: b.dir, Journal: b.journal}, b.tokens)
	b.vhosts = must.Get(broker.Open(broker.Options{Store: b.Store, Scheduler: b.Scheduler, Monitor: b.Monitor, Users: b.Users, Formats: convert.Formats{}}))
	b.Store.DropUnopened()
	b.server = NewServer(Options{Broker: b.vhosts, Version: "1.2.3", Limits: b.limits})
	b.vhosts.Start()
	if b.inMemory {
		ln := transporttest.NewListener()
		must.Do(b.Transport.Serve(ln, b.server, transport.Options{}))
		b.connect = func() (net.Conn, error) { return ln.Dial(), nil }
	} else {
		address := must.Get(b.Transport.Listen("127.0.0.1:0", b.server, transport.Options{}))
		b.connect = func() (net.Conn, error) { return net.Dial("tcp", address.String()) }
	}
}

func (b *fixture) restart() {
	b.Close()
	b.start()
}

// crashAndRestart restarts the broker from only the data in the journal files.
func (b *fixture) crashAndRestart() {
	b.Abandon()
	b.start()
}

func (b *fixture) vhost() *broker.VHost { return b.vhosts.FindVHost(broker.DefaultVHost) }

func (b *fixture) dial(user string, config amqp091.Config) (*amqp091.Connection, error) {
	config.Dial = func(string, string) (net.Conn, error) { return b.connect() }
	conn, err := amqp091.DialConfig("amqp://"+user+":"+user+"@localhost/", config)
	if err == nil {
		b.t.Cleanup(func() { conn.Close() })
	}
	return conn, err
}

// testClient is a channel whose helper methods fail the test on an error.
type testClient struct {
	*amqp091.Channel
	t      testing.TB
	conn   *amqp091.Connection
	closed chan *amqp091.Error
}

func (b *fixture) newClient() *testClient { return b.newClientAs("guest") }

func (b *fixture) newClientAs(user string) *testClient {
	return (&testClient{t: b.t, conn: must.Get(b.dial(user, amqp091.Config{}))}).openChannel()
}

// openChannel opens another channel on the same connection.
func (c *testClient) openChannel() *testClient {
	ch := must.Get(c.conn.Channel())
	return &testClient{ch, c.t, c.conn, ch.NotifyClose(make(chan *amqp091.Error, 1))}
}

func (c *testClient) declareQueue(name string, arguments table) {
	must.Get(c.QueueDeclare(name, true, false, false, false, arguments))
}

func (c *testClient) declareExchange(name, kind string, arguments table) {
	must.Do(c.ExchangeDeclare(name, kind, true, false, false, false, arguments))
}

func (c *testClient) declareBoundQueue(name, exchange, key string, arguments table) {
	c.declareQueue(name, nil)
	must.Do(c.QueueBind(name, key, exchange, false, arguments))
}

// addDeadLetterQueue declares the queue name, and adds it to arguments as the dead-letter
// target.
func (c *testClient) addDeadLetterQueue(name string, arguments table) table {
	c.declareQueue(name, nil)
	arguments["x-dead-letter-exchange"], arguments["x-dead-letter-routing-key"] = "", name
	return arguments
}

func (c *testClient) publishMessage(exchange, key string, p publishing) {
	must.Do(c.Publish(exchange, key, false, false, p))
}

func newPersistentMessage(body string) publishing {
	return publishing{Body: []byte(body), DeliveryMode: amqp091.Persistent}
}

// publishToQueue publishes persistent messages through the default exchange.
func (c *testClient) publishToQueue(name string, bodies ...string) {
	for _, body := range bodies {
		c.publishMessage("", name, newPersistentMessage(body))
	}
}

// publishWithConfirm publishes in confirm mode, and reports whether the broker sent an
// ack.
func (c *testClient) publishWithConfirm(exchange, key string, p publishing) bool {
	must.Do(c.Confirm(false))
	return must.Get(c.PublishWithDeferredConfirm(exchange, key, false, false, p)).Wait()
}

// countMessages returns the queue's ready count. The round trip is also a barrier for
// earlier requests.
func (c *testClient) countMessages(name string) int {
	return must.Get(c.QueueDeclarePassive(name, false, false, false, false, nil)).Messages
}

func (c *testClient) queueExists(name string) bool {
	_, err := c.openChannel().QueueDeclarePassive(name, false, false, false, false, nil)
	return getReplyCode(err) != amqpcodec.NotFound
}

func (c *testClient) getMessage(name string) amqp091.Delivery {
	c.t.Helper()
	d, ok, err := c.Get(name, false)
	if !ok {
		c.t.Fatalf("no message in %s: %v", name, err)
	}
	return d
}

// expectQueueContents drains the queue and compares the bodies with expected.
func (c *testClient) expectQueueContents(name string, expected ...string) {
	c.t.Helper()
	var actual []string
	for {
		d, ok, err := c.Get(name, true)
		must.Do(err)
		if !ok {
			break
		}
		actual = append(actual, string(d.Body))
	}
	must.Equal(c.t, actual, expected)
}

type testConsumer struct {
	t          testing.TB
	deliveries <-chan amqp091.Delivery
}

func (c *testClient) startConsumer(name, tag string, arguments table) testConsumer {
	return testConsumer{c.t, must.Get(c.Consume(name, tag, false, false, false, false, arguments))}
}

// receiveEvent is must.Receive, except that a closed channel fails the test.
func receiveEvent[T any](t testing.TB, events <-chan T) T {
	t.Helper()
	select {
	case event, ok := <-events:
		if !ok {
			t.Fatal("channel closed while waiting for an event")
		}
		return event
	case <-time.After(ioTimeout):
		t.Fatalf("timeout after %v waiting for an event", ioTimeout)
		panic("unreachable")
	}
}

// expectBodies receives one delivery for each of bodies, compares them and returns the
// last.
func (f testConsumer) expectBodies(bodies ...string) (d amqp091.Delivery) {
	f.t.Helper()
	for _, body := range bodies {
		d = receiveEvent(f.t, f.deliveries)
		must.Equal(f.t, string(d.Body), body)
	}
	return d
}

// expectNoEvent fails the test if events has a value. It requires a synctest bubble.
func expectNoEvent[T any](t testing.TB, events <-chan T) {
	t.Helper()
	synctest.Wait()
	select {
	case event := <-events:
		t.Fatalf("unexpected %+v", event)
	default:
	}
}

func (f testConsumer) expectNoDelivery() {
	f.t.Helper()
	expectNoEvent(f.t, f.deliveries)
}

func getReplyCode(err error) amqpcodec.ReplyCode {
	if e, ok := errors.AsType[*amqp091.Error](err); ok {
		return amqpcodec.ReplyCode(e.Code)
	}
	return 0
}

func (c *testClient) expectClosed(code amqpcodec.ReplyCode) {
	c.t.Helper()
	must.Equal(c.t, getReplyCode(receiveEvent(c.t, c.closed)), code)
}

func newNumberedBodies(from, to int) (bodies []string) {
	for i := from; i < to; i++ {
		bodies = append(bodies, fmt.Sprint(i))
	}
	return bodies
}

var advanceTime = testbed.AdvanceTime
