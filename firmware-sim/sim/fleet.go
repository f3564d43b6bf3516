package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

const maxDevices = 1_000_000

// Fleet describes the simulated devices.
type Fleet struct {
	Broker       endpoint.Endpoint
	DeviceCount  int
	FirstDevice  int           // the first device's number, so that concurrent fleets can use disjoint ranges
	Interval     time.Duration // average time between the readings of a device that is awake
	Sleep        time.Duration // average time disconnected between wake cycles
	Drain        time.Duration // timeout for the readings in flight at the end of a run
	QoS2Fraction float64       // fraction of readings sent with QoS 2; the rest use QoS 1
	MQTT311      float64       // fraction of devices that use MQTT 3.1.1; the rest use MQTT 5
	LinkLoss     float64       // fraction of readings during which the device resets its connection
}

// DefaultFleet returns the default settings. The caller must set Broker.
func DefaultFleet() Fleet {
	return Fleet{
		DeviceCount: 100, Interval: time.Second, Sleep: 2 * time.Second, Drain: 30 * time.Second,
		QoS2Fraction: 0.5, MQTT311: 0.25, LinkLoss: 0.02,
	}
}

func (f *Fleet) validate() error {
	isFraction := func(x float64) bool { return x >= 0 && x <= 1 }
	switch {
	case f.Broker.IsAMQP():
		return fmt.Errorf("devices need an MQTT URL, not %v", f.Broker)
	case f.DeviceCount < 1 || f.FirstDevice < 0 || f.DeviceCount > maxDevices-f.FirstDevice:
		return fmt.Errorf("a fleet needs at least one device, with numbers from 0 to %d, not %d devices starting at %d", maxDevices-1, f.DeviceCount, f.FirstDevice)
	case f.Interval <= 0 || f.Sleep < 0 || f.Drain < 0:
		return fmt.Errorf("the interval (%v) must be positive, and the sleep (%v) and drain (%v) times must not be negative", f.Interval, f.Sleep, f.Drain)
	case !isFraction(f.QoS2Fraction) || !isFraction(f.MQTT311) || !isFraction(f.LinkLoss):
		return fmt.Errorf("the fractions of QoS 2 (%v), MQTT 3.1.1 (%v) and link loss (%v) must be from 0 to 1", f.QoS2Fraction, f.MQTT311, f.LinkLoss)
	}
	return nil
}

// Run runs the devices until ctx is done, then waits up to f.Drain for the readings in flight. It
// returns an error if the first connection fails, and reconnects after any later failure.
func (f Fleet) Run(ctx context.Context, tracker *DeliveryTracker) error {
	return f.run(ctx, tracker, rand.Uint32())
}

func (f *Fleet) run(publishCtx context.Context, tracker *DeliveryTracker, bootID uint32) error {
	if err := f.validate(); err != nil {
		return err
	}
	devices := make([]*device, f.DeviceCount)
	for i := range devices {
		devices[i] = newDevice(f, tracker, bootID, f.FirstDevice+i)
	}
	if err := devices[0].clearOldSession(publishCtx); err != nil {
		return fmt.Errorf("connect to %v: %w", f.Broker, err)
	}

	ctx, abort := context.WithCancel(context.WithoutCancel(publishCtx))
	defer abort()
	group, ctx := errgroup.WithContext(ctx)
	publishCtx, stopPublishing := context.WithCancel(publishCtx)
	defer stopPublishing()
	context.AfterFunc(ctx, stopPublishing)
	context.AfterFunc(publishCtx, func() {
		sleepContext(ctx, f.Drain)
		abort()
	})
	for _, d := range devices {
		group.Go(func() error { return d.run(ctx, publishCtx) })
	}
	return group.Wait()
}
