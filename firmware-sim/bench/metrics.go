package bench

import (
	"os"
	"time"
)

// Metric is the name of a measured value, as it appears in the JSON output.
type Metric string

// The metrics. The CPU, memory and disk metrics require Linux, and the broker's also require its
// PID.
const (
	Rate                   Metric = "messages_per_second" // deliveries, so each subscriber counts
	FillRate               Metric = "fill_per_second"
	RestartTime            Metric = "restart_seconds"
	DrainRate              Metric = "drain_per_second"
	ConnectRate            Metric = "connects_per_second"
	ChurnRate              Metric = "churn_per_second" // subscriptions or bindings created and removed
	BytesPerClient         Metric = "resident_bytes_per_client"
	CPUPerMessage          Metric = "cpu_us_per_message"
	WrittenBytesPerMessage Metric = "written_bytes_per_message"
	LatencyP50             Metric = "latency_p50_ms"
	LatencyP99             Metric = "latency_p99_ms"
	BaselineMemory         Metric = "resting_mb"
	ResidentMemory         Metric = "resident_mb"
	PeakMemory             Metric = "peak_mb"
	BrokerCPU              Metric = "broker_cpu_percent" // percentage of one core
	GeneratorCPU           Metric = "generator_cpu_percent"
)

const megabyte = 1e6

// sample is a snapshot of a run's progress and of the resource usage of both processes.
type sample struct {
	at                time.Time
	completedCount    int64
	broker, generator processUsage
}

// takeSample returns a sample, and updates the PeakMemory metric.
func (r *benchmarkRun) takeSample() (s sample, err error) {
	s.at, s.completedCount = time.Now(), r.completedCount.Load()
	if hasProcFS {
		if s.generator, err = readUsage(os.Getpid()); err != nil {
			return s, err
		}
	}
	if r.pid == 0 {
		return s, nil
	}
	if s.broker, err = readUsage(r.pid); err != nil {
		return s, err
	}
	peak := s.broker.residentBytes
	if s.broker.peakResidentBytes > r.initialPeakBytes { // VmHWM includes spikes between samples, but is valid only if it rose during this run.
		peak = s.broker.peakResidentBytes
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Metrics[PeakMemory] = max(r.result.Metrics[PeakMemory], float64(peak)/megabyte)
	return s, nil
}

// sampleInterval is the interval between two samples.
type sampleInterval struct{ from, to sample }

func (s sampleInterval) seconds() float64 { return s.to.at.Sub(s.from.at).Seconds() }
func (s sampleInterval) messageCount() float64 {
	return float64(s.to.completedCount - s.from.completedCount)
}

// recordCosts records the CPU, memory and disk metrics for messageCount messages processed during
// intervals.
func (r *benchmarkRun) recordCosts(messageCount float64, intervals ...sampleInterval) {
	const saturationThreshold = 0.9
	var seconds, brokerCPU, generatorCPU, written float64
	for _, s := range intervals {
		broker := (s.to.broker.cpuTime - s.from.broker.cpuTime).Seconds()
		generator := (s.to.generator.cpuTime - s.from.generator.cpuTime).Seconds()
		if generator > saturationThreshold*s.seconds() && generator >= broker {
			r.result.GeneratorBound = true
		}
		seconds += s.seconds()
		brokerCPU += broker
		generatorCPU += generator
		written += float64(s.to.broker.writtenBytes - s.from.broker.writtenBytes)
	}
	metrics, last := r.result.Metrics, intervals[len(intervals)-1].to.broker
	if hasProcFS {
		metrics[GeneratorCPU] = 100 * generatorCPU / seconds
	}
	if r.pid == 0 {
		return
	}
	metrics[BrokerCPU] = 100 * brokerCPU / seconds
	metrics[CPUPerMessage] = 1e6 * brokerCPU / messageCount
	metrics[ResidentMemory] = float64(last.residentBytes) / megabyte
	if last.writtenBytes >= 0 {
		metrics[WrittenBytesPerMessage] = written / messageCount
	}
}
