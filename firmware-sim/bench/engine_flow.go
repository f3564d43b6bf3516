package bench

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// publisherSet holds the publishers of a benchmarkRun and their latency histogram.
type publisherSet struct {
	*benchmarkRun
	publishers        []*publisher
	releasesPerWindow int32 // one per receiving subscriber, plus one for the acknowledgement at QoS 1 or 2
	latency           histogram
}

func (r *benchmarkRun) runFlow(ctx context.Context) error {
	c := r.newClientGroup(ctx)
	defer c.close()
	backgroundClients, err := r.connectBackgroundClients(c)
	if err != nil {
		return err
	}
	set, err := r.connectPublishers(c, r.deliveriesPerMessage())
	if err != nil {
		return err
	}
	var sharedChecker *sharedSubscriber
	if r.Routing == Shared {
		sharedChecker = r.newSharedSubscriber(set.handleWindowDelivered)
	}
	err = r.runClientPhase(c, "subscribing", r.Subscribers, func(i int) error {
		if sharedChecker != nil {
			return r.startSubscriber(c, i, true, sharedChecker)
		}
		return r.startSubscriber(c, i, true, r.newSubscriber(i, set.handleWindowDelivered))
	})
	if err != nil {
		return err
	}
	stopChurn := r.startChurn(c, backgroundClients)
	measured, err := set.runPublishers(c, "sending")
	stopChurn()
	if err != nil {
		return err
	}
	deliveries := measured.messageCount() * float64(r.deliveriesPerMessage())
	r.recordCosts(deliveries, measured)
	r.result.Metrics[Rate] = deliveries / measured.seconds()
	r.result.Metrics[LatencyP50] = set.latency.quantile(0.50).Seconds() * 1e3
	r.result.Metrics[LatencyP99] = set.latency.quantile(0.99).Seconds() * 1e3
	return r.runClientPhase(c, "removing wildcards", len(backgroundClients), func(i int) error {
		return backgroundClients[i].deleteBrokerState()
	})
}

// startSubscriber connects subscriber i, subscribes if subscribe is true, and starts passing its
// messages to handler.
func (r *benchmarkRun) startSubscriber(c *clientGroup, i int, subscribe bool, handler receiveHandler) error {
	name := formatSubscriberName(i)
	if r.Routing == Shared && r.To == AMQP {
		name = formatSubscriberName(0)
	}
	cl, err := c.connect(r.To, name, r.Persistent)
	if err == nil && subscribe {
		err = cl.subscribe(r.formatFilter(i))
	}
	if err == nil {
		err = cl.startConsuming()
	}
	if err == nil {
		c.startReadLoop(cl, handler)
	}
	return err
}

// connectPublishers connects the publishers. Each of their windows completes when subscriberCount
// subscribers have received it and, at QoS 1 or 2, the broker has acknowledged it.
func (r *benchmarkRun) connectPublishers(c *clientGroup, subscriberCount int) (*publisherSet, error) {
	set := &publisherSet{benchmarkRun: r, publishers: make([]*publisher, r.Publishers), releasesPerWindow: int32(subscriberCount + min(r.QoS, 1))}
	payload := makeRandomPayload(r.Payload)
	return set, r.runClientPhase(c, "connecting", r.Publishers, func(i int) error {
		cl, err := c.connect(r.From, formatPublisherName(i), false)
		if err != nil {
			return err
		}
		if err := cl.preparePublisher(r.Window * r.Depth); err != nil {
			return err
		}
		set.publishers[i] = newPublisher(set, cl, i, payload)
		if r.Reconnect {
			return c.disconnectClient(cl.(*mqttClient))
		}
		c.startReadLoop(cl, set.publishers[i])
		return nil
	})
}

func (s *publisherSet) handleWindowDelivered(device int, window int32, at time.Duration) error {
	p := s.publishers[device]
	s.latency.add(at - time.Duration(p.windows[window].sentAt.Load()))
	return p.releaseWindow(window)
}

// runPublishers runs the publishers until all sent windows are complete. It returns the measured
// interval: the whole phase if Count is set, and otherwise Duration after the warm-up.
func (s *publisherSet) runPublishers(c *clientGroup, phaseName string) (measured sampleInterval, err error) {
	err = s.runPhase(c, phaseName, 0, func() error {
		sendCtx, stop := context.WithCancel(c.ctx)
		var goroutines sync.WaitGroup
		defer goroutines.Wait()
		defer stop()
		startPublishers := func() {
			for i, p := range s.publishers {
				goroutines.Go(func() {
					offset, period := s.computeSchedule(i)
					if err := p.run(sendCtx, c, s.countWindows(i), offset, period); err != nil {
						c.cancel(err)
					}
				})
			}
		}
		if s.Count > 0 {
			return s.measureInterval(&measured, func() {
				startPublishers()
				goroutines.Wait()
			})
		}
		startPublishers()
		warmUp := min(time.Second, s.Duration/4)
		receiveOrCancel(c.ctx, time.After(warmUp))
		s.latency.reset()
		return s.measureInterval(&measured, func() { receiveOrCancel(c.ctx, time.After(s.Duration)) })
	})
	if err == nil && measured.messageCount() == 0 {
		err = fmt.Errorf("no message was completed in %.3g s of measurement", measured.seconds())
	}
	return measured, err
}

// measureInterval runs job, and stores in s the samples taken before and after it.
func (r *benchmarkRun) measureInterval(s *sampleInterval, job func()) (err error) {
	if s.from, err = r.takeSample(); err != nil {
		return err
	}
	job()
	s.to, err = r.takeSample()
	return err
}

// countWindows returns how many windows publisher i sends.
func (w *Workload) countWindows(i int) int {
	if w.Count == 0 {
		return math.MaxInt
	}
	windows := (w.Count + w.Window - 1) / w.Window
	return (windows + w.Publishers - 1 - i) / w.Publishers
}

// computeSchedule returns the initial delay and the send period of publisher i, which spread the
// windows of all publishers evenly over time. Both are 0 if Rate is 0.
func (w *Workload) computeSchedule(i int) (offset, period time.Duration) {
	if w.Rate == 0 {
		return 0, 0
	}
	windowInterval := float64(time.Second) * float64(w.Window) / float64(w.Rate)
	return time.Duration(windowInterval * float64(i)), time.Duration(windowInterval * float64(w.Publishers))
}
