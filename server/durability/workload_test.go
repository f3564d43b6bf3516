package durability

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
)

// brokerRun is the lifetime of one broker process. ctx ends with it.
type brokerRun struct {
	ctx        context.Context
	mqtt, amqp string
	boot       int64
}

// workload is clients that outlive the broker, and everything that it has
// acknowledged to them.
type workload struct {
	rand              *rand.Rand
	qos1, qos2        publisher
	online, offline   subscriber
	retained, filters keyedState
	jobs, pairs       sequence
	jobsDone          *sequenceChecker
}

func newWorkload(seed uint64) *workload {
	w := &workload{rand: rand.New(rand.NewPCG(seed, 1))}
	w.qos1.name, w.qos1.qos = "qos1", 1
	w.qos2.name, w.qos2.qos = "qos2", 2
	w.jobs.name, w.pairs.name = "job", "pair"
	w.jobsDone = w.jobs.newChecker(1, false)
	newSubscriber := func(id string, stride int64) subscriber {
		return subscriber{id, map[byte]*sequenceChecker{1: w.qos1.newChecker(stride, false), 2: w.qos2.newChecker(stride, true)}, map[uint16]bool{}}
	}
	w.online, w.offline = newSubscriber("online", 1), newSubscriber("offline", offlineStride)
	return w
}

// setUp creates the sessions and queues.
func (w *workload) setUp(r *brokerRun) error {
	for id, filters := range map[string][]string{
		"qos1": nil, "qos2": nil, "editor": nil, "online": {"qos1/+", "qos2/+"}, "offline": {"qos1/true", "qos2/true"},
	} {
		c, err := connect(r.ctx, r.mqtt, persistentConnect(id))
		if err != nil {
			return err
		}
		for _, filter := range filters {
			err = errors.Join(err, c.subscribe(filter, 2))
		}
		if err := errors.Join(err, c.disconnect()); err != nil {
			return err
		}
	}
	ch, err := openChannel(r.ctx, r.amqp)
	if err != nil {
		return err
	}
	return declareQueues(ch)
}

// runClients has each publisher take up to count steps, calls stop when they have or
// the broker has stopped, and returns the violations.
func (w *workload) runClients(r *brokerRun, count int64, stop func()) error {
	var mu sync.Mutex
	var all error
	recordError := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if _, ok := errors.AsType[violation](err); ok {
			all = errors.Join(all, err)
			stop()
		}
	}
	var publishers, consumers sync.WaitGroup
	for _, publish := range []func(*brokerRun, *rand.Rand, int64) error{w.qos1.publish, w.qos2.publish, w.editState, w.publishJobs, w.publishTransactions} {
		random, count := rand.New(rand.NewPCG(w.rand.Uint64(), 0)), w.rand.Int64N(count)
		publishers.Go(func() { recordError(publish(r, random, count)) })
	}
	never := func() bool { return false }
	if w.rand.IntN(4) > 0 {
		consumers.Go(func() { recordError(w.online.consume(r, never)) })
	}
	if w.rand.IntN(4) > 0 {
		consumers.Go(func() { recordError(consumeQueue(r, "jobs", never, w.handleJob)) })
	}
	publishers.Wait()
	stop()
	consumers.Wait()
	return all
}

// verify checks a broker that has just started. Messages are checked as they
// are consumed, and the remaining ones by drainAll.
func (w *workload) verify(r *brokerRun) error {
	return errors.Join(w.verifyTransactions(r), w.verifyBridged(r), w.verifyEdits(r))
}

func (w *workload) verifyBridged(r *brokerRun) error {
	n, err := getQueueLength(r, "bridged")
	if err == nil && (int64(n) < w.qos2.received || int64(n) > w.qos2.sent.Load()) {
		err = newViolation("%d QoS 2 messages are queued, of %d sent and %d received", n, w.qos2.sent.Load(), w.qos2.received)
	}
	return err
}

// drainAll consumes everything.
func (w *workload) drainAll(r *brokerRun) error {
	for _, step := range []func() error{
		func() error { return w.qos1.publish(r, w.rand, 1) },
		func() error { return w.qos2.publish(r, w.rand, 1) },
		func() error { return w.online.consume(r, w.online.isCaughtUp) },
		func() error { return w.offline.consume(r, w.offline.isCaughtUp) },
		func() error { return drainQueue(r, "jobs", w.jobsDone, w.handleJob) },
		func() error { return verifyQueue(r, "dead", w.jobs.newChecker(rejectStride, false)) },
		func() error { return verifyQueue(r, "bridged", w.qos2.newChecker(1, true)) },
		func() error { return verifyQueue(r, "left", w.pairs.newChecker(1, false)) },
		func() error { return verifyQueue(r, "right", w.pairs.newChecker(1, false)) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
