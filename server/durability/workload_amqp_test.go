package durability

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// openChannel opens a connection that ends with ctx, and a channel on it.
func openChannel(ctx context.Context, address string) (*amqp.Channel, error) {
	conn, err := amqp.DialConfig("amqp://guest:guest@"+address, amqp.Config{
		Dial: func(_, address string) (net.Conn, error) { return dial(ctx, address) },
	})
	if err != nil {
		return nil, err
	}
	return conn.Channel()
}

func newPersistentMessage(payload string) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(payload)}
}

// rejectStride is the difference between the numbers of the jobs that their consumer dead-letters.
const rejectStride = 3

func declareQueues(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare("jobs", true, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	for _, name := range []string{"dead", "bridged", "left", "right"} {
		if err == nil {
			_, err = ch.QueueDeclare(name, true, false, false, false, nil)
		}
	}
	return errors.Join(err, ch.QueueBind("bridged", "qos2.*", "amq.topic", false, nil))
}

// publishJobs publishes with confirms, a few at a time.
func (w *workload) publishJobs(r *brokerRun, random *rand.Rand, count int64) error {
	ch, err := openChannel(r.ctx, r.amqp)
	if err != nil {
		return err
	}
	if err := ch.Confirm(false); err != nil {
		return err
	}
	jobs := &w.jobs
	for last := jobs.sent.Load() + count; jobs.acknowledged < last; {
		var confirms []*amqp.DeferredConfirmation
		for i := range min(1+random.Int64N(8), last-jobs.acknowledged) {
			confirm, err := ch.PublishWithDeferredConfirm("", "jobs", false, false, newPersistentMessage(jobs.recordSend(jobs.acknowledged+1+i, r.boot)))
			if err != nil {
				return err
			}
			confirms = append(confirms, confirm)
		}
		for _, confirm := range confirms {
			if ok, _ := confirm.WaitContext(r.ctx); !ok {
				return amqp.ErrClosed
			}
			jobs.acknowledged++
		}
	}
	return nil
}

// consumeQueue handles deliveries until done returns true.
func consumeQueue(r *brokerRun, queue string, done func() bool, handle func(amqp.Delivery) error) error {
	ch, err := openChannel(r.ctx, r.amqp)
	if err != nil {
		return err
	}
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	for timer := time.NewTimer(receiveTimeout); err == nil && !done(); timer.Reset(receiveTimeout) {
		select {
		case d, open := <-deliveries:
			if !open {
				return amqp.ErrClosed
			}
			err = handle(d)
		case <-timer.C:
			return newViolation("queue %s delivered nothing within %v", queue, receiveTimeout)
		}
	}
	return errors.Join(err, ch.Close())
}

func (w *workload) handleJob(d amqp.Delivery) error {
	n, err := w.jobsDone.checkPayload(d.Body)
	if n%rejectStride == 0 {
		return errors.Join(err, d.Reject(false))
	}
	return errors.Join(err, d.Ack(false))
}

// publishTransactions publishes each message to two queues in one transaction.
func (w *workload) publishTransactions(r *brokerRun, _ *rand.Rand, count int64) error {
	ch, err := openChannel(r.ctx, r.amqp)
	if err != nil {
		return err
	}
	pairs := &w.pairs
	err = ch.Tx()
	for ; err == nil && count > 0; count-- {
		m := newPersistentMessage(pairs.recordSend(pairs.acknowledged+1, r.boot))
		if err = errors.Join(ch.Publish("", "left", false, false, m), ch.Publish("", "right", false, false, m), ch.TxCommit()); err == nil {
			pairs.acknowledged++
		}
	}
	return err
}

// getQueueLength returns the number of ready messages in a queue.
func getQueueLength(r *brokerRun, queue string) (int, error) {
	ch, err := openChannel(r.ctx, r.amqp)
	if err != nil {
		return 0, err
	}
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	return q.Messages, err
}

// drainQueue handles every message in queue, and continues until checker has
// seen every acknowledged one, since dead letters arrive asynchronously.
func drainQueue(r *brokerRun, queue string, checker *sequenceChecker, handle func(amqp.Delivery) error) error {
	left, err := getQueueLength(r, queue)
	if err == nil {
		err = consumeQueue(r, queue, func() bool { return left <= 0 && checker.isCaughtUp() }, func(d amqp.Delivery) error {
			left--
			return handle(d)
		})
	}
	if err != nil {
		return fmt.Errorf("%s, at %d of %d: %w", queue, checker.highest, checker.acknowledged, err)
	}
	return nil
}

// verifyQueue drains a queue that has had no consumer, and so must have no duplicate.
func verifyQueue(r *brokerRun, queue string, checker *sequenceChecker) error {
	seen := map[string]bool{}
	return drainQueue(r, queue, checker, func(d amqp.Delivery) error {
		if seen[string(d.Body)] {
			return newViolation("%q arrived twice", d.Body)
		}
		seen[string(d.Body)] = true
		_, err := checker.checkPayload(d.Body)
		return errors.Join(err, d.Ack(false))
	})
}

func (w *workload) verifyTransactions(r *brokerRun) error {
	left, leftErr := getQueueLength(r, "left")
	right, rightErr := getQueueLength(r, "right")
	if err := errors.Join(leftErr, rightErr); err != nil || left == right && int64(left) >= w.pairs.acknowledged {
		return err
	}
	return newViolation("%d commits left %d and %d messages", w.pairs.acknowledged, left, right)
}
