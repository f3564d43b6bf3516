package bench

import (
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestWriteTable(t *testing.T) {
	run := func(rate float64, bound bool) Run {
		return Run{map[Metric]float64{Rate: rate, LatencyP50: 0.25}, bound}
	}
	first, second := Workload{Name: "first"}, Workload{Name: "second"}
	results := []Result{
		{Workload: first, Broker: "fast", Runs: []Run{run(4.4e6, true), run(4e6, false), run(3.6e6, false)}},
		{Workload: first, Broker: "slow", Runs: []Run{run(22_740, false)}},
		{Workload: second, Broker: "fast", Runs: []Run{run(1, false)}, Failure: "lost"},
		{Workload: second, Broker: "slow", Skipped: "no URL"},
	}
	for i := range results {
		results[i].summarize()
	}
	const expected = `first               fast       slow
  messages/s        4 M ±10%   22.7 k
  p50 latency, ms   0.25 ±0%   0.25
  fast: the generator was the bottleneck, so compare CPU per message

second   fast   slow
  fast: FAILED: lost
  slow: skipped: no URL

`
	var actual strings.Builder
	must.NoError(t, WriteTable(&actual, results))
	must.Equal(t, actual.String(), expected)
}
