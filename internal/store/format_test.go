package store

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
	"github.com/wrenmq/wrenmq/internal/varint"
)

func TestFormatFileVersions(t *testing.T) {
	dataDir := vfs.Dir(t.TempDir())
	readVersion := func(text []byte) (int, error) {
		must.NoError(t, os.WriteFile(dataDir.Path(formatFileName), text, vfs.FileMode))
		return readFormatVersion(dataDir)
	}
	for version := 1; version <= FormatVersion; version++ {
		must.Equal(t, must.Get(readVersion(encodeFormatFile(version))), version)
		for bit := range 8 * len(encodeFormatFile(version)) {
			damaged := encodeFormatFile(version)
			damaged[bit/8] ^= 1 << (bit % 8)
			must.Equal(t, must.Get(readVersion(damaged)), 0)
		}
	}
	for _, text := range []string{"wrenmq data format 03\n", "wrenmq data format 4\n"} {
		_, err := readVersion([]byte(text))
		must.ErrorContains(t, err, fmt.Sprint("supports formats up to ", FormatVersion))
	}
}

func TestFormatFileIsMigratedBeforeAnyOtherWrite(t *testing.T) {
	s, disk := openFaultyStore(t, Options{})
	s.publishAll(s.openQueue(1), "kept")
	s.crash()
	dataDir := vfs.Dir(s.options.Dir)
	// These are what a power cut during an earlier attempt may have left.
	for _, tempContents := range []string{"", "wrenmq da", "\x00\x00\x00", "wrenmq data format 2\n"} {
		must.NoError(t, os.WriteFile(dataDir.Path(formatFileName), encodeFormatFile(1), vfs.FileMode))
		must.NoError(t, os.WriteFile(dataDir.Path(formatFileName+".new"), []byte(tempContents), vfs.FileMode))
		before := readDirectoryImage(t, s.options.Dir)
		must.Equal(t, must.Get(Check(s.options.Dir)).Messages, 1)
		must.Equal(t, reflect.DeepEqual(readDirectoryImage(t, s.options.Dir), before), true)

		checkVersion := func() error {
			if version, err := readFormatVersion(dataDir); version != FormatVersion {
				return fmt.Errorf("format is %d at a write, expected %d: %w", version, FormatVersion, err)
			}
			return nil
		}
		s.options.Step = checkVersion
		disk.setFault(func(string, int64, int64) error { return checkVersion() })
		s.reopen()
		must.Equal(t, s.HasMessages(1), true)
		must.Equal(t, s.globFiles(formatFileName+"*"), []string{dataDir.Path(formatFileName)})
		s.crash()
	}
}

func TestBatchHeadersAreSkippedOnReplayAndRelocation(t *testing.T) {
	const segmentSize = 4 << 10
	s := openTestStore(t, Options{SegmentSize: segmentSize})
	pinned, drained := s.openQueue(1), s.openQueue(2)
	payloads := makePayloads(0, 10, 0)
	var expected []journal.BatchHeader
	for i, payload := range payloads {
		expected = append(expected, journal.BatchHeader{Term: 7, Index: 1<<40 + uint64(i)})
		s.memtable.Lock()
		s.journal.AppendBatchHeader(expected[i])
		s.memtable.Unlock()
		s.publishAll(pinned, payload)
		must.NoError(t, s.Sync(s.publish(newMessage(string(make([]byte, segmentSize))), true, drained)))
	}
	expected = append(expected, journal.BatchHeader{Term: 8, Index: 1 << 41}) // an entry without records
	s.memtable.Lock()
	s.journal.AppendBatchHeader(expected[len(payloads)])
	s.memtable.Unlock()
	s.crash()
	s.reopen()
	must.Equal(t, s.readBatchHeaders(), expected)

	s.openQueue(2).drainPayloads()
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.Stats().JournalBytes < 5*segmentSize, true)
	must.Equal(t, s.openQueue(1).drainPayloads(), payloads)
	must.Equal(t, s.Stats().Damage, nil)
}

func (s *testStore) readBatchHeaders() (headers []journal.BatchHeader) {
	for _, segment := range s.files.Segments() {
		must.Get(s.files.ScanSegment(segment, segment.Start, func(_ *journal.Scanner, frame journal.Frame, _ Position) error {
			if header, ok := frame.BatchHeader(); ok {
				headers = append(headers, header)
			}
			return nil
		}))
	}
	return headers
}

func TestSingleNodeRecordHasNoOverheadBeyondFormat1(t *testing.T) {
	s := openTestStore(t, Options{})
	s.memtable.Lock() // one lock for both, so that only the first has a clock reading
	start := s.commitChange(change{operation: operation{kind: opDelete}})
	end := s.commitChange(change{operation: operation{kind: opSet, key: Key{KindUser, 0, 1}, value: []byte("value")}})
	s.memtable.Unlock()
	const fsyncDistance, kind, key, value = 1, 1, 3, 1 + len("value")
	must.Equal(t, int(end-start), journal.FrameHeaderSize+fsyncDistance+kind+key+value)
	must.NoError(t, s.Sync(end))
	must.Equal(t, s.readBatchHeaders(), nil)
}

func TestRecordsOfUnknownKindsArePreserved(t *testing.T) {
	kinds := []Kind{KindConsumerOffset, KindPublisherSequence, 100, 255}
	large := string(make([]byte, 3*checkpoint.ChunkSize))
	s := openTestStore(t, Options{SegmentSize: 1 << 10, CompactEvery: 1})
	verify := func(s *testStore) {
		t.Helper()
		for _, kind := range kinds {
			must.Equal(t, s.loadRecords(kind), map[uint64]string{1: "small", 2: large})
		}
	}
	for _, kind := range kinds {
		s.Set(Key{kind, 9, 1}, []byte("small"))
		s.Set(Key{kind, 9, 2}, []byte(large))
	}
	s.crash()
	s.reopen() // replays, checkpoints and compacts
	verify(s)

	firstSegment := s.globFiles(segmentGlob)[0]
	for range 2 {
		must.NoError(t, s.Sync(s.Set(Key{Kind: KindUser}, []byte(large))))
	}
	s.Delete(Key{Kind: KindUser})
	must.NoError(t, s.RunMaintenance())
	must.Equal(t, s.globFiles(segmentGlob)[0] != firstSegment, true) // only the snapshot has them now
	restoredPath := t.TempDir()
	must.Get(Restore(t.Context(), restoredPath, s.createBackup()))
	verify(openTestStore(t, Options{Dir: restoredPath}))

	s.closeStore()
	must.NoError(t, os.RemoveAll(filepath.Join(s.options.Dir, checkpoint.DirectoryName)))
	s.reopen()
	verify(s)
}

func TestFieldsAndOperationsOfLaterVersionsAreIgnored(t *testing.T) {
	s := openTestStore(t, Options{})
	s.Set(Key{Kind: kindIDCeiling}, varint.Append(nil, 5000, 77))
	s.memtable.Lock()
	w := s.beginRecord()
	w.beginOperations()
	w.record.Buffer = varint.AppendBytes(varint.Append(w.record.Buffer, uint64(firstOptionalOp)), "added fields")
	w.appendChange(&change{operation: operation{kind: opSet, key: Key{KindUser, 0, 1}, value: []byte("user")}})
	w.commit(true)
	s.memtable.Unlock()
	s.crash()
	s.reopen()
	must.Equal(t, s.loadRecords(KindUser), map[uint64]string{1: "user"})
	must.Equal(t, s.NewIDs(1), 5000)
}
