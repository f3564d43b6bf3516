package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// readingsPerWake is the mean number of readings that a device publishes per wake cycle.
const readingsPerWake = 5

// device is one simulated sensor. In each wake cycle it connects, publishes a few readings one at a
// time, and disconnects to sleep.
type device struct {
	fleet               *Fleet
	tracker             *DeliveryTracker
	client              mqttClient
	inflight            inflightReading
	lastReading         reading
	failureCount        int  // failures since the last successful connect
	isOldSessionCleared bool // the session of any earlier run has been discarded
	isSubscribed        bool // the broker has acknowledged the subscription of this run's session
}

func newDevice(f *Fleet, tracker *DeliveryTracker, bootID uint32, deviceNumber int) *device {
	d := &device{
		fleet: f, tracker: tracker, inflight: inflightReading{tracker: tracker},
		lastReading: reading{BootID: bootID, Device: deviceNumber, Celsius: 20},
	}
	config := clientConfig{
		clientID: fmt.Sprintf("sim-%06d", deviceNumber), username: f.Broker.Username, password: f.Broker.Password,
		willTopic: formatDeviceTopic(deviceNumber, leafStatus),
		onCommand: func() { tracker.updateCounts(func(c *Counts) { c.CommandsReceived++ }) },
	}
	if math.Floor(float64(deviceNumber+1)*f.MQTT311) > math.Floor(float64(deviceNumber)*f.MQTT311) {
		d.client = newV3Client(config, &d.inflight)
	} else {
		d.client = newV5Client(config, &d.inflight)
	}
	return d
}

// run publishes readings until publishCtx is done. It then continues until the reading in flight
// completes or ctx is done.
func (d *device) run(ctx, publishCtx context.Context) error {
	sleepContext(publishCtx, rand.N(d.fleet.Interval+d.fleet.Sleep))
	for ctx.Err() == nil && (publishCtx.Err() == nil || d.inflight.isPending()) {
		err := d.runWakeCycle(ctx, publishCtx)
		switch {
		case errors.Is(err, errQoS2Unsupported):
			return err
		case err != nil && ctx.Err() == nil:
			d.tracker.updateCounts(func(c *Counts) { c.LastError = err })
			sleepContext(ctx, computeBackoff(d.failureCount))
			d.failureCount++
		default:
			sleepContext(publishCtx, addJitter(d.fleet.Sleep))
		}
	}
	return nil
}

// withConnection connects, calls operation, and disconnects.
func (d *device) withConnection(ctx context.Context, cleanStart bool, operation func(conn net.Conn, sessionPresent bool) error) error {
	conn, err := d.fleet.Broker.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { endpoint.Reset(conn) })()
	sessionPresent, err := d.client.connect(ctx, conn, cleanStart)
	if err != nil {
		return err
	}
	defer d.client.disconnect()
	d.failureCount = 0
	d.tracker.updateCounts(func(c *Counts) { c.Online++ })
	defer d.tracker.updateCounts(func(c *Counts) { c.Online-- })
	return operation(conn, sessionPresent)
}

// clearOldSession discards the session of an earlier run. Its unreleased QoS 2 packet IDs would
// make the broker drop new readings as duplicates.
func (d *device) clearOldSession(ctx context.Context) error {
	if d.isOldSessionCleared {
		return nil
	}
	return d.withConnection(ctx, true, func(net.Conn, bool) error {
		d.isOldSessionCleared = true
		return nil
	})
}

func (d *device) runWakeCycle(ctx, publishCtx context.Context) error {
	if err := d.clearOldSession(ctx); err != nil {
		return err
	}
	hasInflight := d.inflight.isPending()
	return d.withConnection(ctx, false, func(conn net.Conn, sessionPresent bool) error {
		if d.isSubscribed && !sessionPresent {
			d.isSubscribed = false
			d.tracker.updateCounts(func(c *Counts) { c.SessionsLost++ })
		}
		if err := d.waitForInflight(ctx); err != nil {
			return err
		}
		// Both sides may have retransmitted a packet of the resumed exchange. The SUBSCRIBE round
		// trip ensures that the duplicate reply arrives before the packet ID is reused.
		if !d.isSubscribed || hasInflight {
			if err := d.client.subscribe(ctx, formatDeviceTopic(d.lastReading.Device, leafCommand)); err != nil {
				return err
			}
			d.isSubscribed = true
		}
		return d.publishReadings(ctx, publishCtx, conn)
	})
}

func (d *device) publishReadings(ctx, publishCtx context.Context, conn net.Conn) error {
	for remaining := 1 + rand.N(2*readingsPerWake-1); remaining > 0 && publishCtx.Err() == nil; remaining-- {
		r := d.generateReading()
		payload, err := json.Marshal(r)
		if err != nil {
			return err
		}
		d.inflight.setReading(r)
		if err := d.client.publish(ctx, formatDeviceTopic(r.Device, leafReading), r.QoS, payload); err != nil {
			return err
		}
		if rand.Float64() < d.fleet.LinkLoss {
			time.Sleep(rand.N(2 * time.Millisecond)) // The reset can then interrupt any step of the exchange.
			endpoint.Reset(conn)
			d.tracker.updateCounts(func(c *Counts) { c.LinksDropped++ })
			return nil
		}
		if err := d.waitForInflight(ctx); err != nil {
			return err
		}
		select {
		case <-d.client.connectionLost():
			return errConnectionLost
		case <-publishCtx.Done():
		case <-time.After(addJitter(d.fleet.Interval)):
		}
	}
	return nil
}

// generateReading returns the next reading. A sequence number is never reused, even if its publish
// fails.
func (d *device) generateReading() reading {
	r := &d.lastReading
	r.Seq++
	r.Celsius = math.Round((r.Celsius+rand.NormFloat64()/5)*10) / 10
	r.Battery = 100 - int(r.Seq/100%100)
	r.QoS = 1
	if rand.Float64() < d.fleet.QoS2Fraction {
		r.QoS = 2
	}
	return *r
}

// waitForInflight waits until no reading is in flight.
func (d *device) waitForInflight(ctx context.Context) error {
	if packetID, completed := d.inflight.getState(); packetID != 0 {
		return waitWhileConnected(ctx, d.client, completed)
	}
	return nil
}

// waitWhileConnected waits for done. It returns an error if the connection is lost or ctx is done
// first.
func waitWhileConnected(ctx context.Context, c mqttClient, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-c.connectionLost():
		return errConnectionLost
	case <-ctx.Done():
		return ctx.Err()
	}
}
