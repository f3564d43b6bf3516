package bench

import (
	"context"
	"time"
)

func (r *benchmarkRun) runBacklog(ctx context.Context) error {
	fillInterval, err := r.fillBacklog(ctx)
	if err != nil {
		return err
	}
	if r.process != nil {
		r.killBroker()
		killedAt := time.Now()
		if err := r.startBroker(ctx); err != nil {
			return err
		}
		r.result.Metrics[RestartTime] = time.Since(killedAt).Seconds()
	}
	drainInterval, err := r.drainBacklog(ctx, int64(fillInterval.messageCount())*int64(r.Subscribers))
	if err != nil {
		return err
	}
	r.recordCosts(fillInterval.messageCount(), fillInterval, drainInterval)
	r.result.Metrics[FillRate] = fillInterval.messageCount() / fillInterval.seconds()
	r.result.Metrics[DrainRate] = drainInterval.messageCount() / drainInterval.seconds()
	return nil
}

// fillBacklog subscribes and disconnects the subscribers, then publishes until the broker has
// acknowledged every message.
func (r *benchmarkRun) fillBacklog(ctx context.Context) (sampleInterval, error) {
	subscriberGroup := r.newClientGroup(ctx)
	err := r.runClientPhase(subscriberGroup, "subscribing", r.Subscribers, func(i int) error {
		cl, err := subscriberGroup.connect(r.To, formatSubscriberName(i), true)
		if err != nil {
			return err
		}
		return cl.subscribe(r.formatFilter(i))
	})
	subscriberGroup.close()
	if err != nil {
		return sampleInterval{}, err
	}
	c := r.newClientGroup(ctx)
	defer c.close()
	set, err := r.connectPublishers(c, 0)
	if err != nil {
		return sampleInterval{}, err
	}
	return set.runPublishers(c, "filling")
}

// drainBacklog reconnects the subscribers and waits for deliveryCount deliveries.
func (r *benchmarkRun) drainBacklog(ctx context.Context, deliveryCount int64) (measured sampleInterval, err error) {
	c := r.newClientGroup(ctx)
	defer c.close()
	complete := make(chan struct{})
	onWindow := func(int, int32, time.Duration) error {
		if r.completedCount.Add(int64(r.Window)) == deliveryCount {
			close(complete)
		}
		return nil
	}
	err = r.runPhase(c, "draining", deliveryCount, func() error {
		return r.measureInterval(&measured, func() {
			if c.runConcurrently(r.Subscribers, func(i int) error { return r.startSubscriber(c, i, false, r.newSubscriber(i, onWindow)) }) == nil {
				receiveOrCancel(c.ctx, complete)
			}
		})
	})
	return measured, err
}
