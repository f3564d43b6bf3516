package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

const (
	exchange      = "amq.topic"
	prefetchCount = 256
)

// Backend describes the service that consumes a fleet's traffic over AMQP and sends it commands.
type Backend struct {
	Broker          endpoint.Endpoint
	Queue           string        // durable, so that it buffers readings while the backend is disconnected
	CommandInterval time.Duration // 0 disables commands
}

// DefaultBackend returns the default settings. The caller must set Broker.
func DefaultBackend() Backend {
	return Backend{Queue: "firmware-sim", CommandInterval: 100 * time.Millisecond}
}

// Run consumes until ctx is done. It returns an error if the first connection fails, and reconnects
// after any later failure.
func (b Backend) Run(ctx context.Context, tracker *DeliveryTracker) error {
	if err := b.prepareQueue(ctx); err != nil {
		return err
	}
	b.consumeWithReconnect(ctx, tracker, func(reading) bool { return true })
	return nil
}

// prepareQueue validates the settings, then declares and binds the queue so that it receives all
// later messages of the fleet.
func (b *Backend) prepareQueue(ctx context.Context) error {
	switch {
	case !b.Broker.IsAMQP():
		return fmt.Errorf("the backend needs an AMQP URL, not %v", b.Broker)
	case b.Queue == "":
		return errors.New("the backend's queue name is empty")
	}
	if err := b.withChannel(ctx, b.declareAndBindQueue); err != nil {
		return fmt.Errorf("connect to %v: %w", b.Broker, err)
	}
	return nil
}

// consumeWithReconnect consumes until ctx is done, and reconnects with backoff. It records in
// tracker each reading for which shouldTrack returns true.
func (b *Backend) consumeWithReconnect(ctx context.Context, tracker *DeliveryTracker, shouldTrack func(reading) bool) {
	for failureCount := 0; ; failureCount++ {
		err := b.withChannel(ctx, func(ch *amqp.Channel) error {
			failureCount = 0
			return b.consume(ctx, ch, tracker, shouldTrack)
		})
		if ctx.Err() != nil {
			return
		}
		tracker.updateCounts(func(c *Counts) { c.LastError = err })
		sleepContext(ctx, computeBackoff(failureCount))
	}
}

func (b *Backend) withChannel(ctx context.Context, operation func(*amqp.Channel) error) error {
	socket, err := b.Broker.Dial(ctx)
	if err != nil {
		return err
	}
	defer socket.Close()
	// After cancellation, allow one second for the close handshake, then reset the socket in case
	// the broker has stopped reading.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, func() { endpoint.Reset(socket) }) })()
	if err := socket.SetDeadline(time.Now().Add(endpoint.Timeout)); err != nil { // amqp.Open clears the deadline.
		return err
	}
	conn, err := amqp.Open(socket, amqp.Config{
		SASL:  []amqp.Authentication{&amqp.PlainAuth{Username: b.Broker.Username, Password: b.Broker.Password}},
		Vhost: b.Broker.VirtualHost(), Heartbeat: keepAlive, Locale: "en_US",
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return operation(ch)
}

func (b *Backend) declareAndBindQueue(ch *amqp.Channel) error {
	if _, err := ch.QueueDeclare(b.Queue, true, false, false, false, nil); err != nil {
		return err
	}
	for _, leaf := range []string{leafReading, leafStatus} {
		if err := ch.QueueBind(b.Queue, "site.*.dev.*."+leaf, exchange, false, nil); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) consume(ctx context.Context, ch *amqp.Channel, tracker *DeliveryTracker, shouldTrack func(reading) bool) error {
	if err := b.declareAndBindQueue(ch); err != nil {
		return err
	}
	if err := ch.Qos(prefetchCount, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(b.Queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	tracker.updateCounts(func(c *Counts) { c.BackendOnline = true })
	defer tracker.updateCounts(func(c *Counts) { c.BackendOnline = false })

	commandTicks := time.Tick(b.CommandInterval)
	var lastReading *reading // the latest reading since the previous command, or nil
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case d, ok := <-deliveries:
			if !ok {
				return errConnectionLost
			}
			var r reading
			if strings.HasSuffix(d.RoutingKey, leafStatus) {
				tracker.updateCounts(func(c *Counts) { c.Wills++ })
			} else if json.Unmarshal(d.Body, &r) == nil && shouldTrack(r) {
				tracker.recordDelivery(r, d.Redelivered)
				lastReading = &r
			}
			err = d.Ack(false)
		case <-commandTicks:
			if lastReading != nil {
				err = publishCommand(ctx, ch, tracker, lastReading.Device)
				lastReading = nil
			}
		}
	}
	return err
}

func publishCommand(ctx context.Context, ch *amqp.Channel, tracker *DeliveryTracker, device int) error {
	key := strings.ReplaceAll(formatDeviceTopic(device, leafCommand), "/", ".")
	err := ch.PublishWithContext(ctx, exchange, key, false, false, amqp.Publishing{
		DeliveryMode: amqp.Persistent, ContentType: "application/json", Body: []byte(`{"do":"blink"}`),
	})
	if err == nil {
		tracker.updateCounts(func(c *Counts) { c.CommandsSent++ })
	}
	return err
}
