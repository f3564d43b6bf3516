//go:build interop

package uplinks

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/uplinktest"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// readProcessUsage returns the CPU seconds and the resident megabytes of a process.
func readProcessUsage(b *testing.B, pid int) (cpu, resident float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must.NoError(b, err)
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	field := func(number int) float64 { // as proc(5) counts them
		n, err := strconv.ParseFloat(fields[number-3], 64)
		must.NoError(b, err)
		return n
	}
	return (field(14) + field(15)) / 100, field(24) * float64(os.Getpagesize()) / 1e6
}

// BenchmarkDrain fills a backlog while the link is cut, and times its way into a
// quorum queue. Run it with -benchtime 1x.
func BenchmarkDrain(b *testing.B) {
	for _, c := range []struct {
		upstream, scheme string
		roundTrip        time.Duration
		messages         int
	}{
		{"rabbitmq", "amqp", 0, 1_000_000},
		{"wrenmq", "amqp", 0, 1_000_000},
		{"wrenmq", "mqtt", 0, 1_000_000},
		{"wrenmq", "amqp", 200 * time.Millisecond, 200_000},
		{"wrenmq", "mqtt", 200 * time.Millisecond, 200_000},
	} {
		b.Run(fmt.Sprint(c.upstream, "-", c.scheme, "-", c.roundTrip), func(b *testing.B) {
			var broker *harness.Broker
			var upstream *harness.Process
			if c.upstream == "rabbitmq" {
				r := harness.StartRabbitMQ(b)
				broker, upstream = &r.Broker, r.Process
			} else {
				w := harness.StartWrenMQ(b)
				broker, upstream = &w.Broker, w.Process
			}
			declareQuorumQueue(b, dialAMQP(b, broker), "q", "#")
			g := startGateway(b, c.scheme, c.roundTrip, "up = ['#']\n", map[string]harness.Address{"amqp": broker.AMQP, "mqtt": broker.MQTT}[c.scheme])
			_, idle := readProcessUsage(b, g.PID())
			g.forEachProxy((*uplinktest.Proxy).Cut)
			dialMQTT(b, g.MQTT, "d").publishSequence("site/3/dev/000123/temp", 0, c.messages)
			g.forEachProxy((*uplinktest.Proxy).Restore)
			g.waitForStatus(func(s uplink.Status) bool { return s.Sent > 0 })

			startedAt := time.Now()
			gatewayCPUBefore, filled := readProcessUsage(b, g.PID())
			upstreamCPUBefore, _ := readProcessUsage(b, upstream.PID())
			var peak float64
			for s := g.getStatus(); !isDrained(s); s = g.getStatus() {
				if time.Since(startedAt) > 10*time.Minute {
					b.Fatalf("timeout waiting for the backlog to drain: %+v", s)
				}
				_, resident := readProcessUsage(b, g.PID())
				peak = max(peak, resident)
				time.Sleep(100 * time.Millisecond)
			}
			gatewayCPUAfter, _ := readProcessUsage(b, g.PID())
			upstreamCPUAfter, _ := readProcessUsage(b, upstream.PID())
			b.ReportMetric(float64(c.messages)/time.Since(startedAt).Seconds(), "msg/s")
			b.ReportMetric(gatewayCPUAfter-gatewayCPUBefore, "cpu-s")
			b.ReportMetric(upstreamCPUAfter-upstreamCPUBefore, "upstream-cpu-s")
			b.ReportMetric(idle, "idle-MB")
			b.ReportMetric(filled, "filled-MB")
			b.ReportMetric(peak, "peak-MB")
		})
	}
}
