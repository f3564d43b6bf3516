package bench

import (
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth, chartMargin = 720, 12
	plotTop, rowHeight      = 56, 20
	plotLeft, plotRight     = 224, 570
)

var chartLabels = map[Metric]string{
	Rate: "rate", FillRate: "fill", DrainRate: "drain", RestartTime: "restart",
	CPUPerMessage: "CPU", BytesPerClient: "memory", PeakMemory: "memory",
}

// WriteChart draws the results of [Plan.Run] as SVG: for each workload a bar that
// shows how many times better the first broker is than the best of the others.
func WriteChart(out io.Writer, plans ...[]Result) error {
	var firstBroker string
	for _, results := range plans {
		if len(results) == 0 {
			continue
		}
		if firstBroker != "" && firstBroker != results[0].Broker {
			return fmt.Errorf("all results must have the same first broker, but found %s and %s", firstBroker, results[0].Broker)
		}
		firstBroker = results[0].Broker
		for _, r := range results {
			if r.Broker == firstBroker && r.Failure != "" {
				return fmt.Errorf("cannot draw a chart because workload %s failed on %s: %s", r.Workload.Name, firstBroker, r.Failure)
			}
		}
	}
	bars := computeRatios(plans)
	if len(bars) == 0 {
		return errors.New("no workload has metrics for both the first broker and another")
	}
	low, high := 1.0, 2.0
	for _, bar := range bars {
		low, high = min(low, bar.factor), max(high, bar.factor)
	}
	ratioToX := func(factor float64) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(factor/low)/math.Log(high/low)
	}

	var svg strings.Builder
	writeLine := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	title, bottom := html.EscapeString(firstBroker)+" against the best peer: times faster, or leaner", plotTop+len(bars)*rowHeight
	writeLine(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="#222">`,
		chartWidth, bottom+chartMargin)
	writeLine(`<title>%s</title>`, title)
	writeLine(`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`) // An opaque background keeps the chart readable on a dark page.
	writeLine(`<text x="%d" y="24" font-size="14" font-weight="bold">%s</text>`, chartMargin, title)
	for _, tick := range computeAxisTicks(low, high) {
		stroke := "#e4e4e4"
		if tick == 1 {
			stroke = "#222"
		}
		writeLine(`<path d="M%.1f %dV%d" stroke="%s"/><text x="%.1[1]f" y="%[5]d" text-anchor="middle" fill="#666">%s×</text>`,
			ratioToX(tick), plotTop-4, bottom, stroke, plotTop-9, formatNumber(tick))
	}
	for i, bar := range bars {
		y, colour := plotTop+i*rowHeight, "#2171b5"
		if bar.factor < 1 {
			colour = "#d94801"
		}
		from, to := min(ratioToX(1), ratioToX(bar.factor)), max(ratioToX(1), ratioToX(bar.factor))
		writeLine(`<g transform="translate(0 %d)"><text x="%d" y="14">%s <tspan fill="#666">%s</tspan></text>`,
			y, chartMargin, html.EscapeString(bar.workload), chartLabels[bar.metric])
		writeLine(`<rect x="%.1f" y="3" width="%.1f" height="14" fill="%s"/>`, from, to-from, colour)
		writeLine(`<text x="%.1f" y="14" stroke="#fff" stroke-width="3" paint-order="stroke"><tspan font-weight="bold">%s×</tspan> <tspan fill="#666">%s</tspan></text></g>`,
			to+6, formatNumber(bar.factor), html.EscapeString(bar.peer))
	}
	writeLine(`</svg>`)
	_, err := io.WriteString(out, svg.String())
	return err
}

// computeAxisTicks returns the tick values from low to high for a logarithmic axis: 1, 2 and 5 per
// decade, or only 1 if the range exceeds three decades.
func computeAxisTicks(low, high float64) (ticks []float64) {
	steps := []float64{1, 2, 5}
	if high/low > 1000 {
		steps = steps[:1]
	}
	for exponent := int(math.Floor(math.Log10(low))); math.Pow10(exponent) <= high; exponent++ {
		for _, step := range steps {
			if tick := step * math.Pow10(exponent); low <= tick && tick <= high {
				ticks = append(ticks, tick)
			}
		}
	}
	return ticks
}
