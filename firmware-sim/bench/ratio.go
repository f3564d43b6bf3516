package bench

import (
	"math"
	"slices"
)

// ratio is the factor by which the first broker outperforms the best other broker in one metric.
type ratio struct {
	workload string
	metric   Metric
	peer     string
	factor   float64
}

// higherIsBetter is the set of throughput metrics. For every other metric, lower is better.
var higherIsBetter = map[Metric]bool{Rate: true, FillRate: true, DrainRate: true}

// selectComparisonMetrics returns the metrics on which subject is compared with peer.
func selectComparisonMetrics(subject, peer Result) []Metric {
	switch w := subject.Workload; {
	case w.Engine == Hold:
		return []Metric{BytesPerClient}
	case w.Engine == Backlog:
		return []Metric{FillRate, DrainRate, RestartTime, PeakMemory}
	case w.Rate > 0 || 2*subject.countGeneratorBoundRuns() > len(subject.Runs):
		return []Metric{CPUPerMessage}
	case subject.countGeneratorBoundRuns()+peer.countGeneratorBoundRuns() > 0:
		// The generator may have limited the peer's rate. CPU time alone, however, would hide a
		// broker that is slow because it blocks, for example on fsync.
		return []Metric{Rate, CPUPerMessage}
	}
	return []Metric{Rate}
}

func (r *Result) countGeneratorBoundRuns() (n int) {
	for _, run := range r.Runs {
		if run.GeneratorBound {
			n++
		}
	}
	return n
}

// sharesBarWith reports whether r and o belong to the same bar of the chart, which shows only the
// lower one.
func (r ratio) sharesBarWith(o ratio) bool {
	isSpeedMetric := func(m Metric) bool { return m == Rate || m == CPUPerMessage }
	return r.workload == o.workload && (r.metric == o.metric || isSpeedMetric(r.metric) && isSpeedMetric(o.metric))
}

// computeRatios returns one ratio per bar, the lowest of those that share it. It compares brokers
// only within a plan, since machine performance varies between plans.
func computeRatios(plans [][]Result) (all []ratio) {
	for _, results := range plans {
		for _, workloadResults := range groupByWorkload(results) {
			for _, peer := range workloadResults[1:] {
				for _, metric := range selectComparisonMetrics(workloadResults[0], peer) {
					all = addRatio(all, metric, workloadResults[0], peer)
				}
			}
		}
	}
	return all
}

func addRatio(all []ratio, metric Metric, subject, peer Result) []ratio {
	r := ratio{subject.Workload.Name, metric, peer.Broker, peer.Summary[metric].Median / subject.Summary[metric].Median}
	if higherIsBetter[metric] {
		r.factor = 1 / r.factor
	}
	if !(r.factor > 0) || math.IsInf(r.factor, 0) { // One broker failed, was skipped or lacks the metric.
		return all
	}
	i := slices.IndexFunc(all, r.sharesBarWith)
	if i < 0 {
		return append(all, r)
	}
	if r.factor < all[i].factor {
		all[i] = r
	}
	return all
}
