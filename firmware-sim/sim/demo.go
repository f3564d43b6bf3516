package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// quietPeriod is the time without a delivery after which the queue counts as empty, with no
// duplicate in transit.
const quietPeriod = 300 * time.Millisecond

// Demo runs fleet and backend until ctx is done, waits for outstanding deliveries, and returns the
// result of [Counts.Validate]. It uses a dedicated queue, whose name is backend.Queue plus a
// suffix, and deletes it at the end.
func Demo(ctx context.Context, fleet Fleet, backend Backend, tracker *DeliveryTracker) error {
	if err := fleet.validate(); err != nil {
		return err
	}
	backend.Queue += fmt.Sprintf("-demo-%d", fleet.FirstDevice)
	if err := backend.prepareQueue(ctx); err != nil {
		return err
	}
	bootID := rand.Uint32()
	detachedCtx := context.WithoutCancel(ctx)
	consumeCtx, stopConsuming := context.WithCancel(detachedCtx)
	var consumer sync.WaitGroup
	consumer.Go(func() {
		backend.consumeWithReconnect(consumeCtx, tracker, func(r reading) bool { return r.BootID == bootID })
	})

	err := fleet.run(ctx, tracker, bootID)
	if err == nil {
		waitForDeliveries(tracker, fleet.Drain)
		err = tracker.Counts().Validate()
	}
	stopConsuming()
	consumer.Wait()

	cleanupCtx, cancel := context.WithTimeout(detachedCtx, 5*time.Second)
	defer cancel()
	cleanupErr := backend.withChannel(cleanupCtx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(backend.Queue, false, false, false)
		return err
	})
	if cleanupErr != nil {
		cleanupErr = fmt.Errorf("delete queue %s: %w", backend.Queue, cleanupErr)
	}
	return errors.Join(err, cleanupErr)
}

// waitForDeliveries returns when no reading is missing and none has arrived for quietPeriod, or
// after timeout.
func waitForDeliveries(tracker *DeliveryTracker, timeout time.Duration) {
	countDeliveries := func(c Counts) int { return c.Received + c.AllowedDuplicates + c.QoS2Duplicates }
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		before := tracker.Counts()
		time.Sleep(quietPeriod)
		if after := tracker.Counts(); before.BackendOnline && after.Missing == 0 && countDeliveries(after) == countDeliveries(before) {
			return
		}
	}
}
