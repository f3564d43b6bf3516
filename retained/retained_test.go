package retained

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// openTable returns a table, and a function that syncs the store and then simulates a
// crash.
func openTable(t *testing.T, dir string) (table *Table, crash func()) {
	s := must.Get(store.Open(store.Options{Dir: dir}))
	scheduler := clock.NewScheduler(s.Clock())
	crash = sync.OnceFunc(func() {
		scheduler.Close()
		must.Do(s.Sync(s.LastDurablePosition()))
		must.Do(s.Abandon())
	})
	t.Cleanup(crash)
	table = NewTable(s, scheduler, 7)
	must.NoError(t, Load(s, []*Table{table}))
	return table, crash
}

func (t *Table) publish(topic, payload string) {
	var tx store.Tx
	m := &message.Message{Topic: []byte(topic), Payload: []byte(payload), Retain: true}
	t.Lock()
	defer t.Unlock()
	tx.Publish(m)
	t.Set(&tx, m)
	t.store.Commit(&tx)
}

func readAllValues(s *Stream) map[string]string {
	all := map[string]string{}
	for batch := must.Get(s.Next()); len(batch) > 0; batch = must.Get(s.Next()) {
		for _, m := range batch {
			all[string(m.Topic)] = string(m.Payload)
			m.Release()
		}
	}
	return all
}

func expectValues(t *testing.T, s *Stream, expected map[string]string) {
	t.Helper()
	if actual := readAllValues(s); !maps.Equal(actual, expected) {
		t.Fatalf("actual %v, expected %v", actual, expected)
	}
}

func TestConcurrentSetsAndDeletesSurviveCrash(t *testing.T) {
	dir := t.TempDir()
	table, crash := openTable(t, dir)
	var writers sync.WaitGroup
	for seed := range uint64(4) {
		writers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for i := range 2000 {
				if topic := fmt.Sprint("t/", rng.IntN(20)); rng.IntN(3) == 0 {
					table.Delete([]byte(topic))
				} else {
					table.publish(topic, fmt.Sprint(seed, i))
				}
			}
		})
	}
	writers.Wait()
	before := readAllValues(table.Browse("#", nil))
	crash()
	table, _ = openTable(t, dir)
	expectValues(t, table.Browse("#", nil), before)
	if table.Len() != len(before) {
		t.Fatalf("%d topics have %d messages", table.Len(), len(before))
	}
}

func TestStreamExcludesLaterValues(t *testing.T) {
	table, _ := openTable(t, t.TempDir())
	for _, topic := range []string{"$own", "kept", "replaced", "deleted", "recreated"} {
		table.publish(topic, "old")
	}
	var stream *Stream
	table.Subscribe("+", func(s *Stream) { stream = s })
	for _, change := range [][2]string{{"replaced", "new"}, {"deleted", ""}, {"recreated", ""}, {"recreated", "new"}, {"added", "new"}} {
		table.publish(change[0], change[1])
	}
	expectValues(t, stream, map[string]string{"kept": "old"})
	table.Subscribe("nothing/#", func(s *Stream) {
		if s != nil {
			t.Error("a filter without a match has a stream")
		}
	})
}

func TestSubscribeBoundsInitialScan(t *testing.T) {
	table, _ := openTable(t, t.TempDir())
	for i := range 5000 {
		table.publish(fmt.Sprintf("%04d/a", i), "other")
	}
	table.publish("4999/x", "last")
	var stream *Stream
	table.Subscribe("+/x", func(s *Stream) { stream = s })
	if actual, expected := string(stream.lastTopic), fmt.Sprintf("%04d/a", initialScanTopics-1); actual != expected {
		t.Fatalf("the initial scan ended at %q, expected %q", actual, expected)
	}
	expectValues(t, stream, map[string]string{"4999/x": "last"})
	table.Subscribe("2500/x", func(s *Stream) {
		if s != nil {
			t.Error("a plain topic without a message has a stream")
		}
	})
}

func TestBrowseAndDrop(t *testing.T) {
	dir := t.TempDir()
	table, crash := openTable(t, dir)
	for _, topic := range []string{"$own", "a", "b"} {
		table.publish(topic, "x")
	}
	expectValues(t, table.Browse("#", nil), map[string]string{"$own": "x", "a": "x", "b": "x"})
	expectValues(t, table.Browse("#", []byte("a")), map[string]string{"b": "x"})
	table.Drop()
	crash()
	table, _ = openTable(t, dir)
	if table.Len() != 0 {
		t.Fatalf("%d topics are left", table.Len())
	}
}
