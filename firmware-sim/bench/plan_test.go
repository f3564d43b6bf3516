package bench

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/must"
)

// newSmallWorkload returns the named workload, scaled down to run in milliseconds and converted to
// MQTT over TCP.
func newSmallWorkload(tb testing.TB, name string) Workload {
	w, err := FindWorkload(name)
	must.NoError(tb, err)
	w.From, w.To = MQTT, MQTT
	w.Transport = TCP
	w.Duration = 10 * time.Millisecond
	w.Publishers = min(w.Publishers, 3)
	w.Subscribers = min(w.Subscribers, 5)
	w.Count = 7 * max(w.Window, 1)
	return w
}

func startFakeBroker(tb testing.TB, r *fakeBroker) Broker {
	e, _ := r.listen(tb, "127.0.0.1:0")
	b := Broker{Name: "fake", Endpoints: []endpoint.Endpoint{e}}
	if hasProcFS {
		b.PID = os.Getpid()
	}
	return b
}

func TestStandardWorkloadsSendCountAndCleanUp(t *testing.T) {
	for _, standard := range Workloads() {
		if err := standard.validate(); err != nil {
			t.Errorf("%s: %v", standard.Name, err)
		}
		for _, option := range []func(*Workload){
			func(*Workload) {},
			func(w *Workload) {
				w.MQTTVersion = "5"
				w.QoS = 2
				w.Payload = 0
			},
		} {
			w, r := newSmallWorkload(t, standard.Name), new(fakeBroker)
			option(&w)
			results, err := Plan{Brokers: []Broker{startFakeBroker(t, r)}, Workloads: []Workload{w}, Runs: 2}.Run(t.Context())
			if err != nil || len(results[0].Runs) != 2 {
				t.Fatalf("results are %+v with error %v, expected 2 runs", results, err)
			}
			primaryMetric := map[Engine]Metric{Hold: ConnectRate, Flow: Rate, Backlog: DrainRate}[w.Engine]
			if _, measured := results[0].Summary[PeakMemory]; results[0].Summary[primaryMetric].Min <= 0 || measured != hasProcFS {
				t.Errorf("%s: summary is %+v, expected a positive rate, and peak memory where /proc exists", w.Name, results[0].Summary)
			}
			r.mu.Lock()
			if w.Engine != Hold && r.publishedCount != 2*w.Count {
				t.Errorf("%s: expected 2 runs of %d messages, but %d were published", w.Name, w.Count, r.publishedCount)
			}
			for id, s := range r.sessions {
				if s.persistent {
					t.Errorf("%s: persistent session %s was not deleted", w.Name, id)
				}
			}
			r.mu.Unlock()
		}
	}
}

func TestLossAndDuplicatesAreDetected(t *testing.T) {
	for _, c := range []struct {
		workload                 string
		messageNumber, copyCount int
		expectedError            string
	}{
		{"fanin-q1", 5, 0, "lost or out of order"},
		{"fanin-q1", 5, 2, "duplicate"},
		{"fanin-q1", 7 * 16, 0, "lost or stalled: 96 of 112"},
		{"backlog", 5, 0, "draining: lost or out of order"},
	} {
		faulty := &fakeBroker{getCopyCount: func(n int) int {
			if n == c.messageNumber {
				return c.copyCount
			}
			return 1
		}}
		healthy := startFakeBroker(t, new(fakeBroker))
		healthy.Name = "healthy"
		plan := Plan{Brokers: []Broker{startFakeBroker(t, faulty), healthy}, Workloads: []Workload{newSmallWorkload(t, c.workload)}, Runs: 2, StallTimeout: time.Second}
		results, err := plan.Run(t.Context())
		if err == nil || !strings.Contains(results[0].Failure, c.expectedError) || results[0].Summary != nil || len(results[1].Runs) != 2 {
			t.Errorf("expected failure %q for the first broker only, actual error: %v", c.expectedError, err)
		}
	}
}

func TestBacklogKillsAndRestartsBroker(t *testing.T) {
	r := new(fakeBroker)
	e, stop := r.listen(t, "127.0.0.1:0")
	var events []string
	broker := Broker{Name: "fake", Endpoints: []endpoint.Endpoint{e}, Start: func(string) (*Process, error) {
		_, stop := r.listen(t, strings.TrimPrefix(e.String(), "mqtt://"))
		events = append(events, "start")
		return &Process{Kill: func() {
			stop()
			events = append(events, "kill")
		}}, nil
	}}
	plan := Plan{Brokers: []Broker{broker}, Workloads: []Workload{newSmallWorkload(t, "backlog")}, Runs: 1, DataDir: t.TempDir()}
	_, err := plan.Run(t.Context())
	must.ErrorContains(t, err, "in use")
	stop()
	results, err := plan.Run(t.Context())
	if _, timed := results[0].Summary[RestartTime]; err != nil || !timed || strings.Join(events, " ") != "start kill start kill" {
		t.Errorf("events %v, results %+v, error %v; expected two starts and kills, and a restart time", events, results, err)
	}
	if entries, _ := os.ReadDir(plan.DataDir); len(entries) > 0 {
		t.Errorf("the data directory contains %v, expected it to be empty", entries)
	}
}

func TestInvalidWorkloadsAreRejected(t *testing.T) {
	for expectedError, option := range map[string]func(*Workload){
		"window must be":  func(w *Workload) { w.Window = 0 },
		"depth must be":   func(w *Workload) { w.Window, w.Depth = 40_000, 2 },
		"QoS must be":     func(w *Workload) { w.QoS = 3 },
		"over 1 GiB":      func(w *Workload) { w.Payload = 16 << 20 },
		"transport":       func(w *Workload) { w.Transport = "udp" },
		"MQTT version":    func(w *Workload) { w.MQTTVersion = "4" },
		"a backlog needs": func(w *Workload) { w.QoS = 0 },
		"routing must be": func(w *Workload) { w.Routing = "any" },
		"take no routing": func(w *Workload) { w.Churn = 1 },
		"pairs need":      func(w *Workload) { w.Engine, w.Routing = Flow, Pairs },
		"sequence number": func(w *Workload) {
			w.Engine, w.Routing = Flow, Shared
			w.Payload = 7
		},
		"need MQTT 5":      func(w *Workload) { w.Properties = true },
		"for MQTT":         func(w *Workload) { w.From, w.Retain = AMQP, true },
		"a depth of 1":     func(w *Workload) { w.Engine, w.Reconnect = Flow, true },
		"are retained":     func(w *Workload) { w.Retain, w.Topics = true, maxTopics },
		"duration must be": func(w *Workload) { w.Duration = 0 },
	} {
		w := newSmallWorkload(t, "backlog")
		option(&w)
		_, err := Plan{Workloads: []Workload{w}, Runs: 1}.Run(t.Context())
		must.ErrorContains(t, err, expectedError)
	}
}

// BenchmarkGenerator measures an upper bound on the generator's cost per delivery, since the result
// includes the cost of fakeBroker.
func BenchmarkGenerator(b *testing.B) {
	for _, name := range []string{"fanin-q0", "fanout-q0", "fanin-q1"} {
		b.Run(name, func(b *testing.B) {
			w, _ := FindWorkload(name)
			w.Count = b.N/w.Subscribers + 1
			b.ReportAllocs()
			_, err := Plan{Brokers: []Broker{startFakeBroker(b, new(fakeBroker))}, Workloads: []Workload{w}, Runs: 1}.Run(b.Context())
			must.NoError(b, err)
		})
	}
}
