package bench

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

var tableRows = []struct {
	metric Metric
	label  string
}{
	{Rate, "messages/s"},
	{FillRate, "fill, messages/s"},
	{RestartTime, "restart, s"},
	{DrainRate, "drain, messages/s"},
	{BytesPerClient, "bytes/client"},
	{ConnectRate, "connects/s"},
	{ChurnRate, "churn/s"},
	{CPUPerMessage, "CPU µs/message"},
	{WrittenBytesPerMessage, "bytes written/message"},
	{LatencyP50, "p50 latency, ms"},
	{LatencyP99, "p99 latency, ms"},
	{BaselineMemory, "at rest, MB"},
	{ResidentMemory, "resident, MB"},
	{PeakMemory, "peak, MB"},
	{BrokerCPU, "broker CPU, %"},
	{GeneratorCPU, "generator CPU, %"},
}

// WriteTable writes the results of [Plan.Run] as text: one block per workload, with one column per
// broker.
func WriteTable(out io.Writer, results []Result) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, workloadResults := range groupByWorkload(results) {
		writeBlock(w, workloadResults)
	}
	return w.Flush()
}

// groupByWorkload splits results before each result of the first broker.
func groupByWorkload(results []Result) (blocks [][]Result) {
	for len(results) > 0 {
		n := 1
		for n < len(results) && results[n].Broker != results[0].Broker {
			n++
		}
		blocks, results = append(blocks, results[:n]), results[n:]
	}
	return blocks
}

func writeBlock(w io.Writer, results []Result) {
	writeRow := func(label string, cell func(Result) string) {
		cells := []string{label}
		for _, r := range results {
			cells = append(cells, cell(r))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	writeRow(results[0].Workload.Name, func(r Result) string { return r.Broker })
	for _, row := range tableRows {
		if slices.ContainsFunc(results, func(r Result) bool { _, ok := r.Summary[row.metric]; return ok }) {
			writeRow("  "+row.label, func(r Result) string { return r.formatCell(row.metric) })
		}
	}
	for _, r := range results {
		if note := r.formatNote(); note != "" {
			fmt.Fprintf(w, "  %s: %s\n", r.Broker, note)
		}
	}
	fmt.Fprintln(w)
}

func (r *Result) formatCell(metric Metric) string {
	switch s, ok := r.Summary[metric]; {
	case !ok:
		return "-"
	case len(r.Runs) == 1:
		return formatNumber(s.Median)
	default:
		return fmt.Sprintf("%s ±%.0f%%", formatNumber(s.Median), 100*s.Spread())
	}
}

func (r *Result) formatNote() string {
	_, hasBytesPerClient := r.Summary[BytesPerClient]
	var notes []string
	switch {
	case r.Failure != "":
		return "FAILED: " + r.Failure
	case r.Skipped != "":
		return "skipped: " + r.Skipped
	case r.Workload.Engine == Backlog && len(r.Runs) > 0 && !r.FreshProcess:
		notes = append(notes, "not killed and restarted, because no start command was given")
	case hasBytesPerClient && !r.FreshProcess:
		notes = append(notes, "not a fresh process, so it may have reused memory: give a start command")
	}
	if r.countGeneratorBoundRuns() > 0 {
		notes = append(notes, "the generator was the bottleneck, so compare CPU per message")
	}
	return strings.Join(notes, "; ")
}

// formatNumber formats x with three significant digits and a k or M suffix. Values from 1,000 to
// 9,999 keep four digits.
func formatNumber(x float64) string {
	switch magnitude := math.Abs(x); {
	case magnitude >= 999_500:
		return formatNumber(x/1e6) + " M"
	case magnitude >= 9_999.5:
		return formatNumber(x/1e3) + " k"
	case magnitude >= 99.95:
		return fmt.Sprintf("%.0f", x)
	default:
		return fmt.Sprintf("%.3g", x)
	}
}
