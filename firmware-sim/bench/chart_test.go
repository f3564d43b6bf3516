package bench

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func newMeasuredResult(w Workload, broker string, rate, cpu float64) Result {
	r := Result{Workload: w, Broker: broker, Runs: []Run{{Metrics: map[Metric]float64{Rate: rate, CPUPerMessage: cpu}}}}
	r.summarize()
	return r
}

func TestRatiosCompareWithBestPeer(t *testing.T) {
	full := Workload{Name: "full"}
	fixed := Workload{Name: "fixed", Rate: 5}
	bound := Workload{Name: "bound"}
	first := []Result{
		newMeasuredResult(full, "own", 100, 1), newMeasuredResult(full, "a", 10, 1), newMeasuredResult(full, "b", 25, 1),
		newMeasuredResult(fixed, "own", 5, 8), newMeasuredResult(fixed, "a", 5, 4), {Workload: fixed, Broker: "b", Failure: "lost"},
		newMeasuredResult(bound, "own", 9, 1), newMeasuredResult(bound, "a", 9, 3), {Workload: bound, Broker: "b", Skipped: "no URL"},
		{Workload: Workload{Name: "failed"}, Broker: "own", Failure: "lost"}, newMeasuredResult(Workload{Name: "failed"}, "a", 1, 1),
	}
	first[6].Runs[0].GeneratorBound = true
	second := []Result{newMeasuredResult(full, "own", 50, 1), newMeasuredResult(full, "c", 25, 1)}
	expected := []ratio{{"full", Rate, "c", 2}, {"fixed", CPUPerMessage, "a", 0.5}, {"bound", CPUPerMessage, "a", 3}}
	must.Equal(t, computeRatios([][]Result{first, second}), expected)
}

func TestGeneratorBoundRunsUseConservativeRatio(t *testing.T) {
	withGeneratorBound := func(r Result, runs ...bool) Result {
		r.Runs = nil
		for _, isBound := range runs {
			r.Runs = append(r.Runs, Run{GeneratorBound: isBound})
		}
		return r
	}
	w := Workload{Name: "w"}
	slow, fast := newMeasuredResult(w, "own", 1, 1), newMeasuredResult(w, "own", 8, 1)
	peer, other := newMeasuredResult(w, "peer", 2, 2), newMeasuredResult(w, "other", 1, 8)
	for _, c := range []struct {
		results  []Result
		expected ratio
	}{
		{[]Result{slow, withGeneratorBound(peer, true)}, ratio{"w", Rate, "peer", 0.5}},
		{[]Result{slow, peer, withGeneratorBound(other, true)}, ratio{"w", Rate, "peer", 0.5}},
		{[]Result{withGeneratorBound(slow, true, false, false), peer}, ratio{"w", Rate, "peer", 0.5}},
		{[]Result{fast, withGeneratorBound(peer, true)}, ratio{"w", CPUPerMessage, "peer", 2}},
		{[]Result{withGeneratorBound(slow, true, true, false), peer}, ratio{"w", CPUPerMessage, "peer", 2}},
	} {
		must.Equal(t, computeRatios([][]Result{c.results}), []ratio{c.expected})
	}
}

func TestChartHasOneBarPerRatio(t *testing.T) {
	wins, loses := Workload{Name: "<wins>"}, Workload{Name: "loses"}
	results := []Result{newMeasuredResult(wins, "a&b", 4, 1), newMeasuredResult(wins, "<c>", 1, 1), newMeasuredResult(loses, "a&b", 1, 1), newMeasuredResult(loses, "<c>", 2, 1)}
	var svg strings.Builder
	must.NoError(t, WriteChart(&svg, results))
	var chart struct {
		Rows []struct {
			Bar struct {
				X     float64 `xml:"x,attr"`
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
			Words []string `xml:"text>tspan"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(svg.String()), &chart); err != nil || len(chart.Rows) != 2 {
		t.Fatalf("expected an SVG with 2 rows; decode error %v in\n%s", err, &svg)
	}
	win, loss := chart.Rows[0], chart.Rows[1]
	if !slices.Equal(win.Words, []string{"rate", "4×", "<c>"}) || loss.Bar.X != plotLeft || int(win.Bar.Width/loss.Bar.Width+0.5) != 2 {
		t.Errorf("rows are %+v, expected a 4× rate bar that is twice as wide as a bar starting at plotLeft", chart.Rows)
	}
	if WriteChart(&svg, results[:1]) == nil || WriteChart(&svg, results, results[1:]) == nil {
		t.Error("expected errors for a broker without a peer and for results with different first brokers")
	}
	results[2] = Result{Workload: loses, Broker: "a&b", Failure: "lost"}
	must.ErrorContains(t, WriteChart(&svg, results), "loses failed")
}
