package amqp

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// slowDisk is a journal file system with a configurable fsync duration.
type slowDisk struct {
	syncCount atomic.Int64
	dir       string
	syncTime  atomic.Int64
}

type slowFile struct {
	*os.File
	disk *slowDisk
}

func (f slowFile) Sync() error {
	f.disk.syncCount.Add(1)
	time.Sleep(time.Duration(f.disk.syncTime.Load()))
	return nil
}

func (d *slowDisk) Open(name string, flag int) (store.File, error) {
	f, err := os.OpenFile(filepath.Join(d.dir, name), flag, 0o600)
	return slowFile{f, d}, err
}

func (d *slowDisk) List() (map[string]int64, error) { return map[string]int64{}, nil }
func (d *slowDisk) Remove(name string) error        { return os.Remove(filepath.Join(d.dir, name)) }
func (d *slowDisk) Sync() error                     { return nil }

func (d *slowDisk) Rename(from, to string) error {
	return os.Rename(filepath.Join(d.dir, from), filepath.Join(d.dir, to))
}

const syncTime = 200 * time.Millisecond

func runWithSlowDisk(t *testing.T, test func(t *testing.T, b *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		disk := &slowDisk{dir: t.TempDir()}
		b := (&fixture{t: t, inMemory: true, journal: disk}).startWithCleanup()
		advanceTime(2 * time.Second)
		disk.syncTime.Store(int64(syncTime))
		test(t, b)
		disk.syncTime.Store(0)
		advanceTime(syncTime)
	})
}

func TestOnlyDurableRepliesWaitForFsync(t *testing.T) {
	runWithSlowDisk(t, func(t *testing.T, b *fixture) {
		c := b.newClient()
		tx := c.openChannel()
		must.Do(tx.Tx())
		for _, step := range []struct {
			name  string
			waits bool
			act   func()
		}{
			{"durable queue", true, func() { c.declareQueue("q", nil) }},
			{"the same again", false, func() { c.declareQueue("q", nil) }},
			{"transient queue", false, func() { must.Get(c.QueueDeclare("t", false, false, false, false, nil)) }},
			{"durable exchange", true, func() { c.declareExchange("x", "fanout", nil) }},
			{"durable binding", true, func() { must.Do(c.QueueBind("q", "", "x", false, nil)) }},
			{"transient binding", false, func() { must.Do(c.QueueBind("t", "", "x", false, nil)) }},
			{"persistent message", true, func() { c.publishWithConfirm("x", "", newPersistentMessage("m")) }},
			{"transient message", false, func() { c.publishWithConfirm("x", "", publishing{}) }},
			{"message for a transient queue", false, func() { c.publishWithConfirm("", "t", newPersistentMessage("m")) }},
			{"committed publish", true, func() { tx.publishToQueue("q", "m"); must.Do(tx.TxCommit()) }},
			{"committed ack", true, func() { must.Do(tx.getMessage("q").Ack(false)); must.Do(tx.TxCommit()) }},
			{"purge", true, func() { must.Get(c.QueuePurge("q", false)) }},
			{"unbind", true, func() { must.Do(c.QueueUnbind("q", "", "x", nil)) }},
			{"delete", true, func() { must.Get(c.QueueDelete("q", false, false, false)) }},
			{"another's unsynced queue", true, func() {
				must.Get(tx.QueueDeclare("new", true, false, false, true, nil))
				c.declareQueue("new", nil)
			}},
		} {
			start := time.Now()
			step.act()
			if waited := time.Since(start); waited >= syncTime != step.waits {
				t.Errorf("%s took %v", step.name, waited)
			}
		}
	})
}

func TestChannelsShareOneFsync(t *testing.T) {
	runWithSlowDisk(t, func(t *testing.T, b *fixture) {
		r, start := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{}), time.Now()
		r.writeBytes(encodeMethods(1, &amqpcodec.QueueDeclare{Queue: "a", Durable: true}),
			encodeMethods(2, &amqpcodec.ChannelOpen{}, &amqpcodec.QueueDeclare{Queue: "b", Durable: true}))
		r.expectMethods(&amqpcodec.ChannelOpenOk{})
		must.Equal(t, time.Since(start), 0)
		r.expectMethods(&amqpcodec.QueueDeclareOk{Queue: "a"}, &amqpcodec.QueueDeclareOk{Queue: "b"})
		must.Equal(t, time.Since(start), syncTime)
	})
}

func TestTransientBackpressurePausesPublisher(t *testing.T) {
	runWithSlowDisk(t, func(t *testing.T, b *fixture) {
		const messages = 100
		b.newClient().declareQueue("q", nil)
		r := b.openRawClient(nil, amqpcodec.ConnectionTuneOk{})
		r.writeBytes(encodeMethods(1, &amqpcodec.ConfirmSelect{NoWait: true}), encodePublish(1, "q", durableProperties, "starts a sync", maxFrameMax))
		advanceTime(0)
		publishes := bytes.Repeat(encodePublish(1, "q", durableProperties, strings.Repeat("x", 60_000), maxFrameMax), messages)
		must.Do(r.conn.SetWriteDeadline(time.Now().Add(syncTime / 2)))
		n, err := r.conn.Write(publishes)
		must.Equal(t, errors.Is(err, os.ErrDeadlineExceeded), true)
		must.Equal(t, r.conn.(*transporttest.Conn).Buffered(), 0)

		must.Do(r.conn.SetWriteDeadline(time.Time{}))
		r.writeBytes(publishes[n:])
		for tag := uint64(0); tag <= messages; {
			tag = readUntil[*amqpcodec.BasicAck](r).DeliveryTag
		}
	})
}

// An offset that is delivered before its fsync could be given to another message after
// a crash, which a consumer that resumes behind it would never see.
func TestStreamDeliversOnlySyncedOffsets(t *testing.T) {
	runWithSlowDisk(t, func(t *testing.T, b *fixture) {
		c := b.newClient()
		c.declareQueue("stream", table{"x-queue-type": "stream"})
		must.NoError(t, c.Qos(10, 0, false))
		deliveries := c.startConsumer("stream", "", table{"x-stream-offset": "first"})
		for offset, body := range []string{"first", "second"} {
			start := time.Now()
			c.publishMessage("", "stream", publishing{Body: []byte(body)})
			must.Equal(t, deliveries.expectBodies(body).Headers["x-stream-offset"], any(int64(offset)))
			must.Equal(t, time.Since(start) >= syncTime, true)
		}
	})
}

func TestQueueDeletionIsOneJournalRecord(t *testing.T) {
	for _, queueType := range []string{"classic", "quorum", "stream"} {
		runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
			c := b.newClient()
			c.declareQueue("q", table{"x-queue-type": queueType})
			must.Equal(t, c.publishWithConfirm("", "q", newPersistentMessage("message")), true)

			// Without the commit, the deletion must have left nothing in the journal.
			before := b.Store.LastDurablePosition()
			var tx store.Tx
			must.Equal(t, must.Get(b.vhost().Queue("q").Delete(&tx, false, false)), 1)
			must.Equal(t, b.Store.LastDurablePosition(), before)
			b.crashAndRestart()
			must.Equal(t, b.newClient().countMessages("q"), 1)
		})
	}
}

func TestStreamConsumerCausesNoFsyncForEachMessage(t *testing.T) {
	runWithSlowDisk(t, func(t *testing.T, b *fixture) {
		const messageCount = 200
		disk := b.journal.(*slowDisk)
		disk.syncTime.Store(0)
		c := b.newClient()
		c.declareQueue("stream", table{"x-queue-type": "stream"})
		must.NoError(t, c.Qos(messageCount, 0, false))
		deliveries := must.Get(c.Consume("stream", "", false, false, false, false, nil))
		syncsBefore := disk.syncCount.Load()
		for range messageCount {
			must.NoError(t, c.Publish("", "stream", false, false, publishing{}))
			time.Sleep(time.Millisecond)
		}
		for range messageCount {
			must.Receive(t, deliveries)
		}
		must.Equal(t, disk.syncCount.Load()-syncsBefore < messageCount/5, true)
	})
}
