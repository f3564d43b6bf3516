// Package uplink stores messages and forwards them to a central broker, the upstream,
// over AMQP or MQTT 5. It also receives messages from there and publishes them locally.
//
// A publish appends to an uplink's backlog in its own transaction (local_broker.go,
// outbox.go). While there is a connection (connect.go), the sender (sender.go)
// publishes the backlog and removes what the upstream accepts; what the upstream can
// never accept is parked (parked.go). The receiver (receiver.go) acknowledges a message
// from the upstream once it is durable here, possibly in the deferredStore (deferred.go).
// In both directions a message gets its new topic and a mark that prevents loops
// (rewriter.go).
//
// The protocols are in the packages amqpclient and mqttclient, behind upstream.Client.
package uplink

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Options are the parts of the broker that uplinks use.
type Options struct {
	Store     *store.Store
	Scheduler *clock.Scheduler
	Monitor   *monitor.Monitor
	// MaxMessageSize is the largest payload that may be received. The default is 16 MiB.
	MaxMessageSize int
}

// Set is all uplinks: those in the settings, and removed ones whose records remain.
// It is safe for concurrent use.
type Set struct {
	Options
	uplinks []*Uplink // sorted by name
	local   localBroker

	cancel     context.CancelFunc
	goroutines sync.WaitGroup
}

// Uplink is the link to one upstream.
type Uplink struct {
	set       *Set
	settings  Settings
	endpoints []upstream.Endpoint // empty if the uplink is no longer in the settings
	log       zerolog.Logger

	recordMu sync.Mutex // guards record.upstreamState
	record   record

	outbox   outbox
	parked   parkedStore
	deferred deferredStore
	health   health

	// The sender's state that outlives a connection.
	rejected rejectedSet
	prober   topicProber
	pacer    drainPacer

	// grace is the receiver's state that outlives a connection.
	grace gracePeriod

	enqueuedCount, sentCount, receivedCount, lostSessionCount atomic.Uint64
	// deferredCount is the number of deferred deliveries that are still unacknowledged.
	deferredCount atomic.Int64
}

// Open loads the backlogs of uplinks whose settings passed Validate. Call it before
// Store.DropUnopened, connect the uplinks to the publish path, and then call Start.
func Open(options Options, allSettings []Settings) (*Set, error) {
	options.MaxMessageSize = cmp.Or(options.MaxMessageSize, 16<<20)
	s := &Set{Options: options}
	records, err := loadRecords(s.Store)
	if err != nil {
		return nil, err
	}
	var position store.Position
	for _, settings := range allSettings {
		r, exists := records[settings.Name]
		delete(records, settings.Name)
		if !exists {
			r = record{id: s.Store.NewIDs(2), name: settings.Name, identity: strings.ToLower(rand.Text()[:12])}
		}
		filters := settings.buildUpstreamFilters()
		r.upstreamState.Filters = slices.Concat(r.upstreamState.FindStaleFilters(filters), filters)
		u, err := s.addUplink(r, settings)
		if err == nil {
			u.endpoints, err = settings.parseEndpoints()
		}
		if err == nil {
			_, err = settings.Auth.LoadCredentials(&u.endpoints[0])
		}
		if err != nil {
			return nil, fmt.Errorf("uplink %q: %w", settings.Name, err)
		}
		if warning := settings.DescribeOverlap(); warning != "" {
			u.log.Warn().Msg(warning)
		}
		position = u.record.save(s.Store)
	}
	for _, r := range records {
		u, err := s.addUplink(r, Settings{Name: r.name})
		if err != nil {
			return nil, fmt.Errorf("uplink %q: %w", r.name, err)
		}
		if status := u.Status(); status.hasMessages() {
			s.Monitor.Log.Warn().Str("uplink", r.name).Int64("messages", status.countMessages()).
				Msg("an uplink that is not in the settings still has messages: put it back, or use `wrenmq uplink move` or `wrenmq uplink purge`")
		}
	}
	slices.SortFunc(s.uplinks, func(a, b *Uplink) int { return cmp.Compare(a.Name(), b.Name()) })
	// An identity must be durable before the upstream keeps messages under it.
	if position != 0 && !isAlarmRaised(s.Store) {
		err = s.Store.Sync(position)
	}
	return s, err
}

func (s *Set) addUplink(r record, settings Settings) (*Uplink, error) {
	if r.deferredID == 0 {
		r.deferredID = s.Store.NewIDs(1)
	}
	u := &Uplink{set: s, settings: settings.withDefaults(r.identity), record: r}
	u.log = s.Monitor.Log.With().Str("uplink", r.name).Logger()
	u.outbox.open(u)
	u.parked.open(s.Store, r.id+1)
	u.pacer = newDrainPacer(u.settings.DrainRate, &u.enqueuedCount)
	s.uplinks = append(s.uplinks, u)
	if err := u.deferred.open(s.Store, r.deferredID); err != nil {
		return nil, fmt.Errorf("cannot read the deferred commands: %w", err)
	}
	return u, nil
}

func (s *Set) startConnections() {
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	for _, u := range s.uplinks {
		if !u.isConfigured() {
			continue
		}
		if err := s.local.checkVirtualHost(u.settings.VirtualHost); err != nil {
			u.reportError(err)
		}
		u.startConnections(ctx)
		s.goroutines.Go(func() { u.runDeferredRetries(ctx) })
		s.goroutines.Go(func() { u.runUnroutableRetries(ctx) })
	}
}

// Close disconnects. Unacknowledged messages stay in the backlogs.
func (s *Set) Close() {
	s.cancel()
	s.goroutines.Wait()
}

// Get returns the uplink with the given name, or nil.
func (s *Set) Get(name string) *Uplink {
	if i := slices.IndexFunc(s.uplinks, func(u *Uplink) bool { return u.Name() == name }); i >= 0 {
		return s.uplinks[i]
	}
	return nil
}

// MatchingUplinks returns the names of the uplinks that would forward an MQTT message on topic.
func (s *Set) MatchingUplinks(virtualHost string, topic []byte) (names []string) {
	for _, u := range s.uplinks {
		if u.settings.VirtualHost == virtualHost && u.settings.Up.matchTopic(topic) {
			names = append(names, u.Name())
		}
	}
	return names
}

// Name returns the uplink's name.
func (u *Uplink) Name() string { return u.settings.Name }

func (u *Uplink) isConfigured() bool { return len(u.endpoints) > 0 }

// shouldForward reports whether m matches an up filter and has not crossed the uplink.
func (u *Uplink) shouldForward(m *message.Message) bool {
	return u.settings.Up.matchMessage(m) && !u.hasCarried(m)
}

// enqueueLive adds m, the current message of tx, to the backlog, and counts it toward
// the live rate.
func (u *Uplink) enqueueLive(tx *store.Tx, m *message.Message) {
	u.enqueuedCount.Add(1)
	u.outbox.push(tx, m)
}

func (u *Uplink) countDrops(reason monitor.DropReason, count int64) {
	u.set.Monitor.Drop(reason, "uplink "+u.Name(), count)
}
