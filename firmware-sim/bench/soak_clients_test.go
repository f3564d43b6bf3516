//go:build soak && linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
)

// shortLivedClientInterval is the time between new clients on each listener.
const shortLivedClientInterval = 100 * time.Millisecond

// messageTTL is the x-message-ttl of a short-lived client's queue. The queue's x-expires is longer.
const messageTTL = 10 * time.Second

// shortLivedClientCount provides a unique name for each client, so that any per-client leak in the
// broker accumulates.
var shortLivedClientCount atomic.Uint64

// shortLivedClient connects once. All broker state that it creates expires.
type shortLivedClient struct {
	*rand.Rand
	endpoint.Endpoint
	conn net.Conn
	name string
}

func (s *soakFixture) runShortLivedClients(ctx context.Context, e endpoint.Endpoint) error {
	for tick := time.Tick(shortLivedClientInterval); receiveOrCancel(ctx, tick); {
		n := shortLivedClientCount.Add(1)
		sc := shortLivedClient{Rand: rand.New(rand.NewPCG(n, 0)), Endpoint: e, name: fmt.Sprint("visitor-", n)}
		startTime := time.Now()
		err := sc.run(context.WithoutCancel(ctx))
		if elapsed := time.Since(startTime); elapsed > messageTTL { // Its queue or messages may have expired. Continue, since the gauges are still valid.
			s.Errorf("%s on %v took %v, so the broker or the machine stalled (client error: %v)", sc.name, e, elapsed, err)
		} else if err != nil {
			return fmt.Errorf("%s on %v: %w", sc.name, e, err)
		}
	}
	return nil
}

func (sc *shortLivedClient) oneIn(n int) bool { return sc.IntN(n) == 0 }

func (sc *shortLivedClient) run(ctx context.Context) (err error) {
	if sc.conn, err = sc.Dial(ctx); err != nil {
		return err
	}
	defer endpoint.Reset(sc.conn)
	defer time.AfterFunc(endpoint.Timeout, func() { endpoint.Reset(sc.conn) }).Stop()
	switch {
	case sc.oneIn(20): // Abort before the login.
		_, err = sc.conn.Write([]byte("A"))
		return err
	case sc.IsAMQP():
		return sc.runAMQP()
	}
	return sc.runMQTT()
}

func (sc *shortLivedClient) runMQTT() error {
	c := &mqttClient{bufferedConn: bufferedConn{conn: sc.conn}, version: mqttcodec.V5, qos: byte(sc.IntN(3))}
	topic := "visit/" + sc.name + "/state"
	connect := mqttcodec.Connect{
		ClientID: []byte(sc.name), CleanStart: true, KeepAlive: 60,
		HasWill: true, Will: mqttcodec.Will{Topic: []byte(topic), Payload: []byte("gone"), QoS: c.qos},
	}
	if sc.oneIn(3) {
		c.version = mqttcodec.V311
	} else {
		connect.Properties.AddUint(mqttcodec.SessionExpiryInterval, sc.Uint32N(5))
		connect.Will.Delay, connect.Will.Retain = sc.Uint32N(3), sc.oneIn(2)
		connect.Will.MessageExpiry, connect.Will.HasMessageExpiry = 2, true
	}
	filter := "visit/" + sc.name + "/#"
	if sc.oneIn(4) {
		filter = "$share/" + sc.name + "/" + filter
	}
	if err := c.sendConnect(sc.Endpoint, connect); err != nil {
		return err
	}
	if err := c.subscribe(filter); err != nil {
		return err
	}
	c.retain, c.maxPacketID = sc.oneIn(2), 2
	c.out, _ = c.appendPublish(c.out, topic, 1, make([]byte, 1+sc.IntN(1<<sc.IntN(16))))
	c.out, _ = c.appendPublish(c.out, topic, 2, nil) // An empty payload deletes the retained message.
	if err := c.waitForCountdown(countdownHandler{acks: 2 * int(min(c.qos, 1)), messages: 2}); err != nil {
		return err
	}
	if sc.oneIn(2) {
		return c.disconnect()
	}
	// Reset the connection with one message unacknowledged and another partially written.
	c.retain, c.out = false, nil
	encoded, _ := c.appendPublish(nil, topic, 3, []byte("unread"))
	return c.write(append(encoded, encoded[:len(encoded)/2]...))
}

func (sc *shortLivedClient) runAMQP() error {
	conn, err := amqp091.Open(sc.conn, amqp091.Config{
		SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: sc.Username, Password: sc.Password}}, Vhost: sc.VirtualHost(), Locale: "en_US",
	})
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	durable, arguments := sc.oneIn(2), amqp091.Table{"x-expires": int32(15_000), "x-message-ttl": int32(messageTTL.Milliseconds()), "x-dead-letter-exchange": "amq.fanout"}
	_, err = ch.QueueDeclare(sc.name, durable, false, !durable, false, arguments)
	err = errors.Join(err, ch.ExchangeDeclare(sc.name, "topic", durable, true, false, false, nil),
		ch.QueueBind(sc.name, "#", sc.name, false, nil), ch.QueueBind(sc.name, "visit."+sc.name+".*", exchange, false, nil), ch.Confirm(false))
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(sc.name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for _, exchangeName := range []string{sc.name, exchange} {
		confirmation, err := ch.PublishWithDeferredConfirm(exchangeName, "visit."+sc.name+".state", false, false,
			amqp091.Publishing{DeliveryMode: uint8(1 + sc.IntN(2)), Body: make([]byte, sc.IntN(1<<sc.IntN(19)))})
		if err != nil {
			return err
		}
		d, open := <-deliveries
		if !open || !confirmation.Wait() {
			return errors.New("the published message was not both delivered and confirmed")
		}
		switch sc.IntN(3) { // Case 2 leaves the delivery unacknowledged.
		case 0:
			err = d.Ack(false)
		case 1:
			err = d.Reject(false)
		}
		if err != nil {
			return err
		}
	}
	if sc.oneIn(2) {
		return conn.Close()
	}
	return nil
}
