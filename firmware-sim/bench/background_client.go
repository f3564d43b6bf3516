package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// backgroundClientCount is the number of clients among which a workload's Wildcards and Churn are
// divided.
const backgroundClientCount = 50

// connectBackgroundClients connects the clients whose subscriptions or bindings match no message.
// It returns nil if the workload has neither Wildcards nor Churn.
func (r *benchmarkRun) connectBackgroundClients(c *clientGroup) ([]client, error) {
	if r.Wildcards == 0 && r.Churn == 0 {
		return nil, nil
	}
	clients := make([]client, backgroundClientCount)
	return clients, r.runPhase(c, "adding wildcards", int64(r.Wildcards), func() error {
		return c.runConcurrently(len(clients), func(i int) (err error) {
			clients[i], err = c.connect(r.To, fmt.Sprintf("bench-other-%06d", i), false)
			if cl, ok := clients[i].(*amqpClient); ok {
				cl.exclusive = true
			}
			for n := i; n < r.Wildcards && err == nil; n += len(clients) {
				err = clients[i].subscribe(formatNonMatchingFilter(n))
				r.completedCount.Add(1)
			}
			return err
		})
	})
}

// startChurn makes clients subscribe and unsubscribe Churn times per second in total, or as fast as
// the broker allows if that is slower. stop ends the churn and records the achieved rate.
func (r *benchmarkRun) startChurn(c *clientGroup, clients []client) (stop func()) {
	if r.Churn == 0 {
		return func() {}
	}
	var (
		goroutines sync.WaitGroup
		cycleCount atomic.Int64
	)
	ctx, cancel := context.WithCancel(c.ctx)
	startTime, interval := time.Now(), time.Second/time.Duration(r.Churn)
	for i, cl := range clients {
		goroutines.Go(func() {
			for n := i; ctx.Err() == nil && receiveOrCancel(ctx, time.After(time.Duration(n)*interval-time.Since(startTime))); n += len(clients) {
				filter := formatNonMatchingFilter(r.Wildcards + n)
				err := cl.subscribe(filter)
				if err == nil {
					err = cl.unsubscribe(filter)
				}
				if err != nil {
					c.cancel(err)
				}
				cycleCount.Add(1)
			}
		})
	}
	return func() {
		cancel()
		r.result.Metrics[ChurnRate] = float64(cycleCount.Load()) / time.Since(startTime).Seconds()
		timeoutTimer := time.AfterFunc(r.stallTimeout, func() {
			c.cancel(fmt.Errorf("timeout after %v waiting for a subscribe or unsubscribe reply", r.stallTimeout))
		})
		defer timeoutTimer.Stop()
		goroutines.Wait()
	}
}
