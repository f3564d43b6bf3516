package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

func TestBackupIsPointInTime(t *testing.T) {
	s := openTestStore(t, Options{SegmentSize: 4 << 10})
	must.NoError(t, os.WriteFile(filepath.Join(s.options.Dir, "marker"), nil, vfs.FileMode))
	s.Set(Key{KindUser, 0, 1}, []byte("user"))
	q := s.openQueue(1)
	payloads := makePayloads(0, 50, 500)
	for i, payload := range payloads {
		must.NoError(t, s.Sync(s.publish(newMessage(payload), true, q)))
		if i == 19 {
			q.drainPayloads()
			must.NoError(t, s.RunMaintenance())
		}
	}
	backup, err := s.NewBackup()
	must.NoError(t, err)
	q.drainPayloads()
	s.publishAll(q, "too late")
	must.NoError(t, s.RunMaintenance())
	var archive bytes.Buffer
	must.NoError(t, backup.Write(&archive))
	backup.Close()
	must.Equal(t, backup.Size(), int64(archive.Len()))

	dir := t.TempDir()
	for _, size := range []int{0, 512, 1024, 1536, archive.Len() / 2, archive.Len() - 2048} {
		_, err = Restore(t.Context(), dir, bytes.NewReader(archive.Bytes()[:size]))
		must.Equal(t, err != nil, true)
	}
	report, err := Restore(t.Context(), dir, bytes.NewReader(archive.Bytes()))
	must.NoError(t, err)
	must.Equal(t, report.Messages, 30)
	_, err = Restore(t.Context(), dir, &archive)
	must.ErrorContains(t, err, "has a store already")

	restored := openTestStore(t, Options{Dir: dir})
	must.Equal(t, restored.loadRecords(KindUser), map[uint64]string{1: "user"})
	must.Equal(t, restored.openQueue(1).drainPayloads(), payloads[20:])
	must.Equal(t, len(restored.globFiles("marker")), 1)
	must.Equal(t, restored.Stats().Damage, nil)
}

func TestBackupReadsSmallFilesLazily(t *testing.T) {
	s := openTestStore(t, Options{})
	notes := filepath.Join(s.options.Dir, "notes")
	for _, newContents := range []string{"later", "less", "longer"} {
		must.NoError(t, os.WriteFile(notes, []byte("first"), vfs.FileMode))
		backup, err := s.NewBackup()
		must.NoError(t, err)
		must.NoError(t, os.WriteFile(notes, []byte(newContents), vfs.FileMode))
		var archive bytes.Buffer
		err = backup.Write(&archive)
		backup.Close()
		if newContents == "later" {
			must.Equal(t, err == nil && strings.Contains(archive.String(), "later"), true)
		} else {
			must.Equal(t, fmt.Sprint(err), "notes: its size changed from 5 bytes during the backup: try again")
		}
	}
	for i := range maxSmallFileCount {
		must.NoError(t, os.Link(notes, fmt.Sprint(notes, i)))
	}
	_, err := s.NewBackup()
	must.ErrorContains(t, err, "over 10000 files")
}

func TestRestoreRejectsPathOutsideDataDirectory(t *testing.T) {
	var archive bytes.Buffer
	must.NoError(t, tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "../../outside"}))
	parent := t.TempDir()
	_, err := Restore(t.Context(), filepath.Join(parent, "data"), &archive)
	must.Equal(t, err != nil, true)
	_, err = os.Stat(filepath.Join(parent, "outside"))
	must.Equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestBackupSucceedsWhileJournalIsUnwritable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, disk := openFaultyStore(t, Options{})
		q := s.openQueue(1)
		must.NoError(t, s.Sync(s.publish(newMessage("acknowledged"), true, q)))
		disk.failOperation("write", syscall.EIO)
		s.publishAll(q, "unacknowledged")
		s.ScheduleMaintenance()
		time.Sleep(10 * journal.RetryDelay)
		if !s.maintenance.mu.TryLock() {
			disk.failOperation("", nil)
			t.Fatal("maintenance holds its lock while it waits for the journal")
		}
		s.maintenance.mu.Unlock()
		backup, err := s.NewBackup()
		must.NoError(t, err)
		var archive bytes.Buffer
		must.NoError(t, backup.Write(&archive))
		backup.Close()

		disk.failOperation("", nil)
		time.Sleep(2 * journal.RetryDelay)
		must.Equal(t, s.Backpressure(), BackpressureNone)
		dir := t.TempDir()
		_, err = Restore(t.Context(), dir, &archive)
		must.NoError(t, err)
		must.Equal(t, openTestStore(t, Options{Dir: dir}).openQueue(1).drainPayloads(), []string{"acknowledged"})
	})
}

func TestBackupOmitsTicketKeys(t *testing.T) {
	s := openTestStore(t, Options{})
	for _, name := range []string{"tls-tickets", "tls-tickets-mutual", "tls-tickets.123456", "tls-management.pem"} {
		must.NoError(t, os.WriteFile(s.dataDir.Path(name), []byte("secret key"), vfs.FileMode))
	}
	archive := s.createBackup()
	must.Equal(t, strings.Contains(archive.String(), "secret key"), false)
	must.Equal(t, strings.Contains(archive.String(), "tls-tickets"), false)
}

func (s *testStore) createBackup() *bytes.Buffer {
	backup := must.Get(s.NewBackup())
	defer backup.Close()
	archive := new(bytes.Buffer)
	must.NoError(s.t, backup.Write(archive))
	return archive
}
