package store

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
)

// modelMessage is what a queue should hold.
type modelMessage struct {
	number          int
	payload         string
	durable         bool
	mark, savedMark uint32
	item            Item // while taken
}

type modelQueue struct {
	*testQueue
	id           ID
	ready, taken []modelMessage
}

// model runs random operations against a store and against plain slices and maps.
type model struct {
	*testStore
	rand    *rand.Rand
	queues  []*modelQueue
	indexID ID
	index   *Index
	indexed map[uint64]string
	stored  map[uint64]string
	count   int
}

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			m := &model{
				testStore: openTestStore(t, Options{SegmentSize: 8 << 10, MaxDirtyBytes: 16 << 10 << (seed % 3), CompactEvery: seed % 2 * 9}),
				rand:      rand.New(rand.NewPCG(seed, 1)), indexed: map[uint64]string{}, stored: map[uint64]string{},
			}
			m.indexID = m.NewIDs(1)
			m.index, _ = m.OpenIndex(m.indexID)
			for range 3 {
				m.addQueue()
			}
			for range 700 {
				m.runStep()
			}
			m.restart()
			for _, q := range m.queues {
				m.takeMessages(q, len(q.ready))
			}
			for _, d := range m.Stats().Damage {
				must.Equal(t, d.File, checkpoint.DirectoryName)
			}
		})
	}
}

func (m *model) addQueue() {
	id := m.NewIDs(1)
	m.queues = append(m.queues, &modelQueue{testQueue: m.openQueue(id), id: id})
}

// unload keeps all idle queues unloaded during a checkpoint, which packs the short
// ones and may relocate their messages.
func (m *model) unload() {
	var unloaded []*modelQueue
	for _, q := range m.queues {
		hasUnsavedMark := slices.ContainsFunc(q.ready, func(msg modelMessage) bool { return msg.mark != msg.savedMark })
		q.withLock(func() {
			q.ReleaseCache()
			if !hasUnsavedMark && q.Unload() {
				unloaded = append(unloaded, q)
			}
		})
	}
	m.runMaintenance()
	for _, q := range unloaded {
		count, _ := m.UnloadedCounts(q.id)
		must.Equal(m.t, count, int64(len(q.ready)))
		q.testQueue = m.openQueue(q.id)
	}
}

func (m *model) runMaintenance() {
	if m.rand.IntN(3) == 0 {
		m.markCheckpointDamaged()
	}
	must.NoError(m.t, m.RunMaintenance())
}

func (m *model) nextPayload() string {
	m.count++
	return fmt.Sprint(m.count) + strings.Repeat(".", m.rand.IntN(100))
}

// pickCount returns mostly a small number, and sometimes more than a page.
func (m *model) pickCount() int { return 1 + m.rand.IntN([]int{3, 3, 30, 30, 600}[m.rand.IntN(5)]) }

func (m *model) runStep() {
	i := m.rand.IntN(len(m.queues))
	q := m.queues[i]
	switch n := m.rand.IntN(200); {
	case n < 50:
		m.publishTo(m.queues[i : i+1+m.rand.IntN(len(m.queues)-i)])
	case n < 95:
		m.takeMessages(q, min(m.pickCount(), len(q.ready)))
	case n < 135:
		_, items := m.pickTaken(q)
		q.withLock(func() { q.Remove(items...) })
	case n < 150:
		m.requeue(q)
	case n < 175:
		m.editIndex()
	case n < 185:
		m.editRecord()
	case n < 188:
		q.withLock(q.ReleaseCache)
	case n < 191:
		m.unload()
	case n < 195:
		m.runMaintenance()
	case n < 197:
		q.withLock(func() {
			purged, _ := q.Purge()
			must.Equal(m.t, purged, int64(len(q.ready)))
		})
		q.ready = nil
	case n < 198:
		q.withLock(func() {
			q.Drop()
			for _, taken := range q.taken {
				q.Requeue(taken.item)
			}
		})
		m.queues = slices.Delete(m.queues, i, i+1)
		m.addQueue()
	default:
		m.restart()
	}
	for _, q := range m.queues {
		var bytes int64
		for _, r := range q.ready {
			bytes += int64(len(r.payload))
		}
		q.withLock(func() { must.Equal(m.t, messageCounts{q.Len(), q.Bytes()}, messageCounts{int64(len(q.ready)), bytes}) })
	}
}

func (m *model) publishTo(queues []*modelQueue) {
	transient := m.rand.IntN(3)
	for range m.pickCount() {
		next := modelMessage{payload: m.nextPayload(), number: m.count, durable: m.rand.IntN(2) >= transient}
		var targets []*testQueue
		for _, q := range queues {
			q.ready, targets = append(q.ready, next), append(targets, q.testQueue)
		}
		m.publish(newMessage(next.payload), next.durable, targets...)
	}
}

func (m *model) takeMessages(q *modelQueue, n int) {
	for _, expected := range q.ready[:n] {
		item, payload, _ := q.takeNext()
		must.Equal(m.t, payload, expected.payload)
		must.Equal(m.t, item.Mark, expected.mark)
		expected.item = item
		q.taken = append(q.taken, expected)
	}
	q.ready = q.ready[n:]
}

// pickTaken removes all taken messages from the model, or all but a few, and returns them.
func (m *model) pickTaken(q *modelQueue) (picked []modelMessage, items []Item) {
	all := m.rand.IntN(4) == 0
	q.taken = slices.DeleteFunc(q.taken, func(taken modelMessage) bool {
		if !all && m.rand.IntN(20) == 0 {
			return false
		}
		picked, items = append(picked, taken), append(items, taken.item)
		return true
	})
	return picked, items
}

func (q *modelQueue) restoreReady(messages []modelMessage) {
	q.ready = slices.Concat(q.ready, messages)
	slices.SortFunc(q.ready, func(a, b modelMessage) int { return cmp.Compare(a.number, b.number) })
}

func (m *model) requeue(q *modelQueue) {
	picked, items := m.pickTaken(q)
	q.withLock(func() {
		for i := range items {
			items[i].Mark++
			picked[i].mark++
			if m.rand.IntN(2) == 0 {
				q.SaveMark(&items[i])
				picked[i].savedMark = picked[i].mark
			}
		}
		q.Requeue(items...)
	})
	q.restoreReady(picked)
}

func (m *model) editIndex() {
	var tx Tx
	var keys []uint64
	for range m.pickCount() {
		key := m.rand.Uint64N(2000)
		keys = append(keys, key)
		if m.rand.IntN(3) == 0 {
			delete(m.indexed, key)
			m.index.Delete(&tx, key)
		} else {
			m.indexed[key] = m.nextPayload()
			tx.Publish(newMessage(m.indexed[key]))
			m.index.Put(&tx, key, 0)
		}
	}
	m.Commit(&tx)

	keys = append(keys[:min(len(keys), 20)], 5, 6, 7, 300, 301)
	found, doneCount, err := m.index.Get(keys)
	must.NoError(m.t, err)
	must.Equal(m.t, doneCount, len(keys))
	for _, key := range keys {
		if payload, ok := m.indexed[key]; ok {
			must.Equal(m.t, string(found[0].Message.Payload), payload)
			found = found[1:]
		}
	}
	must.Equal(m.t, len(found), 0)
}

func (m *model) editRecord() {
	key := Key{Kind: KindUser, Item: m.rand.Uint64N(20)}
	if m.rand.IntN(3) == 0 {
		delete(m.stored, key.Item)
		m.Delete(key)
		return
	}
	var tx Tx
	set := tx.Set
	if _, exists := m.stored[key.Item]; !exists && m.rand.IntN(2) == 0 {
		set = tx.Create
	}
	m.stored[key.Item] = strings.Repeat("v", []int{0, 10, checkpoint.ChunkSize, 40_000}[m.rand.IntN(4)])
	set(key, []byte(m.stored[key.Item]))
	m.Commit(&tx)
}

func (m *model) restart() {
	if m.rand.IntN(3) == 0 {
		m.closeStore()
	} else {
		m.crash()
	}
	if m.rand.IntN(3) == 0 {
		must.NoError(m.t, os.RemoveAll(filepath.Join(m.options.Dir, checkpoint.DirectoryName)))
	}
	m.reopen()
	for _, q := range m.queues {
		q.restoreReady(q.taken)
		q.testQueue, q.taken = m.openQueue(q.id), nil
		q.ready = slices.DeleteFunc(q.ready, func(r modelMessage) bool { return !r.durable })
		for i := range q.ready {
			q.ready[i].mark = q.ready[i].savedMark
		}
	}
	var count int64
	m.index, count = m.OpenIndex(m.indexID)
	must.Equal(m.t, count, int64(len(m.indexed)))
	must.Equal(m.t, m.DropUnopened(), 0)
	must.Equal(m.t, m.loadRecords(KindUser), m.stored)

	actual := map[uint64]string{}
	for first := uint64(0); ; {
		found, err := m.index.Range(first, maxListKey, 100)
		must.NoError(m.t, err)
		if len(found) == 0 {
			break
		}
		for _, f := range found {
			actual[f.Key], first = string(f.Message.Payload), f.Key+1
		}
	}
	must.Equal(m.t, maps.Equal(actual, m.indexed), true)
}
