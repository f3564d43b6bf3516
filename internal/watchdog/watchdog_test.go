package watchdog

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

const megabyte = 1 << 20

func openStore(t *testing.T, free *atomic.Int64) *store.Store {
	free.Store(1000 * megabyte)
	s, err := store.Open(store.Options{Dir: t.TempDir(), DiskSpace: func() (store.Space, error) {
		return store.Space{Total: 1000 * megabyte, Free: free.Load(), FreeInodes: 130}, nil // too few for a reserve
	}})
	must.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestMemoryAlarmIsRaisedAndCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free, used atomic.Int64
		s := openStore(t, &free)
		defer start(Options{Store: s, MemoryLimit: 100 * megabyte}, used.Load).Stop()
		for _, c := range []struct {
			percent  int64
			expected store.Backpressure
		}{{70, store.BackpressureNone}, {75, store.BackpressureAlarm}, {73, store.BackpressureAlarm}, {70, store.BackpressureNone}} {
			used.Store(c.percent * megabyte)
			time.Sleep(alarmCheckInterval + checkInterval)
			if actual := s.Backpressure(); actual != c.expected {
				t.Fatalf("at %d%% the pressure is %v, expected %v", c.percent, actual, c.expected)
			}
		}
	})
}

func TestBriefPeakRaisesNoMemoryAlarm(t *testing.T) {
	for percent, expected := range map[int64]store.Backpressure{75: store.BackpressureNone, 85: store.BackpressureAlarm} {
		synctest.Test(t, func(t *testing.T) {
			var free, used atomic.Int64
			s := openStore(t, &free)
			w := start(Options{Store: s, MemoryLimit: 100 * megabyte}, used.Load)
			defer w.Stop()
			time.Sleep(w.memoryInterval() / 2)
			for _, now := range []int64{percent, 70, percent, 70} {
				used.Store(now * megabyte)
				time.Sleep(w.memoryInterval())
			}
			if actual := s.Backpressure(); actual != expected {
				t.Errorf("after peaks of %d%% the pressure is %v, expected %v", percent, actual, expected)
			}
		})
	}
}

func TestExternalMemoryAlarmIsNotCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free, used atomic.Int64
		s := openStore(t, &free)
		defer start(Options{Store: s, MemoryLimit: 100 * megabyte}, used.Load).Stop()
		s.SetAlarm(store.AlarmMemory, true)
		time.Sleep(2 * alarmCheckInterval)
		if !IsMemoryAlarmRaised(s) {
			t.Error("the memory alarm was cleared")
		}
	})
}

func TestMemoryGaugeReportsLiveMemory(t *testing.T) {
	if used := newMemoryGauge().read(); used <= 0 || used > 1000*megabyte {
		t.Errorf("%d bytes are in use", used)
	}
}

func TestDiskAlarmDiscardsOnlyAbandonedBacklogs(t *testing.T) {
	for name, c := range map[string]struct {
		free      int64
		discarded []string
	}{
		"the largest is enough": {120, []string{"large"}},
		"both are needed":       {100, []string{"large", "small"}},
		"both are insufficient": {10, nil},
		"no disk alarm":         {200, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var free atomic.Int64
				s := openStore(t, &free)
				var discarded []string
				session := func(name string, size int64, offlineTime time.Duration) Backlog {
					return Backlog{
						Kind: "session", Name: name, Messages: 1, Bytes: size * megabyte, OfflineSince: s.Clock().Now().Add(-offlineTime),
						Discard: func(clock.Time) bool {
							discarded = append(discarded, name)
							free.Add(size * megabyte)
							return true
						},
					}
				}
				var log bytes.Buffer
				w := Start(Options{Store: s, Log: zerolog.New(&log), AbandonAfter: 2 * time.Minute, Backlogs: slices.Values([]Backlog{
					session("small", 10, 2*time.Hour), session("large", 30, 2*time.Hour), session("recent", 100, -2*time.Minute),
					{Kind: "queue", Name: "orders", Messages: 1, Bytes: 500 * megabyte},
				})})
				free.Store(c.free * megabyte)
				time.Sleep(2*time.Minute - time.Second)
				if free.Load() != c.free*megabyte {
					t.Error("time before the start counted as offline time")
				}
				time.Sleep(time.Minute)
				w.Stop()
				if !slices.Equal(discarded, c.discarded) {
					t.Errorf("ended %q, expected %q", discarded, c.discarded)
				}
				if named := strings.Count(log.String(), `"largest":[{"queue":"orders"`); (named == 1) != (c.free < 128) {
					t.Errorf("the log is %s", &log)
				}
			})
		})
	}
}

func TestNoBacklogIsDiscardedDuringBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free, discarded atomic.Int64
		s := openStore(t, &free)
		backup, err := s.NewBackup()
		must.NoError(t, err)
		defer Start(Options{Store: s, AbandonAfter: time.Second, Backlogs: slices.Values([]Backlog{{
			Messages: 1, Bytes: 500 * megabyte, OfflineSince: s.Clock().Now(),
			Discard: func(clock.Time) bool {
				discarded.Add(1)
				free.Add(500 * megabyte)
				return true
			},
		}})}).Stop()
		free.Store(100 * megabyte)
		time.Sleep(time.Minute)
		during := discarded.Load()
		backup.Close()
		time.Sleep(time.Minute)
		if during != 0 || discarded.Load() != 1 {
			t.Errorf("%d were ended during the backup, and %d in all", during, discarded.Load())
		}
	})
}
