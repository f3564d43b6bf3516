// Package testbed starts the components below the protocol front ends, for tests.
package testbed

import (
	"context"
	"maps"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// Fixture is a set of running components on a real store.
type Fixture struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	Users     *auth.Authority
	Transport *transport.Server
}

// Open starts the components. If jwt is nil, token logins are disabled.
func Open(o store.Options, jwt *auth.JWT) *Fixture {
	s, m := must.Get(store.Open(o)), monitor.New(zerolog.Nop())
	return &Fixture{
		Store: s, Monitor: m, Scheduler: clock.NewScheduler(s.Clock()),
		Users:     must.Get(auth.Open(auth.Options{Store: s, Dir: o.Dir, Monitor: m, JWT: jwt})),
		Transport: transport.New(s.Clock(), zerolog.Nop(), transport.Limits{}),
	}
}

// Close shuts the components down cleanly.
func (b *Fixture) Close() {
	b.stopComponents()
	must.Do(b.Store.Close())
}

// Abandon simulates a crash: only what was written to the journal's files survives.
func (b *Fixture) Abandon() {
	must.Do(b.Store.Abandon())
	b.stopComponents()
}

func (b *Fixture) stopComponents() {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	_ = b.Transport.Shutdown(ctx) // a test's client may not close its end
	b.Scheduler.Close()
	b.Users.Close()
}

// CountDrops counts the messages that were dropped for a reason.
func (b *Fixture) CountDrops(reason monitor.DropReason) uint64 {
	return maps.Collect(b.Monitor.Drops())[reason]
}

// CountRefusals returns the number of refusals of kind.
func (b *Fixture) CountRefusals(kind monitor.RefusalKind) uint64 {
	_, counts := b.Monitor.Refusals()
	return counts[kind]
}

// AdvanceTime advances fake time by d, and waits until all goroutines are blocked.
func AdvanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
