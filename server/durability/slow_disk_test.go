package durability

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/store/powercut"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

// startServer runs a broker in this process until the test ends.
func startServer(t testing.TB, settings *config.Config, o store.Options) (*server.Server, *brokerRun) {
	s, err := server.Start(settings, server.Options{Store: o})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, s.Close()) })
	return s, newBrokerRun(t.Context(), s)
}

func (r *brokerRun) connectClient(t testing.TB, request *mqttcodec.Connect) *client {
	t.Helper()
	c, err := connect(r.ctx, r.mqtt, request)
	must.NoError(t, err)
	return c
}

// slowFS calls delay in each fsync.
type slowFS struct {
	store.FS
	delay func()
}

type slowFile struct {
	store.File
	delay func()
}

func (d slowFS) Open(name string, flag int) (store.File, error) {
	f, err := d.FS.Open(name, flag)
	return slowFile{f, d.delay}, err
}

func (d slowFS) Sync() error {
	d.delay()
	return d.FS.Sync()
}

func (f slowFile) Sync() error {
	f.delay()
	return f.File.Sync()
}

// startWithSlowDisk returns a publisher with an offline subscriber to "durable",
// and a connected subscriber to "prompt".
func startWithSlowDisk(t testing.TB, delay func()) (r *brokerRun, source, sink *client) {
	dir := t.TempDir()
	o, err := powercut.New(dir, 0).Boot(store.Options{SegmentSize: 1 << 20})
	must.NoError(t, err)
	o.Journal = slowFS{o.Journal, delay}
	_, r = startServer(t, newLoopbackConfig(dir), o)
	offline := r.connectClient(t, persistentConnect("offline"))
	must.NoError(t, offline.subscribe("durable", 1))
	must.NoError(t, offline.disconnect())
	sink = r.connectClient(t, transientConnect("sink"))
	must.NoError(t, sink.subscribe("prompt", 0))
	return r, r.connectClient(t, transientConnect("source")), sink
}

func TestBlockedFsyncDelaysOnlyItsAcknowledgements(t *testing.T) {
	var isBlocked atomic.Bool
	entered, release := make(chan struct{}), make(chan struct{})
	_, source, sink := startWithSlowDisk(t, func() {
		if isBlocked.CompareAndSwap(true, false) {
			close(entered)
			<-release
		}
	})
	isBlocked.Store(true)
	source.send(newPublish("durable", "waits", 1))
	must.NoError(t, source.flush())
	must.Receive(t, entered)
	func() {
		defer close(release)
		source.send(newPublish("prompt", "passes", 0))
		must.NoError(t, source.ping()) // a PUBACK before it would fail this
		_, err := sink.receive()
		must.NoError(t, err)
	}()
	_, err := source.expect(mqttcodec.PUBACK)
	must.NoError(t, err)
}

// BenchmarkSlowStorage reports the highest latencies with fsyncs of 200 ms, while
// another publisher sends at full speed.
func BenchmarkSlowStorage(b *testing.B) {
	r, source, sink := startWithSlowDisk(b, func() { time.Sleep(200 * time.Millisecond) })
	busy := r.connectClient(b, transientConnect("busy"))
	go func() { // it ends with its connection
		_ = publishWindowed(busy, 1<<30, 1000, func(int) mqttcodec.Publish { return *newPublish("durable", string(make([]byte, 256)), 1) })
	}()
	maxLatencies := map[string]time.Duration{}
	measure := func(metric string, do func() error) {
		start := time.Now()
		must.NoError(b, do())
		maxLatencies[metric] = max(maxLatencies[metric], time.Since(start))
	}
	for range 50 {
		measure("ms-puback", func() error {
			source.send(newPublish("durable", "reading", 1))
			measure("ms-ping", source.ping)
			measure("ms-qos0", func() error {
				source.send(newPublish("prompt", "reading", 0))
				must.NoError(b, source.flush())
				_, err := sink.receive()
				return err
			})
			_, err := source.expect(mqttcodec.PUBACK)
			return err
		})
	}
	for metric, latency := range maxLatencies {
		b.ReportMetric(latency.Seconds()*1000, metric)
	}
}
