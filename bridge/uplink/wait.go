package uplink

import (
	"context"

	"github.com/wrenmq/wrenmq/internal/store"
)

// waitForSignal returns nil once signal is ready, or the cause if ctx ends first.
func waitForSignal(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// trySignal makes signal, which has a capacity of one, ready without blocking.
func trySignal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// waitForSync blocks until the journal is durable through position, or ctx ends.
func waitForSync(ctx context.Context, s *store.Store, position store.Position) error {
	if s.Synced(position) {
		return nil
	}
	synced := make(store.Signal)
	s.Await(position, synced)
	return waitForSignal(ctx, synced)
}

// waitForNoBackpressure blocks until the store accepts publishes, or ctx ends.
func waitForNoBackpressure(ctx context.Context, s *store.Store) error {
	for level := s.Backpressure(); level != store.BackpressureNone; level = s.Backpressure() {
		changed := make(store.Signal)
		isWaiting := s.AwaitBackpressureChange(level, changed)
		if !isWaiting {
			continue
		}
		if err := waitForSignal(ctx, changed); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func isAlarmRaised(s *store.Store) bool { return s.Backpressure() == store.BackpressureAlarm }
