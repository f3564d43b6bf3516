package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

const segmentGlob = journal.DirectoryName + "/*.seg"

// corruptPayload flips a bit of payload in its segment.
func (s *testStore) corruptPayload(payload string) {
	for _, name := range s.globFiles(segmentGlob) {
		data, err := os.ReadFile(name)
		must.NoError(s.t, err)
		if i := bytes.Index(data, []byte(payload)); i >= 0 {
			data[i] ^= 1
			must.NoError(s.t, os.WriteFile(name, data, vfs.FileMode))
			return
		}
	}
	s.t.Fatalf("%q is in no segment", payload)
}

func TestRecordsAfterTornWriteAreTruncated(t *testing.T) {
	synctest.Test(t, testTornWrite) // with fake time, no timer fsyncs between two records
}

func testTornWrite(t *testing.T) {
	s := openTestStore(t, Options{})
	q := s.openQueue(1)
	must.NoError(t, s.Sync(s.publish(newMessage("synced"), true, q)))
	s.publishAll(q, "torn", "after")
	s.crash()
	s.corruptPayload("torn")
	s.reopen()
	q = s.openQueue(1)
	s.publishAll(q, "next")
	s.crash()
	s.reopen()
	must.Equal(t, s.openQueue(1).drainPayloads(), []string{"synced", "next"})
	must.Equal(t, s.Stats().Damage, nil)
	must.Equal(t, len(s.globFiles(journal.DirectoryName+"/*"+journal.TornSuffix)), 1)
}

func TestZerosFromTornWriteAreNotReportedAsDamage(t *testing.T) {
	const segmentSize = 4096
	s := openTestStore(t, Options{SegmentSize: segmentSize})
	pinned := makePayloads(0, 1, 3000)
	s.publishAll(s.openQueue(1), pinned...)
	s.crash()
	must.NoError(t, os.Truncate(s.globFiles(segmentGlob)[0], 3*segmentSize)) // a long write, of which only the new size was persisted
	s.reopen()
	s.openQueue(1)
	drained := s.openQueue(2)
	for _, payload := range makePayloads(0, 20, 1500) {
		must.NoError(t, s.Sync(s.publish(newMessage(payload), true, drained)))
	}
	drained.drainPayloads()
	must.NoError(t, s.RunMaintenance()) // which deletes the segments that follow the first
	s.closeStore()
	report, err := Check(s.options.Dir)
	must.NoError(t, err)
	must.Equal(t, report.Damage, nil)
	s.reopen()
	must.Equal(t, s.openQueue(1).drainPayloads(), pinned)
}

func TestDamageLosesOnlyAffectedMessage(t *testing.T) {
	for name, stop := range map[string]func(*testStore){"in the tail": (*testStore).crash, "before the checkpoint": (*testStore).closeStore} {
		t.Run(name, func(t *testing.T) {
			s := openTestStore(t, Options{})
			q := s.openQueue(1)
			for _, payload := range []string{"before", "hit", "after"} {
				must.NoError(t, s.Sync(s.publish(newMessage(payload), true, q)))
			}
			stop(s)
			s.corruptPayload("hit")
			s.reopen()
			must.Equal(t, s.openQueue(1).drainPayloads(), []string{"before", "after"})
			must.Equal(t, s.Stats().LostMessages, 1)
		})
	}
}

func TestMissingCheckpointIsRebuilt(t *testing.T) {
	s := openTestStore(t, Options{SegmentSize: 4 << 10})
	s.Set(Key{KindUser, 0, 1}, []byte("deleted"))
	s.Set(Key{KindUser, 0, 2}, []byte("old"))
	id := s.NewIDs(2)
	retained, drained := s.openQueue(id), s.openQueue(id+1)
	s.publishAll(retained, "first")
	for i, payload := range makePayloads(0, 40, 1000) {
		must.NoError(t, s.Sync(s.publish(newMessage(payload), true, drained)))
		drained.drainPayloads()
		if i == 10 {
			s.Delete(Key{KindUser, 0, 1})
			s.Set(Key{KindUser, 0, 2}, []byte("new"))
		}
	}
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, len(s.globFiles(journal.DirectoryName+"/*"+journal.SnapshotSuffix)), 1)
	s.Set(Key{KindUser, 0, 3}, []byte("late"))
	s.publishAll(retained, "second")
	s.closeStore()

	must.NoError(t, os.RemoveAll(filepath.Join(s.options.Dir, checkpoint.DirectoryName)))
	s.reopen()
	must.Equal(t, s.loadRecords(KindUser), map[uint64]string{2: "new", 3: "late"})
	must.Equal(t, s.openQueue(id).drainPayloads(), []string{"first", "second"})
	must.Equal(t, s.NewIDs(1) > id+1, true)
	must.Equal(t, len(s.Stats().Damage), 1)
}

func TestRecoveredFlagIsSetOnlyByCrash(t *testing.T) {
	s := openTestStore(t, Options{})
	s.publishAll(s.openQueue(1), "before the crash")
	s.crash()
	s.reopen()
	s.publishAll(s.openQueue(1), "after it")
	s.closeStore()
	s.reopen()
	q := s.openQueue(1)
	for _, recovered := range []bool{true, false} {
		item, _, _ := q.takeNext()
		must.Equal(t, item.Recovered(), recovered)
	}
}

func TestRelocationReclaimsPinnedSegments(t *testing.T) {
	const segmentSize = 16 << 10
	s := openTestStore(t, Options{SegmentSize: segmentSize})
	pinned, drained := s.openQueue(1), s.openQueue(2)
	old := makePayloads(0, 100, 10)
	for _, payload := range old {
		s.publishAll(pinned, payload)
		must.NoError(t, s.Sync(s.publish(newMessage(strings.Repeat("x", segmentSize)), true, drained)))
		drained.drainPayloads()
	}
	must.NoError(t, s.RunMaintenance())
	if size := s.Stats().JournalBytes; size > 5*segmentSize {
		t.Errorf("the journal has %d bytes, expected at most %d", size, 5*segmentSize)
	}
	s.crash()
	s.reopen()
	must.Equal(t, s.openQueue(1).drainPayloads(), old)
}

func TestFanOutMessagesAreNotRelocatedRepeatedly(t *testing.T) {
	s := openTestStore(t, Options{SegmentSize: 4 << 10})
	queues := make([]*testQueue, 500)
	for i := range queues {
		queues[i] = s.openQueue(ID(1<<40 + uint64(i)))
	}
	for range 20 {
		must.NoError(t, s.Sync(s.publish(newMessage("small"), true, queues...)))
	}
	end := s.LastDurablePosition()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.LastDurablePosition(), end)
}

func TestLockedDataDirectoryIsRefused(t *testing.T) {
	_, err := Open(openTestStore(t, Options{}).options)
	must.Equal(t, errors.Is(err, ErrLocked), true)
}

func TestNewerFormatIsRefusedUnmodified(t *testing.T) {
	dir := t.TempDir()
	must.NoError(t, os.WriteFile(filepath.Join(dir, formatFileName), []byte("wrenmq data format 99\n"), vfs.FileMode))
	_, err := Open(Options{Dir: dir})
	must.ErrorContains(t, err, "format 99")
	entries, err := os.ReadDir(dir)
	must.NoError(t, err)
	must.Equal(t, slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != formatFileName }), false)
}
