package bench

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestSummarize(t *testing.T) {
	for _, c := range []struct {
		values         []float64
		expected       Summary
		expectedSpread float64
	}{
		{[]float64{5}, Summary{5, 5, 5}, 0},
		{[]float64{110, 90, 100}, Summary{100, 90, 110}, 0.1},
		{[]float64{9, 1, 3, 5}, Summary{4, 1, 9}, 1},
		{[]float64{0, 0, 4}, Summary{0, 0, 4}, 0},
	} {
		summary := summarize(c.values)
		must.Equal(t, summary, c.expected)
		must.Equal(t, summary.Spread(), c.expectedSpread)
	}
}

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var h histogram
	samples := []time.Duration{0, math.MaxInt64}
	for range 9998 {
		samples = append(samples, time.Duration(rng.Int64()>>rng.IntN(63)))
	}
	for _, d := range samples {
		h.add(d)
	}
	slices.Sort(samples)
	for _, q := range []float64{0.0001, 0.05, 0.125, 0.5, 0.99, 1} {
		actual, expected := h.quantile(q), samples[int(math.Ceil(q*10000))-1]
		if (actual - expected).Abs() > expected/100 {
			t.Errorf("quantile %v is %d, expected %d", q, actual, expected)
		}
	}
	h.reset()
	must.Equal(t, h.quantile(0.5), 0)
}
