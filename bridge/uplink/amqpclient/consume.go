package amqpclient

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
)

func (c *client) serveConsumer(ctx context.Context, conn *upstream.Conn) error {
	queue := upstream.NewReceiveQueue(conn, upstream.AckInAnyOrder)
	amqpConn, err := c.logIn(conn, throttledConn{conn, queue}, upstream.Down)
	if err != nil {
		return err
	}
	defer closeConnection(conn, amqpConn)
	if err := c.declareTopology(amqpConn); err != nil {
		return err
	}
	channel, err := amqpConn.Channel()
	if err != nil {
		return err
	}
	closeErrors := channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := channel.Qos(upstream.Prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.Consume(c.config.ClientID, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	conn.MarkReady()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(waitForClose(conn, closeErrors)) }()
	go func() {
		for delivery := range deliveries {
			queue.Push(&upstream.Delivery{Message: convertDelivery(&delivery, c.config.Now()), Tag: delivery.DeliveryTag})
		}
		if !channel.IsClosed() {
			cancel(errors.New("the upstream cancelled the consumer: its queue was deleted or is unavailable"))
		}
	}()
	acks := acknowledger{channel: channel}
	return c.host.Receive(ctx, queue, acks.settleDeliveries)
}

// throttledConn is read only while its queue has capacity.
type throttledConn struct {
	*upstream.Conn
	queue *upstream.ReceiveQueue
}

func (c throttledConn) Read(p []byte) (int, error) {
	c.queue.WaitForCapacity(nil)
	return c.Conn.Read(p)
}

// acknowledger settles the deliveries of one channel, whose tags count from 1.
type acknowledger struct {
	channel      *amqp.Channel
	settledCount uint64
	highestTag   uint64
}

// settleDeliveries uses one multiple ack unless an earlier delivery is unsettled. It
// ignores errors: the channel is then closed, and the upstream redelivers.
func (a *acknowledger) settleDeliveries(deliveries []*upstream.Delivery) {
	for _, delivery := range deliveries {
		a.highestTag = max(a.highestTag, delivery.Tag)
	}
	a.settledCount += uint64(len(deliveries))
	hasGap := a.settledCount != a.highestTag
	var multipleAckTag uint64
	for _, delivery := range deliveries {
		switch {
		case delivery.IsRejected:
			_ = a.channel.Reject(delivery.Tag, false) // to the queue's dead-letter exchange, if any
		case hasGap:
			_ = a.channel.Ack(delivery.Tag, false)
		default:
			multipleAckTag = max(multipleAckTag, delivery.Tag)
		}
	}
	if multipleAckTag != 0 {
		_ = a.channel.Ack(multipleAckTag, true)
	}
}
