//go:build !race

package mqtt

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"unsafe"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/session"
)

// workload is one publisher's windows of messages to some subscribers.
type workload struct {
	name        string
	qos         byte
	subscribers int
	options     []connectOption
	filter      string
}

var workloads = []workload{
	{"QoS0", 0, 1, nil, "site/+/dev/+/temp"},
	{"QoS0FanOut", 0, 50, nil, "site/+/dev/+/temp"},
	{"QoS1", 1, 1, nil, "site/+/dev/+/temp"},
	{"QoS1Persistent", 1, 1, []connectOption{resume}, "site/+/dev/+/temp"},
	{"QoS1Shared", 1, 1, nil, "$share/g/site/#"},
}

const windowSize = 256

// prepare connects over loopback, and returns what passes one window through.
func (w workload) prepare(t testing.TB) func() {
	b := newFixture(t, Options{})
	t.Cleanup(b.stop)
	address := must.Get(b.Transport.Listen("127.0.0.1:0", b.server.Protocol(ListenerOptions{}), transport.Options{}))
	buf := make([]byte, 64<<10)
	exchange := func(c net.Conn, out []byte, n int) {
		must.Get(c.Write(out))
		must.Get(io.ReadFull(c, buf[:n]))
	}
	dial := func(id string, options ...connectOption) net.Conn {
		c := must.Get(net.Dial("tcp", address.String()))
		t.Cleanup(func() { c.Close() })
		exchange(c, connectPacket(id, append(options, version(mqttcodec.V311))...).Append(nil), 4)
		return c
	}
	var subscribers []net.Conn
	for i := range w.subscribers {
		subscribers = append(subscribers, dial(fmt.Sprint("s", i), w.options...))
		exchange(subscribers[i], newSubscribe(0, filter(w.filter, w.qos)).Append(nil, mqttcodec.V311), 5)
	}
	var window, acks []byte
	const payload = 64
	for i := range uint16(windowSize) {
		window = newPublish(fmt.Sprintf("site/3/dev/%06d/temp", i), strings.Repeat("x", payload), w.qos, i+1).Append(window, mqttcodec.V311)
	}
	publisher, size := dial("p"), len(window)/windowSize
	return func() {
		exchange(publisher, window, 4*windowSize*int(w.qos))
		for _, s := range subscribers {
			must.Get(io.ReadFull(s, buf[:len(window)]))
			acks = acks[:0]
			if w.qos > 0 {
				for end := size - payload; end < len(window); end += size {
					acks = append(acks, 0x40, 2, buf[end-2], buf[end-1])
				}
				must.Get(s.Write(acks))
			}
		}
	}
}

func TestMessagesAllocateNothing(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			// What is left is for a batch, a sync or a chunk of the store's notes.
			if n := testing.AllocsPerRun(50, w.prepare(t)); n > windowSize/16 {
				t.Errorf("%v allocations for %d messages", n, windowSize)
			}
		})
	}
}

func BenchmarkMessages(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			pass := w.prepare(b)
			b.ReportAllocs()
			for b.Loop() {
				pass()
			}
			b.ReportMetric(float64(b.N*windowSize*w.subscribers)/b.Elapsed().Seconds(), "deliveries/s")
		})
	}
}

func TestIdleConnectionMemory(t *testing.T) {
	if size := unsafe.Sizeof(conn{}); size > 96 {
		t.Errorf("a connection takes %d bytes", size)
	}
	if size := unsafe.Sizeof(session.Session{}); size > 128 {
		t.Errorf("a session takes %d bytes", size)
	}
}
