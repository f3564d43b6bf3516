package clock

import (
	"math/rand/v2"
	"testing"
)

func TestWheelMatchesMapModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	span := func(bits int) Time { return Time(random.Int64N(1 << random.IntN(bits))) }
	var (
		wheel   Wheel[int]
		entries [64]Entry[int]
		model   = map[int]Time{}
		now     = Time(1)
	)
	for range 50_000 {
		switch i := random.IntN(len(entries)); random.IntN(4) {
		case 0:
			wheel.Stop(&entries[i])
			delete(model, i)
		case 1:
			now += span(36)
			for i, ok := wheel.Pop(now); ok; i, ok = wheel.Pop(now) {
				if at, set := model[i]; !set || at > now {
					t.Fatalf("entry for %d fired at %d", at, now)
				}
				delete(model, i)
			}
			next := wheel.Next()
			for _, at := range model {
				if at <= now || next <= now || next > at {
					t.Fatalf("at %d an entry for %d is left, and Next is %d", now, at, next)
				}
			}
		default:
			model[i] = max(1, now+span(44)-2)
			wheel.Set(&entries[i], model[i], i)
		}
	}
}

func TestIdleWheelDoesNotTick(t *testing.T) {
	var wheel Wheel[int]
	var entry Entry[int]
	const at = 1<<42 - 1
	wheel.Set(&entry, at, 0)
	runs, now := 0, Time(0)
	for ; wheel.Next() != 0; runs++ {
		now = wheel.Next()
		wheel.Pop(now)
	}
	if runs > 7 || now != at {
		t.Errorf("fired at %d after %d runs", now, runs)
	}
}

func BenchmarkWheelSet(b *testing.B) {
	var wheel Wheel[int]
	entries := make([]Entry[int], 1024)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		wheel.Set(&entries[i%len(entries)], Time(i+1), i)
	}
}
