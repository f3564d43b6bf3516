package server_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/mqtt"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// inMemoryBroker is a broker whose clients take neither descriptors nor time in the kernel.
type inMemoryBroker struct {
	*transport.Server
	mqtt, amqp transport.Protocol
}

func startInMemory(b *testing.B) inMemoryBroker {
	broker := servertest.Start(b)
	m := inMemoryBroker{
		transport.New(broker.Store.Clock(), zerolog.Nop(), transport.Limits{Descriptors: 1 << 20}),
		broker.MQTT.Protocol(mqtt.ListenerOptions{}), broker.AMQP,
	}
	b.Cleanup(func() { must.Do(m.Shutdown(context.Background())) })
	return m
}

func (m inMemoryBroker) dial(p transport.Protocol) (net.Conn, error) {
	client, server := transporttest.Pipe(transporttest.Loopback)
	return client, m.ServeConn(server, p, transport.Options{})
}

func (m inMemoryBroker) endpoint(url string, p transport.Protocol) endpoint.Endpoint {
	e := must.Get(endpoint.Parse(url, endpoint.ConnectOptions{}))
	e.Dialer = func() (net.Conn, error) { return m.dial(p) }
	return e
}

func readMutexWaitSeconds() float64 {
	sample := []metrics.Sample{{Name: "/sync/mutex/wait/total:seconds"}}
	metrics.Read(sample)
	return sample[0].Value.Float64()
}

// BenchmarkLoops shows what a second core, and so a second event loop, gains. The
// clients share the cores with the broker. Use -benchtime 1x, and -mutexprofile
// to see which locks the waiting is for.
func BenchmarkLoops(b *testing.B) {
	pairs := func(name string, from, to bench.Protocol, qos int, persistent bool) bench.Workload {
		w := must.Get(bench.FindWorkload("pairs"))
		w.Name, w.From, w.To, w.QoS, w.Persistent = name, from, to, qos, persistent
		w.Publishers, w.Subscribers, w.Window = 31, 31, 64
		return w
	}
	workloads := []bench.Workload{
		pairs("pairs-q0", bench.MQTT, bench.MQTT, 0, false),
		pairs("pairs-q1", bench.MQTT, bench.MQTT, 1, false),
		pairs("pairs-session", bench.MQTT, bench.MQTT, 1, true),
		pairs("pairs-bridge", bench.MQTT, bench.AMQP, 1, false),
		pairs("pairs-amqp", bench.AMQP, bench.AMQP, 0, false),
	}
	for _, name := range []string{"new-topics", "fanout-q0", "shared", "retained-q0", "wake", "bridge-q1", "amqp"} {
		workloads = append(workloads, must.Get(bench.FindWorkload(name)))
	}
	for _, w := range workloads {
		for _, loops := range []int{1, 2} {
			b.Run(fmt.Sprintf("%s/loops=%d", w.Name, loops), func(b *testing.B) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(loops))
				m := startInMemory(b)
				broker := bench.Broker{Name: "wrenmq", Endpoints: []endpoint.Endpoint{m.endpoint("mqtt://memory", m.mqtt), m.endpoint("amqp://memory", m.amqp)}}
				w.Duration = time.Second
				waited := readMutexWaitSeconds()
				results := must.Get(bench.Plan{Brokers: []bench.Broker{broker}, Workloads: []bench.Workload{w}, Runs: b.N}.Run(b.Context()))
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(results[0].Summary[bench.Rate].Median, "messages/s")
				b.ReportMetric(100*(readMutexWaitSeconds()-waited)/b.Elapsed().Seconds()/float64(loops), "%-in-locks")
			})
		}
	}
}

// echoProtocol is a minimal protocol, the baseline for memory per connection.
type echoProtocol struct{ *transport.Conn }

func (echoProtocol) Accept(c *transport.Conn, _ clock.Time) transport.Handler { return echoProtocol{c} }
func (echoProtocol) Wake(clock.Time)                                          {}
func (echoProtocol) Timeout(clock.Time)                                       {}
func (e echoProtocol) Shutdown(clock.Time)                                    { e.Close() }
func (echoProtocol) Closed(error, clock.Time)                                 {}

func (e echoProtocol) Receive(in []byte, _ clock.Time) int {
	e.EndWrite(append(e.BeginWrite(), in...))
	return len(in)
}

// clientGroup is clients that all perform the same operation.
type clientGroup []net.Conn

// measurePerClient returns the microseconds that do takes per device.
func (f clientGroup) measurePerClient(do func(i int) error) float64 {
	const workers = 64
	runtime.GC() // so that no stage pays for another's garbage
	var group errgroup.Group
	start := time.Now()
	for first := range workers {
		group.Go(func() (err error) {
			for i := first; i < len(f) && err == nil; i += workers {
				err = do(i)
			}
			return err
		})
	}
	must.Do(group.Wait())
	return time.Since(start).Seconds() * 1e6 / float64(len(f))
}

// exchange sends a device's request, and reads a reply of some size.
func (f clientGroup) exchange(i int, request []byte, size int) error {
	if _, err := f[i].Write(request); err != nil {
		return err
	}
	_, err := io.ReadFull(f[i], make([]byte, size))
	return err
}

func measureLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // sync.Pool is emptied by the second collection
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

// BenchmarkDevices shows that a device costs the same among few and among many.
// The times include the client's and the in-memory driver's. The heap is what MQTT
// adds to a connection that only echoes. Use -benchtime 1x.
func BenchmarkDevices(b *testing.B) {
	for _, n := range []int{2_000, 20_000, 200_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			m, devices := startInMemory(b), make(clientGroup, n)
			connect := func(p transport.Protocol, replySize func(request []byte) int) (micros, bytes float64) {
				before := measureLiveHeap()
				micros = devices.measurePerClient(func(i int) (err error) {
					if devices[i], err = m.dial(p); err != nil {
						return err
					}
					request := (&mqttcodec.Connect{Version: mqttcodec.V311, ClientID: fmt.Appendf(nil, "device-%06d", i), CleanStart: true, KeepAlive: 600}).Append(nil)
					request = (&mqttcodec.Subscribe{PacketID: 1, Subscriptions: []mqttcodec.Subscription{{Filter: formatCommandTopic(i), QoS: 1}}}).Append(request, mqttcodec.V311)
					return devices.exchange(i, request, replySize(request))
				})
				return micros, (measureLiveHeap() - before) / float64(n)
			}
			leave := func() float64 {
				micros := devices.measurePerClient(func(i int) error { return devices[i].Close() })
				clear(devices)
				start := time.Now()
				for m.Connections() > 0 {
					time.Sleep(100 * time.Microsecond)
				}
				return micros + time.Since(start).Seconds()*1e6/float64(n)
			}
			const acks = 4 + 5 // CONNACK and SUBACK
			// The first round grows the tables that the others reuse.
			var bare float64
			for range 2 {
				_, bare = connect(echoProtocol{}, func(request []byte) int { return len(request) })
				leave()
			}
			joining, heap := connect(m.mqtt, func([]byte) int { return acks })
			message := devices.measurePerClient(func(i int) error {
				publish := (&mqttcodec.Publish{Topic: formatCommandTopic(i), Payload: make([]byte, 64), QoS: 1, PacketID: 1}).Append(nil, mqttcodec.V311)
				if err := devices.exchange(i, publish, len(publish)+4); err != nil { // itself, and a PUBACK
					return err
				}
				return devices.exchange(i, (&mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: 1}).Append(nil, mqttcodec.V311), 0)
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(heap-bare, "heap-B/device")
			b.ReportMetric(joining, "µs/connect")
			b.ReportMetric(message, "µs/message")
			b.ReportMetric(leave(), "µs/leave")
		})
	}
}

func formatCommandTopic(device int) []byte {
	return fmt.Appendf(nil, "site/%d/dev/%06d/cmd", device%10, device)
}
