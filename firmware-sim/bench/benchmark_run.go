package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

const (
	samplingPeriod     = 250 * time.Millisecond
	brokerStartTimeout = 10 * time.Minute // A broker may have a large backlog to recover.
)

var engines = map[Engine]func(*benchmarkRun, context.Context) error{
	Hold: (*benchmarkRun).runHold, Flow: (*benchmarkRun).runFlow, Backlog: (*benchmarkRun).runBacklog,
}

// benchmarkRun is one run of one workload against one broker.
type benchmarkRun struct {
	*Workload
	broker       *Broker
	endpoints    map[Protocol]endpoint.Endpoint
	stallTimeout time.Duration
	reportStatus func(status string)
	result       Run

	workDir          string   // temporary directory of a broker that this run starts
	process          *Process // nil unless a broker that this run started is running
	pid              int      // 0 if the broker cannot be measured
	initialPeakBytes int64    // the broker's peak resident memory before this run

	startedCount, completedCount atomic.Int64 // messages or clients in the current phase
	mu                           sync.Mutex   // guards PeakMemory in result.Metrics during a phase
}

func (r *benchmarkRun) execute(ctx context.Context, dataDir string) (err error) {
	r.result.Metrics = map[Metric]float64{}
	if r.broker.Start != nil {
		if r.workDir, err = os.MkdirTemp(dataDir, "firmware-sim-"); err != nil {
			return err
		}
		defer os.RemoveAll(r.workDir)
		defer r.killBroker()
		if err := r.startBroker(ctx); err != nil {
			return err
		}
		return engines[r.Engine](r, ctx)
	}

	r.pid = r.broker.PID
	if r.pid != 0 {
		u, err := readUsage(r.pid)
		if err != nil {
			return err
		}
		r.initialPeakBytes = u.peakResidentBytes
	}
	if r.Engine != Hold { // Sessions left by an earlier Hold run contain no messages.
		if err := r.cleanUp(ctx); err != nil {
			return err
		}
	}
	err = engines[r.Engine](r, ctx)
	cleanupErr := r.cleanUp(context.WithoutCancel(ctx))
	if err == nil {
		err = cleanupErr
	}
	return err
}

// cleanUp deletes the run's queues, persistent sessions and retained messages.
func (r *benchmarkRun) cleanUp(ctx context.Context) (err error) {
	c := r.newClientGroup(ctx)
	defer c.close()
	if r.To == AMQP || r.Persistent {
		err = r.runClientPhase(c, "cleaning up", r.Subscribers, func(i int) error {
			cl, err := c.connect(r.To, formatSubscriberName(i), false)
			if err != nil {
				return err
			}
			return cl.deleteBrokerState()
		})
	}
	if err != nil || !r.Retain && (!r.Reconnect || !r.Persistent) {
		return err
	}
	return r.runClientPhase(c, "cleaning up", r.Publishers, func(i int) error {
		cl, err := c.connectMQTT(formatPublisherName(i), false)
		if err != nil {
			return err
		}
		if r.Retain {
			cl.qos = 0
			for n := range max(r.Topics, 1) {
				cl.out, _ = cl.appendPublish(cl.out, r.formatTopic(i, n), 0, nil)
			}
		}
		return cl.deleteBrokerState()
	})
}

func (r *benchmarkRun) newClientGroup(ctx context.Context) *clientGroup {
	return newClientGroup(ctx, r.Workload, r.endpoints)
}

// startBroker starts the broker, and waits until it serves clients.
func (r *benchmarkRun) startBroker(ctx context.Context) (err error) {
	for _, e := range r.endpoints {
		if conn, err := e.Dial(ctx); err == nil {
			endpoint.Reset(conn)
			return fmt.Errorf("%v is in use before the broker has been started", e)
		}
	}
	r.reportStatus("starting the broker")
	if r.process, err = r.broker.Start(r.workDir); err != nil {
		return err
	}
	r.pid = r.process.PID
	var listeningSince time.Time
	for startTime := time.Now(); ; {
		err := r.probeBroker(ctx)
		// A broker may reject logins briefly after it starts listening. Tolerate that for
		// stallTimeout.
		if isDialError(err) {
			listeningSince = time.Time{}
		} else if listeningSince.IsZero() {
			listeningSince = time.Now()
		}
		if err == nil || time.Since(startTime) > brokerStartTimeout || !listeningSince.IsZero() && time.Since(listeningSince) > r.stallTimeout {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-r.process.Exited:
			return err
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// probeBroker connects and authenticates once with each protocol of the workload.
func (r *benchmarkRun) probeBroker(ctx context.Context) error {
	c := r.newClientGroup(ctx)
	defer c.close()
	for p := range r.endpoints {
		if _, err := c.connect(p, "bench-probe", false); err != nil {
			return err
		}
	}
	return nil
}

func (r *benchmarkRun) killBroker() {
	if r.process != nil {
		r.process.Kill()
		r.process = nil
	}
}

// runClientPhase runs a phase that calls task for each of clientCount clients.
func (r *benchmarkRun) runClientPhase(c *clientGroup, name string, clientCount int, task func(i int) error) error {
	return r.runPhase(c, name, int64(clientCount), func() error {
		return c.runConcurrently(clientCount, func(i int) error {
			defer r.completedCount.Add(1)
			return task(i)
		})
	})
}

// runPhase runs job, which must return once c is cancelled. Meanwhile it reports progress and
// samples the broker's memory. It cancels c if completedCount stays below startedCount without
// changing for stallTimeout. startedCount is initialized to total, and job may increase it.
func (r *benchmarkRun) runPhase(c *clientGroup, name string, total int64, job func() error) error {
	r.startedCount.Store(total)
	r.completedCount.Store(0)
	jobResult := make(chan error, 1)
	go func() { jobResult <- job() }()
	ticker := time.NewTicker(samplingPeriod)
	defer ticker.Stop()
	for lastCompleted, lastProgressTime := int64(0), time.Now(); ; {
		select {
		case err := <-jobResult:
			if cause := context.Cause(c.ctx); cause != nil {
				err = cause
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		case <-ticker.C:
		}
		completed, started := r.completedCount.Load(), r.startedCount.Load()
		if completed != lastCompleted || completed >= started {
			lastProgressTime = time.Now()
		} else if time.Since(lastProgressTime) > r.stallTimeout {
			c.cancel(fmt.Errorf("lost or stalled: %d of %d completed, and no progress for %v", completed, started, r.stallTimeout))
		}
		if _, err := r.takeSample(); err != nil {
			c.cancel(err)
		}
		if started == 0 {
			r.reportStatus(name)
		} else {
			r.reportStatus(fmt.Sprintf("%s, %d done, %s/s", name, completed, formatNumber(float64(completed-lastCompleted)/samplingPeriod.Seconds())))
		}
		lastCompleted = completed
	}
}

// runIdlePhase runs a phase that only waits for d.
func (r *benchmarkRun) runIdlePhase(c *clientGroup, name string, d time.Duration) error {
	return r.runPhase(c, name, 0, func() error {
		receiveOrCancel(c.ctx, time.After(d))
		return nil
	})
}
