package session

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/retained"
)

// Client-visible behavior is tested in package mqtt, with packet scripts.

type stubHost struct{ Host }

func (stubHost) OnDisconnect(string, *auth.User, Peer, string) {}
func (stubHost) Limits(string) *Limits                         { return nil }

func withRegistry(t *testing.T, test func(r *Registry)) {
	synctest.Test(t, func(t *testing.T) {
		dir, m := t.TempDir(), monitor.New(zerolog.Nop())
		s := must.Get(store.Open(store.Options{Dir: dir}))
		defer s.Close()
		scheduler, users := clock.NewScheduler(s.Clock()), must.Get(auth.Open(auth.Options{Store: s, Dir: dir, Monitor: m}))
		defer scheduler.Close()
		defer users.Close()
		id := s.NewIDs(1)
		test(NewRegistry(Options{
			Store: s, Scheduler: scheduler, Monitor: m, Users: users, Host: stubHost{}, ID: id,
			Retained: retained.NewTable(s, scheduler, id),
		}))
	})
}

// recordingLink is a Link that records its deliveries.
type recordingLink struct {
	Link
	woken chan struct{}

	mu       sync.Mutex
	unacked  []uint16
	payloads []string
}

func (l *recordingLink) Congested() bool { return false }
func (l *recordingLink) Peer() Peer      { return Peer{} }
func (l *recordingLink) Evict(Eviction)  {}

func (l *recordingLink) Wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *recordingLink) Send(d *Delivery) (monitor.DropReason, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unacked, l.payloads = append(l.unacked, d.PacketID), append(l.payloads, string(d.Message.Payload))
	return 0, true
}

func (l *recordingLink) acknowledge(s *Session) int {
	l.mu.Lock()
	ids := l.unacked
	l.unacked = nil
	l.mu.Unlock()
	s.HandlePubacks(ids)
	s.Resume()
	return len(ids)
}

func connect(r *Registry, clientID string, expiry uint32) (*Session, *recordingLink) {
	l := &recordingLink{woken: make(chan struct{}, 1)}
	for ; ; <-l.woken {
		if a, err := r.Connect(&Request{Link: l, ClientID: clientID, User: r.Users.UserByID(auth.SetupID), Expiry: expiry, Window: 8}); err == nil {
			a.Session.Start()
			return a.Session, l
		}
	}
}

func publish(r *Registry, payload string) { publishWithExpiry(r, payload, 0) }

func publishWithExpiry(r *Registry, payload string, expires clock.Time) {
	var route Route
	var tx store.Tx
	m := &message.Message{QoS: 1, Topic: []byte("t"), Payload: []byte(payload), Arrived: r.Scheduler.Now(), Expires: expires}
	route.Find(r, m.Topic, false)
	tx.Publish(m)
	route.Push(&tx, &Publish{Message: m, Topic: m.Topic, QoS: m.QoS}, false)
	r.Store.Commit(&tx)
}

func TestIdleSessionReleasesDeliveryState(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		for _, expiry := range []uint32{0, 60} {
			s, l := connect(r, fmt.Sprint(expiry), expiry)
			s.Subscribe(Subscription{Filter: "t", QoS: 1}, true)
			for range 20 {
				publish(r, "x")
			}
			for synctest.Wait(); l.acknowledge(s) > 0; {
				synctest.Wait()
			}
			time.Sleep(2 * maintenanceDelay)
			s.mu.Lock()
			if s.delivery != nil {
				t.Errorf("with expiry %d the session holds %+v", expiry, s.delivery)
			}
			s.mu.Unlock()
		}
	})
}

func TestOfflineSessionUnloadsBacklog(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		s, l := connect(r, "sleeper", NeverExpires)
		s.Subscribe(Subscription{Filter: "t", QoS: 1}, true)
		expect := func(queued int64) {
			t.Helper()
			synctest.Wait()
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.delivery != nil || s.summarize().Queued != queued {
				t.Fatalf("the session holds %+v and %d messages, expected no delivery state and %d", s.delivery, s.summarize().Queued, queued)
			}
		}
		publishWithExpiry(r, "expiring", r.Scheduler.Now().Add(time.Hour))
		publish(r, "sent")
		synctest.Wait()
		sentPacketIDs := l.unacked
		s.Disconnect("", DiscardWill)
		expect(2)
		publishWithExpiry(r, "brief", r.Scheduler.Now().Add(time.Minute))
		publish(r, "new")
		expect(4)
		time.Sleep(2 * time.Hour)
		expect(4) // the first has been sent, so it no longer expires, and a sweep stops there

		s, l = connect(r, "sleeper", NeverExpires)
		synctest.Wait()
		if !slices.Equal(l.payloads, []string{"expiring", "sent", "new"}) || !slices.Equal(l.unacked[:2], sentPacketIDs) {
			t.Fatalf("the client received %q as %v, after %v", l.payloads, l.unacked, sentPacketIDs)
		}
		l.acknowledge(s)
		s.Disconnect("", DiscardWill)
		publishWithExpiry(r, "brief", r.Scheduler.Now().Add(time.Minute))
		expect(1)
		time.Sleep(2 * time.Minute)
		expect(0)
	})
}

// Publishers, and connections that take each other's sessions, all run at once.
func TestConcurrentUseLosesNothing(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		const publishers, messageCount = 3, 500
		filters := []string{"t", "$share/g/t", "$share/g/t"}
		var mu sync.Mutex
		actual := map[[2]string]bool{}
		runConnection := func(i int, whileConnected func(*Session, *recordingLink)) {
			s, l := connect(r, fmt.Sprint(i), 60)
			s.Subscribe(Subscription{Filter: filters[i], QoS: 1}, true)
			whileConnected(s, l)
			s.Disconnect("", DiscardWill)
			mu.Lock()
			defer mu.Unlock()
			for _, payload := range l.payloads {
				actual[[2]string{filters[i], payload}] = true
			}
		}
		for i := range filters {
			runConnection(i, func(*Session, *recordingLink) {})
		}
		var all sync.WaitGroup
		for p := range publishers {
			all.Go(func() {
				for i := range messageCount {
					publish(r, fmt.Sprint(p, i))
				}
			})
			all.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(p), 0))
				for range messageCount {
					runConnection(rng.IntN(len(filters)), func(s *Session, l *recordingLink) {
						s.Subscribe(Subscription{Filter: "+"}, true)
						s.Unsubscribe("+")
						l.acknowledge(s)
						r.Info("0")
					})
				}
			})
		}
		all.Wait()
		for i := range filters {
			runConnection(i, func(s *Session, l *recordingLink) {
				for synctest.Wait(); l.acknowledge(s) > 0; {
					synctest.Wait()
				}
			})
		}
		if len(actual) != 2*publishers*messageCount {
			t.Fatalf("%d of %d messages arrived", len(actual), 2*publishers*messageCount)
		}
	})
}

func TestRouteReleasesEndedSessions(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		var route Route
		s, _ := connect(r, "s", 0)
		s.Subscribe(Subscription{Filter: "t"}, false)
		route.Find(r, []byte("t"), false)
		s.Disconnect("", DiscardWill)
		weakSession := weak.Make(s)
		route.EndBatch(r.Monitor)
		runtime.GC()
		if weakSession.Value() != nil {
			t.Error("the session is still in memory")
		}
		runtime.KeepAlive(&route)
	})
}

func TestTakeoverWaiterLimit(t *testing.T) {
	withRegistry(t, func(r *Registry) {
		s, _ := connect(r, "s", 0)
		request := Request{Link: &recordingLink{}, ClientID: "s", User: s.User()}
		for i := range maxTakeoverWaiters + 1 {
			expected := ErrTakeoverPending
			if i == maxTakeoverWaiters {
				expected = ErrTooManyTakeovers
			}
			if _, err := r.Connect(&request); !errors.Is(err, expected) {
				t.Fatalf("waiter %d: actual %v, expected %v", i, err, expected)
			}
		}
		s.Disconnect("", DiscardWill)
		must.Get(r.Connect(&request))
	})
}
