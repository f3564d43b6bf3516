package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// DefaultStallTimeout is the default for [Plan.StallTimeout].
const DefaultStallTimeout = 30 * time.Second

// Plan is a set of workloads to run against a set of brokers.
type Plan struct {
	Brokers   []Broker
	Workloads []Workload
	Runs      int
	// StallTimeout is how long a run may make no progress before its outstanding messages count as
	// lost.
	StallTimeout time.Duration
	// DataDir is the parent of the data directories of brokers that the plan starts. Empty means
	// the system's temporary directory.
	DataDir string
	// Progress, if set, is called with a status line a few times per second.
	Progress func(status string)
}

// Run holds the measurements of one run of a workload.
type Run struct {
	Metrics map[Metric]float64 `json:"figures"`
	// GeneratorBound is true if the load generator used over 90% of a core, and at least as much
	// CPU time as the broker.
	GeneratorBound bool `json:"generator_bound"`
}

// Result holds all runs of one workload against one broker.
type Result struct {
	Workload     Workload           `json:"workload"`
	Broker       string             `json:"broker"`
	FreshProcess bool               `json:"fresh_process"`     // each run started a new broker process
	Summary      map[Metric]Summary `json:"summary,omitempty"` // absent after a failure
	Runs         []Run              `json:"runs,omitempty"`
	Skipped      string             `json:"skipped,omitempty"` // why the workload does not apply
	Failure      string             `json:"failure,omitempty"` // the error of the failed run
}

// Run executes the plan. Within each workload it alternates between the brokers, so that drift in
// machine performance affects them equally. A failure skips only the remaining runs of that
// workload on that broker. Run returns the completed results even with an error.
func (p Plan) Run(ctx context.Context) ([]Result, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	var all []Result
	for _, w := range p.Workloads {
		results := make([]Result, len(p.Brokers))
		for i, b := range p.Brokers {
			results[i] = Result{Workload: w, Broker: b.Name, FreshProcess: b.Start != nil}
		}
		for run := range p.Runs {
			for i := range p.Brokers {
				if results[i].Failure == "" && ctx.Err() == nil {
					p.runOnce(ctx, &p.Brokers[i], run, &results[i])
				}
			}
		}
		for i := range results {
			results[i].summarize()
		}
		all = append(all, results...)
		if ctx.Err() != nil {
			return all, errors.New("interrupted")
		}
	}
	return all, collectFailures(all)
}

func (p *Plan) validate() error {
	if p.Runs < 1 || p.StallTimeout < 0 {
		return fmt.Errorf("--runs (%d) must be at least 1, and --patience (%v) must not be negative", p.Runs, p.StallTimeout)
	}
	names := map[string]bool{}
	for _, b := range p.Brokers {
		if names[b.Name] {
			return fmt.Errorf("two brokers are named %s", b.Name)
		}
		names[b.Name] = true
	}
	for _, w := range p.Workloads {
		if err := w.validate(); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	return nil
}

func (p *Plan) runOnce(ctx context.Context, b *Broker, runIndex int, r *Result) {
	run := &benchmarkRun{
		Workload: &r.Workload, broker: b, endpoints: map[Protocol]endpoint.Endpoint{},
		stallTimeout: cmp.Or(p.StallTimeout, DefaultStallTimeout),
		reportStatus: func(status string) {
			if p.Progress != nil {
				p.Progress(fmt.Sprintf("%s, %s, run %d of %d: %s", r.Workload.Name, b.Name, runIndex+1, p.Runs, status))
			}
		},
	}
	for _, protocol := range []Protocol{run.From, run.To} {
		e, err := b.findEndpoint(protocol, run.Transport)
		if err == nil && run.Login && e.Username == "" {
			err = errors.New("no user was given")
		}
		if err != nil {
			r.Skipped = err.Error()
			return
		}
		run.endpoints[protocol] = e
	}
	err := run.execute(ctx, p.DataDir)
	if err == nil {
		r.Runs = append(r.Runs, run.result)
	} else if ctx.Err() == nil {
		r.Failure = err.Error()
	}
}

func (r *Result) summarize() {
	if r.Failure != "" || len(r.Runs) == 0 {
		return
	}
	r.Summary = map[Metric]Summary{}
	for metric := range r.Runs[0].Metrics {
		values := make([]float64, len(r.Runs))
		for i, run := range r.Runs {
			values[i] = run.Metrics[metric]
		}
		r.Summary[metric] = summarize(values)
	}
}

func collectFailures(results []Result) error {
	var failures []error
	skipped := 0
	for _, r := range results {
		if r.Failure != "" {
			failures = append(failures, fmt.Errorf("%s failed on %s: %s", r.Workload.Name, r.Broker, r.Failure))
		} else if r.Skipped != "" {
			skipped++
		}
	}
	if skipped == len(results) {
		return errors.New("no broker has the URLs that these workloads need")
	}
	return errors.Join(failures...)
}
