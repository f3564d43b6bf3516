package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
)

// testStore is a store that a test can close and reopen.
type testStore struct {
	*Store
	t       testing.TB
	options Options
}

func openTestStore(t testing.TB, options Options) *testStore {
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	s := &testStore{t: t, options: options}
	s.reopen()
	t.Cleanup(func() {
		if s.Store != nil {
			must.NoError(t, s.Close())
		}
	})
	return s
}

func (s *testStore) reopen() {
	s.t.Helper()
	opened, err := Open(s.options)
	must.NoError(s.t, err)
	s.Store = opened
}

func (s *testStore) closeStore() {
	s.t.Helper()
	err := s.Close()
	s.Store = nil
	must.NoError(s.t, err)
}

// crash fsyncs, as if everything had been acknowledged, and stops without a checkpoint.
func (s *testStore) crash() {
	s.t.Helper()
	err := errors.Join(s.Sync(s.LastDurablePosition()), s.Abandon())
	s.Store = nil
	must.NoError(s.t, err)
}

func (s *testStore) getJournalEnd() Position {
	s.memtable.Lock()
	defer s.memtable.Unlock()
	return s.journal.End()
}

// markCheckpointDamaged makes the next maintenance run rebuild the checkpoint.
func (s *testStore) markCheckpointDamaged() { _ = s.checkpointer.getDB().MarkDamaged("simulated") }

// countTables returns the number and the total size of Badger's tables on disk.
func (s *testStore) countTables() (count int, size int64) {
	for _, path := range s.globFiles("state/*.sst") {
		count++
		size += must.Get(os.Stat(path)).Size()
	}
	return count, size
}

func (s *testStore) globFiles(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(s.options.Dir, pattern))
	must.NoError(s.t, err)
	return names
}

func (s *testStore) loadRecords(kind Kind) map[uint64]string {
	found := map[uint64]string{}
	must.NoError(s.t, s.Load(kind, func(key Key, value []byte) error {
		found[key.Item] = string(value)
		return nil
	}))
	return found
}

func newMessage(payload string) *message.Message {
	return &message.Message{QoS: 1, Topic: []byte("t"), Payload: []byte(payload)}
}

func makePayloads(first, count, size int) []string {
	payloads := make([]string, count)
	for i := range payloads {
		payloads[i] = fmt.Sprint(first+i) + strings.Repeat(".", size)
	}
	return payloads
}

// testQueue is a minimal Owner of a backlog.
type testQueue struct {
	sync.Mutex
	*Backlog
	t          testing.TB
	dispatched chan struct{}
}

func (s *testStore) openQueue(id ID) *testQueue {
	q := &testQueue{t: s.t, dispatched: make(chan struct{}, 1)}
	q.Backlog = s.OpenBacklog(id, q)
	return q
}

func (q *testQueue) Dispatch() {
	select {
	case q.dispatched <- struct{}{}:
	default:
	}
}

func (q *testQueue) withLock(action func()) {
	q.Lock()
	defer q.Unlock()
	action()
}

func (s *testStore) publish(m *message.Message, durable bool, queues ...*testQueue) Position {
	var tx Tx
	tx.Publish(m)
	for _, q := range queues {
		q.withLock(func() { q.Push(&tx, 0, durable) })
	}
	return s.Commit(&tx)
}

func (s *testStore) publishAll(q *testQueue, payloads ...string) {
	for _, payload := range payloads {
		s.publish(newMessage(payload), true, q)
	}
}

// waitUntil evaluates condition under the lock, and again after each Dispatch, until it is true.
func (q *testQueue) waitUntil(condition func() bool) {
	q.t.Helper()
	for {
		var isTrue bool
		q.withLock(func() { isTrue = condition() })
		if isTrue {
			return
		}
		must.Receive(q.t, q.dispatched)
	}
}

// takeNext takes the next item, or returns false if there is none.
func (q *testQueue) takeNext() (item Item, payload string, ok bool) {
	q.t.Helper()
	q.waitUntil(func() bool {
		if first := q.Peek(); first != nil {
			payload, ok = string(first.Message().Payload), true
			item = q.Take()
		}
		return ok || q.Len() == 0
	})
	return item, payload, ok
}

func (q *testQueue) drainPayloads() []string {
	q.t.Helper()
	payloads := []string{}
	for item, payload, ok := q.takeNext(); ok; item, payload, ok = q.takeNext() {
		payloads = append(payloads, payload)
		q.withLock(func() { q.Remove(item) })
	}
	return payloads
}
