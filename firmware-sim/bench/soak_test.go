//go:build soak && linux

package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

var soakDuration = flag.Duration("soak", 20*time.Minute, "how long the churn lasts")

// settleTime is long enough for the state of short-lived clients to expire, a checkpoint to run,
// and free memory to be returned to the operating system.
const settleTime = 40 * time.Second

// gauge is one of the broker's Prometheus metrics, with the growth that the test tolerates.
type gauge struct {
	label, metric string
	unit          float64
	tolerance     float64 // in multiples of unit
}

var gauges = []gauge{
	{"resident, MB", "process_resident_memory_bytes", megabyte, 8},
	{"heap, MB", "go_memstats_heap_alloc_bytes", megabyte, 3},
	{"goroutines", "go_goroutines", 1, 4},
	{"descriptors", "process_open_fds", 1, 8},
	{"disk, MB", "wrenmq_disk_used_bytes", megabyte, 20}, // one or two journal segments
	{"sessions", "wrenmq_sessions", 1, 0},
	{"subscriptions", "wrenmq_subscriptions", 1, 0},
	{"retained", "wrenmq_retained_messages", 1, 0},
	{"queues", "wrenmq_queues", 1, 0},
}

// resourceGaugeCount is the number of leading gauges that measure resources. The others count
// objects, and are compared only while the broker is idle.
const resourceGaugeCount = 5

// gaugeValues has a value for each gauge.
type gaugeValues []float64

// soakFixture runs the built wrenmq in a separate process.
type soakFixture struct {
	*testing.T
	broker         Broker
	metricsAddress string
}

func startSoak(t *testing.T) *soakFixture {
	dir := t.TempDir()
	program := filepath.Join(dir, "wrenmq")
	if out, err := exec.Command("go", "build", "-o", program, "github.com/wrenmq/wrenmq/cmd/wrenmq").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s, spec := &soakFixture{T: t, metricsAddress: transporttest.FreeAddress(t)}, "wrenmq"
	pair, _ := transporttest.NewAuthority(t).Issue("localhost", nil)
	command := []string{program, "serve", "--data-dir", "{dir}", "--http", "off", "--metrics", s.metricsAddress, "--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile}
	for _, scheme := range []string{"mqtt", "mqtts", "ws", "wss", "amqp", "amqps"} {
		address := transporttest.FreeAddress(t)
		spec += "," + scheme + "://" + address
		command = append(command, "--"+scheme, address)
	}
	s.broker = must.Get(ParseBroker(spec, endpoint.ConnectOptions{Insecure: true}))
	process := must.Get(startCommand(command, dir))
	t.Cleanup(process.Kill)
	s.broker.PID = process.PID
	must.WaitUntil(t, "the broker serves /readyz", func() bool {
		select {
		case err := <-process.Exited:
			t.Fatal(err)
		default:
		}
		response, err := http.Get("http://" + s.metricsAddress + "/readyz")
		if err == nil {
			response.Body.Close()
		}
		return err == nil
	})
	return s
}

func (s *soakFixture) scrapeGauges() gaugeValues {
	response := must.Get(http.Get("http://" + s.metricsAddress + "/metrics"))
	defer response.Body.Close()
	text, values := string(must.Get(io.ReadAll(response.Body))), make(gaugeValues, len(gauges))
	for i, g := range gauges {
		_, rest, _ := strings.Cut(text, "\n"+g.metric+" ")
		if _, err := fmt.Sscan(rest, &values[i]); err != nil {
			s.Fatalf("%s: %v", g.metric, err)
		}
		values[i] /= g.unit
	}
	return values
}

// sampleDuring runs job, scrapes the gauges once per second until it returns, and returns their
// medians and maximums.
func (s *soakFixture) sampleDuring(job func() error) (median, peak gaugeValues) {
	done, series := make(chan error, 1), make([][]float64, len(gauges))
	go func() { done <- job() }()
	for isRunning := true; isRunning; {
		for i, value := range s.scrapeGauges() {
			series[i] = append(series[i], value)
		}
		select {
		case err := <-done:
			must.NoError(s.T, err)
			isRunning = false
		case <-time.After(time.Second):
		}
	}
	for _, values := range series {
		summary := summarize(values)
		median, peak = append(median, summary.Median), append(peak, summary.Max)
	}
	return median, peak
}

func (s *soakFixture) logGauges(label string, l gaugeValues) gaugeValues {
	line := fmt.Sprintf("%-26s", label)
	for i, g := range gauges {
		line += fmt.Sprintf("  %s %s", g.label, formatNumber(l[i]))
	}
	s.Log(line)
	return l
}

func (s *soakFixture) scrapeAfterSettling(label string) gaugeValues {
	time.Sleep(settleTime)
	return s.logGauges("idle "+label, s.scrapeGauges())
}

func (s *soakFixture) assertNoGrowth(phaseName string, before, after gaugeValues) {
	for i := range before {
		if g := gauges[i]; after[i] > before[i]+g.tolerance {
			s.Errorf("%s: grew from %s to %s during %s, more than the tolerance of %v", g.label, formatNumber(before[i]), formatNumber(after[i]), phaseName, g.tolerance)
		}
	}
}

func (s *soakFixture) runWorkloads(workloads ...Workload) ([]Result, error) {
	return Plan{Brokers: []Broker{s.broker}, Workloads: workloads, Runs: 1}.Run(s.Context())
}

func getWorkload(name string, options ...workloadOption) Workload {
	return must.Get(FindWorkload(name)).applyOptions(options...)
}

// runChurn runs short-lived clients on every listener for d, concurrently with rate-limited
// workloads that detect message loss.
func (s *soakFixture) runChurn(d time.Duration) error {
	var flows []Workload
	for _, name := range []string{"bridge-q1", "qos2-session", "command-q1", "shared", "retained-q1", "amqp-shared", "bridge-properties", "amqp-churn"} {
		flows = append(flows, getWorkload(name, withRate(2_000), func(w *Workload) {
			w.Window = 4
			w.Topics = min(w.Topics, 20)
			w.Churn = min(w.Churn, 100)
			w.Duration = 5 * time.Second
		}))
	}
	group, ctx := errgroup.WithContext(s.Context())
	ctx, stop := context.WithTimeout(ctx, d)
	defer stop()
	group.Go(func() (err error) {
		for i := 0; err == nil && ctx.Err() == nil; i++ {
			_, err = s.runWorkloads(flows[i%len(flows)])
		}
		return err
	})
	for _, e := range s.broker.Endpoints {
		group.Go(func() error { return s.runShortLivedClients(ctx, e) })
	}
	return group.Wait()
}

func TestSoak(t *testing.T) {
	s := startSoak(t)
	s.logGauges("at the start", s.scrapeGauges())
	s.sampleDuring(func() error { return s.runChurn(*soakDuration / 10) }) // The warm-up pages in the binary and fills the caches.
	baseline := s.scrapeAfterSettling("after a warm-up")

	var quarters [4]gaugeValues
	for i := range quarters {
		quarters[i], _ = s.sampleDuring(func() error { return s.runChurn(*soakDuration / 4) })
		s.logGauges(fmt.Sprintf("quarter %d, median", i+1), quarters[i])
	}
	s.assertNoGrowth("the churn", quarters[0][:resourceGaugeCount], quarters[3])
	s.assertNoGrowth("the churn, measured when idle", baseline, s.scrapeAfterSettling("after the churn"))
	s.Logf("%d short-lived clients connected", shortLivedClientCount.Load())

	shortDuration := func(w *Workload) { w.Duration = 3 * time.Second }
	_, peak := s.sampleDuring(func() error {
		_, err := s.runWorkloads(getWorkload("backlog"), getWorkload("idle-tls", shortDuration), getWorkload("fanout-sessions", func(w *Workload) { w.Count = 40 }),
			getWorkload("wildcards", shortDuration), getWorkload("amqp-16m", shortDuration), getWorkload("payload-16m", shortDuration))
		return err
	})
	s.logGauges("burst, peak", peak)
	s.assertNoGrowth("the burst, measured when idle", baseline, s.scrapeAfterSettling("after the burst"))

	idle := getWorkload("idle", withSubscribers(10_000), func(w *Workload) { w.Duration = time.Minute })
	idleCPUPercent := must.Get(s.runWorkloads(idle))[0].Summary[BrokerCPU].Median
	s.Logf("10,000 idle connections: %.2f%% of a core", idleCPUPercent)
	if idleCPUPercent >= 1 {
		s.Errorf("idle CPU usage is %.2f%% of a core, expected less than 1%%", idleCPUPercent)
	}
}
