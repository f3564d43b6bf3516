package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// corruptions return the damaged contents of a file, or nil to delete it.
var corruptions = map[string]func(data []byte, r *rand.Rand) []byte{
	"zeroed":    func(data []byte, _ *rand.Rand) []byte { return make([]byte, len(data)) },
	"truncated": func(data []byte, r *rand.Rand) []byte { return data[:r.IntN(len(data))] },
	"emptied":   func([]byte, *rand.Rand) []byte { return []byte{} },
	"missing":   func([]byte, *rand.Rand) []byte { return nil },
	"flipped": func(data []byte, r *rand.Rand) []byte {
		data[r.IntN(len(data))] ^= 1 << r.IntN(8)
		return data
	},
}

// directoryImage is the files of a data directory, by relative path.
type directoryImage map[string][]byte

func readDirectoryImage(t testing.TB, dir string) directoryImage {
	files := directoryImage{}
	must.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || strings.HasPrefix(name, reserveDirectoryName) {
			return err
		}
		files[name], err = os.ReadFile(filepath.Join(dir, name))
		return err
	}))
	return files
}

func (files directoryImage) writeToTempDir(t testing.TB) string {
	dir := t.TempDir()
	for name, data := range files {
		must.NoError(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), vfs.DirectoryMode))
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), data, vfs.FileMode))
	}
	return dir
}

// createCrashedDirectory returns a killed store with a checkpoint, a renewed snapshot
// and a journal tail, and the payloads in its first queue.
func createCrashedDirectory(t *testing.T) (directoryImage, []string) {
	s := openTestStore(t, Options{SegmentSize: 2 << 10})
	var queuedPayloads []string
	for round := range 3 {
		s.closeStore()
		s.reopen()
		retained, drained := s.openQueue(1), s.openQueue(2)
		s.Set(Key{KindUser, 0, uint64(round)}, []byte("user"))
		for i, payload := range makePayloads(100*round, 9, 300) {
			must.NoError(t, s.Sync(s.publish(newMessage(payload), true, retained)))
			queuedPayloads = append(queuedPayloads, payload)
			if i == 5 {
				for range 3 {
					must.NoError(t, s.Sync(s.publish(newMessage(strings.Repeat("x", 2<<10)), true, drained)))
				}
				drained.drainPayloads()
				must.NoError(t, s.RunMaintenance())
			}
		}
	}
	s.stopGoroutines()
	s.writeWatermark(true) // as the monitor does within a second
	files := readDirectoryImage(t, s.options.Dir)
	must.NoError(t, s.closeFiles())
	s.Store = nil
	return files, queuedPayloads
}

func TestStoreSurvivesDamageToAnyOneFile(t *testing.T) {
	files, queuedPayloads := createCrashedDirectory(t)
	for name, data := range files {
		for corruptionName, corrupt := range corruptions {
			if len(data) == 0 {
				continue
			}
			t.Run(name+" "+corruptionName, func(t *testing.T) {
				t.Parallel()
				s := &testStore{t: t, options: Options{Dir: files.writeToTempDir(t), SegmentSize: 2 << 10}}
				path, corrupted := filepath.Join(s.options.Dir, name), corrupt(slices.Clone(data), rand.New(rand.NewPCG(uint64(len(data)), 0)))
				must.NoError(t, os.Remove(path))
				if corrupted != nil {
					must.NoError(t, os.WriteFile(path, corrupted, vfs.FileMode))
				}
				s.reopen()
				defer s.closeStore()
				users, actual := s.loadRecords(KindUser), s.openQueue(1).drainPayloads()
				if filepath.Ext(name) != ".seg" {
					must.Equal(t, len(users), 3)
					must.Equal(t, actual, queuedPayloads)
					must.Equal(t, s.openQueue(2).drainPayloads(), []string{})
					return
				}
				// A message may be lost only with the file that held it, and a
				// flipped bit loses one at most.
				unmatched := actual
				for _, payload := range queuedPayloads {
					if len(unmatched) > 0 && unmatched[0] == payload {
						unmatched = unmatched[1:]
					} else {
						must.Equal(t, bytes.Contains(data, []byte(payload)), true)
						must.Equal(t, len(s.Stats().Damage) > 0, true)
					}
				}
				must.Equal(t, unmatched, actual[len(actual):])
				must.Equal(t, corruptionName == "flipped" && len(actual) < len(queuedPayloads)-1, false)
			})
		}
	}
}

func TestDamagedSegmentIsQuarantined(t *testing.T) {
	s := openTestStore(t, Options{SegmentSize: 1 << 10})
	q := s.openQueue(1)
	for _, payload := range []string{"hit" + strings.Repeat(".", 1<<10), "next"} {
		must.NoError(t, s.Sync(s.publish(newMessage(payload), true, q)))
	}
	s.corruptPayload("hit")
	must.Equal(t, q.drainPayloads(), []string{"next"})
	s.closeStore()
	s.reopen()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, len(s.globFiles(segmentGlob+journal.DamagedSuffix)), 1)
}

func TestDamagedCheckpointIsRebuiltWhileRunning(t *testing.T) {
	for name, corrupt := range map[string]func(file *os.File, size int64) error{
		// Reading a mapping past the end of its file raises SIGBUS, as a bad sector does.
		"unreadable": func(file *os.File, _ int64) error { return file.Truncate(0) },
		// Badger skips a block that fails its checksum without an error.
		"bad block": func(file *os.File, _ int64) error {
			_, err := file.WriteAt([]byte("damage"), 8)
			return err
		},
		"bad footer": func(file *os.File, size int64) error {
			_, err := file.WriteAt([]byte("damage"), size-6)
			return err
		},
	} {
		for _, firstAccess := range []string{"read", "checkpoint"} {
			t.Run(name+" "+firstAccess, func(t *testing.T) {
				t.Parallel()
				s := openTestStore(t, Options{})
				payloads := makePayloads(0, 1000, 0)
				s.publishAll(s.openQueue(1), payloads...)
				s.setKilobyteRecords(400, "a") // so that the next checkpoint keeps this table
				s.closeStore()
				s.reopen()
				q := s.openQueue(1)
				payloads = append(payloads, "transient")
				s.publish(newMessage("transient"), false, q)
				must.NoError(t, s.RunMaintenance())

				for _, path := range s.globFiles("state/*.sst") {
					file := must.Get(os.OpenFile(path, os.O_WRONLY, 0))
					must.NoError(t, errors.Join(corrupt(file, must.Get(file.Stat()).Size()), file.Close()))
				}
				if firstAccess == "checkpoint" {
					must.NoError(t, s.RunMaintenance())
				}
				must.Equal(t, q.drainPayloads(), payloads)
				must.NoError(t, s.RunMaintenance())
				must.Equal(t, s.Stats().Damage[0].File, checkpoint.DirectoryName)
				must.Equal(t, len(s.loadRecords(KindUser)), 400)
			})
		}
	}
}

func TestLossOfCheckpointAndSnapshotRestoresNoDeletedValue(t *testing.T) {
	s := openTestStore(t, Options{SegmentSize: 1 << 10})
	index, _ := s.OpenIndex(1)
	filler := s.openQueue(2)
	fillSegments := func() {
		for range 2 {
			must.NoError(t, s.Sync(s.publish(newMessage(strings.Repeat("x", 1<<10)), true, filler)))
		}
	}
	var tx Tx
	for key, payload := range []string{"deleted", "pins the segment"} {
		tx.Publish(newMessage(payload))
		index.Put(&tx, uint64(key), 0)
	}
	s.Commit(&tx)
	fillSegments()
	index.Delete(&tx, 0)
	s.Commit(&tx)
	fillSegments()
	filler.drainPayloads()
	must.NoError(t, s.RunMaintenance())
	s.Set(Key{KindUser, 0, 1}, []byte("late"))
	s.closeStore()

	must.NoError(t, os.RemoveAll(filepath.Join(s.options.Dir, checkpoint.DirectoryName)))
	must.NoError(t, os.Remove(s.globFiles(journal.DirectoryName + "/*" + journal.SnapshotSuffix)[0]))
	s.reopen()
	index, _ = s.OpenIndex(1)
	found, _, err := index.Get([]uint64{0})
	must.NoError(t, err)
	must.Equal(t, len(found), 0)
	must.Equal(t, s.loadRecords(KindUser), map[uint64]string{1: "late"})
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, len(s.globFiles(segmentGlob+journal.DamagedSuffix)), 1)
}

func TestForeignFilesAreQuarantined(t *testing.T) {
	s, other := openTestStore(t, Options{}), openTestStore(t, Options{})
	s.publishAll(s.openQueue(1), "ours")
	other.publishAll(other.openQueue(1), "theirs")
	s.closeStore()
	other.closeStore()
	foreignPath := other.globFiles(segmentGlob)[0]
	must.NoError(t, os.Rename(foreignPath, filepath.Join(s.options.Dir, journal.DirectoryName, filepath.Base(foreignPath))))
	must.NoError(t, os.RemoveAll(filepath.Join(s.options.Dir, checkpoint.DirectoryName)))
	must.NoError(t, os.Rename(filepath.Join(other.options.Dir, checkpoint.DirectoryName), filepath.Join(s.options.Dir, checkpoint.DirectoryName)))
	s.reopen()
	must.Equal(t, s.openQueue(1).drainPayloads(), []string{"ours"})
	must.Equal(t, len(s.Stats().Damage), 2)
}

func TestLargeRecordAfterDamageIsReplayed(t *testing.T) {
	s := openTestStore(t, Options{})
	large := strings.Repeat("v", 1<<20)
	must.NoError(t, s.Sync(s.Set(Key{KindUser, 0, 1}, []byte("hit"))))
	s.Set(Key{KindUser, 0, 2}, []byte(large))
	s.crash()
	s.corruptPayload("hit")
	s.reopen()
	must.Equal(t, s.loadRecords(KindUser)[2] == large, true)
}

func TestDamagedRecordDoesNotPinSegment(t *testing.T) {
	const segmentSize = 4 << 10
	s := openTestStore(t, Options{SegmentSize: segmentSize})
	pinned, drained := s.openQueue(1), s.openQueue(2)
	old := makePayloads(0, 20, 0)
	for i, payload := range old {
		var tx Tx
		tx.Publish(newMessage(payload))
		pinned.withLock(func() { pinned.Push(&tx, 0, true) })
		tx.Set(Key{Kind: KindUser}, fmt.Appendf(nil, "record %d.", i))
		s.Commit(&tx)
		must.NoError(t, s.Sync(s.publish(newMessage(strings.Repeat("x", segmentSize)), true, drained)))
	}
	must.NoError(t, s.RunMaintenance())
	for i := range old {
		s.corruptPayload(fmt.Sprintf("record %d.", i))
	}
	drained.drainPayloads()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.Stats().JournalBytes < 5*segmentSize, true)
	must.Equal(t, pinned.drainPayloads(), old)
}

func TestBadSectorLosesOnlyItsMessages(t *testing.T) {
	const sectorSize = 4 << 10
	s, disk := openFaultyStore(t, Options{})
	payloads := makePayloads(0, 100, 1000)
	s.publishAll(s.openQueue(1), payloads...)
	s.closeStore()
	disk.setFault(func(op string, offset, n int64) error {
		if op == "read" && offset < 6*sectorSize && offset+n > 5*sectorSize {
			return syscall.EIO
		}
		return nil
	})
	s.reopen()
	actual := s.openQueue(1).drainPayloads()
	must.Equal(t, len(actual) >= 95 && len(actual) < 100, true)
	must.Equal(t, actual[len(actual)-1], payloads[99])
}
