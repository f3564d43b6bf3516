package durability

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

// The benchmarks here run the real program once, with -benchtime 1x, verify what
// it delivers, and report its memory or the bytes that it wrote.

const megabyte = 1e6

// readProcValue returns a number from one of the process's files in /proc.
func (p *process) readProcValue(b testing.TB, file, name string) (n float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	must.NoError(b, err)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	_, err = fmt.Sscan(rest, &n)
	must.NoError(b, err)
	return n
}

func (p *process) readMegabytes(b testing.TB, name string) float64 {
	return p.readProcValue(b, "status", name) * 1024 / megabyte
}

func measureDiskUsage(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err == nil {
			if info, err := e.Info(); err == nil {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil // files may be deleted during the walk
	})
	return bytes
}

func makePayload(n, size int) []byte {
	payload := make([]byte, size)
	binary.BigEndian.PutUint64(payload, uint64(n))
	return payload
}

// runConcurrently calls do for each number below n, on concurrency goroutines.
func runConcurrently(b testing.TB, n, concurrency int, do func(int) error) {
	g, failed := errgroup.WithContext(b.Context())
	g.SetLimit(concurrency)
	for i := 0; i < n && failed.Err() == nil; i++ {
		g.Go(func() error { return do(i) })
	}
	must.NoError(b, g.Wait())
}

func offlineConnect(i int) *mqttcodec.Connect { return persistentConnect(fmt.Sprint("offline-", i)) }

// createOfflineSessions creates n offline sessions, each with one subscription.
func (p *process) createOfflineSessions(b testing.TB, n int, filter func(int) string) {
	runConcurrently(b, n, 32, func(i int) error {
		c, err := connect(p.ctx, p.mqtt, offlineConnect(i))
		if err != nil {
			return err
		}
		return errors.Join(c.subscribe(filter(i), 1), c.disconnect())
	})
}

// drainOfflineSessions drains the first n sessions, whose messages must be numbered
// from zero. They connect one at a time if a message has a megabyte.
func (p *process) drainOfflineSessions(b testing.TB, n, messages, size int) {
	runConcurrently(b, n, min(megabyte/size, 32), func(i int) error {
		c, err := connect(p.ctx, p.mqtt, offlineConnect(i))
		if err != nil {
			return err
		}
		expected := makePayload(0, size)
		for number := range messages {
			m, err := c.receive()
			binary.BigEndian.PutUint64(expected, uint64(number))
			if err != nil || !bytes.Equal(m.Payload, expected) {
				return newViolation("message %d of session %d is wrong: %v", number, i, err)
			}
		}
		return c.disconnect()
	})
}

// benchmarkOutage fills a broker that has little memory, kills it, and drains it after a restart.
func benchmarkOutage(b *testing.B, fill, drain func(*process)) {
	dir, start := b.TempDir(), newMemoryLimitedStarter(b)
	runPhase := func(name string, p *process, work func(*process)) {
		startTime := time.Now()
		work(p)
		b.ReportMetric(time.Since(startTime).Seconds(), "s-"+name)
		b.ReportMetric(p.readMegabytes(b, "VmHWM"), "MB-"+name)
		p.kill()
		b.ReportMetric(float64(strings.Count(p.log.String(), memoryAlarmText)), "alarms-"+name)
	}
	runPhase("fill", start(dir), fill)
	b.ReportMetric(float64(measureDiskUsage(filepath.Join(dir, "journal")))/megabyte, "MB-journal")
	b.ReportMetric(float64(measureDiskUsage(filepath.Join(dir, "state")))/megabyte, "MB-state")
	p := start(dir)
	b.ReportMetric(p.startupTime.Seconds(), "s-restart")
	time.Sleep(10 * time.Second)
	b.ReportMetric(p.readMegabytes(b, "VmRSS"), "MB-rest")
	runPhase("drain", p, drain)
}

func BenchmarkOutage(b *testing.B) {
	one := func(int) string { return "data" }
	for _, c := range []struct {
		name                     string
		sessions, messages, size int
	}{
		{"million", 1, 1_000_000, 256}, {"ten-million", 1, 10_000_000, 256},
		{"gigabyte-session", 1, 40_000, 25_000}, {"fan-out", 10_000, 1, 1_000_000},
	} {
		b.Run(c.name, func(b *testing.B) {
			benchmarkOutage(b, func(p *process) {
				p.createOfflineSessions(b, c.sessions, one)
				must.NoError(b, publishWindowed(p.connectClient(b, transientConnect("source")), c.messages, 1000, func(n int) mqttcodec.Publish {
					return mqttcodec.Publish{Topic: []byte("data"), Payload: makePayload(n, c.size)}
				}))
			}, func(p *process) {
				p.drainOfflineSessions(b, c.sessions, c.messages, c.size)
			})
		})
	}
	b.Run("gigabyte-queue", benchmarkQueue)
	b.Run("sleepers", benchmarkOfflineSessions)
	b.Run("retained", benchmarkRetained)
}

func benchmarkQueue(b *testing.B) {
	const messages, size = 40_000, 25_000
	benchmarkOutage(b, func(p *process) {
		ch, err := openChannel(p.ctx, p.amqp)
		must.NoError(b, err)
		_, err = ch.QueueDeclare("data", true, false, false, false, nil)
		must.NoError(b, err)
		must.NoError(b, ch.Confirm(false))
		var last *amqp.DeferredConfirmation
		for n := range messages {
			last, err = ch.PublishWithDeferredConfirm("", "data", false, false, newPersistentMessage(string(makePayload(n, size))))
			must.NoError(b, err)
		}
		if !last.Wait() {
			b.Fatal("the last message is not confirmed")
		}
	}, func(p *process) {
		n := 0
		must.NoError(b, consumeQueue(&p.brokerRun, "data", func() bool { return n == messages }, func(d amqp.Delivery) error {
			n++
			if !bytes.Equal(d.Body, makePayload(n-1, size)) {
				return newViolation("message %d is wrong", n)
			}
			return d.Ack(false)
		}))
	})
}

func benchmarkOfflineSessions(b *testing.B) {
	const messagesPerSession, size = 10, 256
	sessions := *offlineSessionCount
	topic := func(i int) string { return fmt.Sprint("device/", i%sessions) }
	benchmarkOutage(b, func(p *process) {
		p.createOfflineSessions(b, sessions, topic)
		must.NoError(b, publishWindowed(p.connectClient(b, transientConnect("source")), sessions*messagesPerSession, 1000, func(n int) mqttcodec.Publish {
			return mqttcodec.Publish{Topic: []byte(topic(n)), Payload: makePayload(n/sessions, size)}
		}))
	}, func(p *process) {
		p.drainOfflineSessions(b, sessions, messagesPerSession, size)
	})
}

func benchmarkRetained(b *testing.B) {
	const topics = 1_000_000
	topic := func(n int) []byte { return fmt.Appendf(nil, "site/%d/device/%d/state", n/1000, n%1000) }
	benchmarkOutage(b, func(p *process) {
		must.NoError(b, publishWindowed(p.connectClient(b, transientConnect("source")), topics, 1000, func(n int) mqttcodec.Publish {
			return mqttcodec.Publish{Topic: topic(n), Payload: makePayload(n, 256), Retain: true}
		}))
	}, func(p *process) {
		c, seen := p.connectClient(b, transientConnect("reader")), make([]bool, topics)
		must.NoError(b, c.subscribe("site/#", 1))
		for range topics {
			m, err := c.receive()
			must.NoError(b, err)
			n := int(binary.BigEndian.Uint64(m.Payload))
			if seen[n] || !bytes.Equal(m.Topic, topic(n)) {
				b.Fatalf("topic %s has the wrong payload or arrived twice", m.Topic)
			}
			seen[n] = true
		}
	})
}

// BenchmarkSpace passes ten times the quota through a live consumer, while one
// message for each megabyte stays queued for an offline session.
func BenchmarkSpace(b *testing.B) {
	const quota, size, perRound = 128 << 20, 16 << 10, 64
	dir := b.TempDir()
	p := startProcess(b, buildProgram(b, runtime.GOARCH), dir, fmt.Sprintf("[storage]\nquota = %d\n", quota))
	p.createOfflineSessions(b, 1, func(int) string { return "old" })
	source, sink := p.connectClient(b, transientConnect("source")), p.connectClient(b, persistentConnect("sink"))
	must.NoError(b, sink.subscribe("flow", 1))
	rounds, peak := 10*quota/(size*perRound), int64(0)
	for round := range rounds {
		must.NoError(b, publishWindowed(source, perRound+1, perRound+1, func(n int) mqttcodec.Publish {
			return mqttcodec.Publish{Topic: []byte([]string{"old", "flow"}[min(n, 1)]), Payload: makePayload(round, size)}
		}))
		for range perRound {
			_, err := sink.receive()
			must.NoError(b, err)
		}
		must.NoError(b, sink.flush())
		peak = max(peak, measureDiskUsage(dir))
	}
	time.Sleep(10 * time.Second)
	b.ReportMetric(float64(rounds*size)/megabyte, "MB-live")
	b.ReportMetric(float64(peak)/megabyte, "MB-directory-peak")
	b.ReportMetric(float64(measureDiskUsage(filepath.Join(dir, "journal")))/megabyte, "MB-journal-end")
	p.drainOfflineSessions(b, 1, rounds, size)
}

// BenchmarkWear sends ten retained messages a second, for long enough to see
// checkpoints, to a store that is not small. TMPDIR must be on a disk. If it has
// a device to itself, name that device's file of statistics in WRENMQ_TEST_STAT.
func BenchmarkWear(b *testing.B) {
	const messages = 6000
	p := startProcess(b, buildProgram(b, runtime.GOARCH), b.TempDir(), "")
	p.createOfflineSessions(b, 10_000, func(i int) string { return fmt.Sprint("device/", i) })
	source, sink := p.connectClient(b, transientConnect("source")), p.connectClient(b, persistentConnect("sink"))
	must.NoError(b, sink.subscribe("flow/+", 1))
	readWrittenBytes := func() float64 {
		path := os.Getenv("WRENMQ_TEST_STAT")
		if path == "" {
			return p.readProcValue(b, "io", "write_bytes")
		}
		var sectors float64
		text, err := os.ReadFile(path)
		must.NoError(b, err)
		_, err = fmt.Sscan(strings.Fields(string(text))[6], &sectors)
		must.NoError(b, err)
		return 512 * sectors
	}
	measureWhenIdle := func() float64 {
		time.Sleep(10 * time.Second)
		syscall.Sync()
		return readWrittenBytes()
	}
	start, tick := measureWhenIdle(), time.Tick(100*time.Millisecond)
	for n := range messages {
		<-tick
		must.NoError(b, source.publishRetained(fmt.Sprint("flow/", n%100), string(makePayload(n, 256))))
		_, err := sink.receive()
		must.NoError(b, errors.Join(err, sink.flush()))
	}
	end := measureWhenIdle()
	b.ReportMetric((end-start)/messages, "B/message")
	time.Sleep(50 * time.Second)
	b.ReportMetric(measureWhenIdle()-end, "B/idle-minute")
}
