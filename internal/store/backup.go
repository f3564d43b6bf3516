package store

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// Backup is a consistent copy of a running store, as a tar archive: the small files of
// the data directory, the snapshot, the segments, and last a watermark. It omits the
// checkpoint, which Restore rebuilds, and the TLS keys.
//
// No disk space is reclaimed until it is closed.
type Backup struct {
	store     *Store
	createdAt time.Time
	files     []backupFile
}

// backupFile is read from the disk by Write, unless data is set.
type backupFile struct {
	name string
	size int64
	data []byte
}

const (
	// maxSmallFileBytes excludes unrelated files in the data directory, such as an
	// earlier backup.
	maxSmallFileBytes = 1 << 20
	// maxSmallFileCount bounds the memory for their names.
	maxSmallFileCount = 10_000
)

// NewBackup returns a copy of everything that was committed before the call. It blocks
// on the disk.
func (s *Store) NewBackup() (*Backup, error) {
	m := &s.maintenance
	m.mu.Lock()
	defer m.mu.Unlock()
	// If the journal is unwritable, the backup saves what is on the disk.
	if err := s.Sync(s.LastDurablePosition()); err != nil && !errors.Is(err, journal.ErrUnwritable) {
		return nil, err
	}
	if snapshot, err := checkpoint.VerifySnapshot(s.files); err != nil || !s.checkpointer.isSnapshotUsable(snapshot) {
		if m.backupCount > 0 {
			return nil, errors.New("the snapshot is damaged, and cannot be replaced while another backup reads it")
		}
		if err := s.checkpointer.writeSnapshot(); err != nil {
			return nil, fmt.Errorf("cannot replace the damaged snapshot: %w", err)
		}
	}
	watermark := s.readWatermark()
	// Listed after the watermark is read, so that a marker file is at least as new as
	// the records that it refers to.
	smallFiles, err := listSmallFiles(s.dataDir)
	if err != nil {
		return nil, err
	}
	snapshotSize, err := s.files.SnapshotSize()
	if err != nil {
		return nil, err
	}
	b := &Backup{store: s, createdAt: s.timekeeper.readWall(), files: smallFiles}
	b.addJournalFile(s.files.FileName(journal.SnapshotSuffix), snapshotSize, nil)
	for _, segment := range s.files.Segments() {
		segment.End = min(segment.End, watermark.Durable)
		if segment.Start < segment.End {
			b.addJournalFile(s.files.SegmentName(segment), segment.Size(), nil)
		}
	}
	encoded := s.files.EncodeWatermark(watermark)
	b.addJournalFile(s.files.FileName(journal.WatermarkSuffix), int64(len(encoded)), encoded)
	m.backupCount++
	m.activeCount.Add(1)
	return b, nil
}

func (b *Backup) addJournalFile(name string, size int64, data []byte) {
	b.files = append(b.files, backupFile{path.Join(journal.DirectoryName, name), size, data})
}

func isTicketKeyFile(name string) bool { return strings.HasPrefix(name, TicketKeyFilePrefix) }

// listSmallFiles lists the files that other packages, and the operator, keep in dataDir.
func listSmallFiles(dataDir vfs.Dir) (files []backupFile, err error) {
	err = fs.WalkDir(os.DirFS(string(dataDir)), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == journal.DirectoryName, name == reserveDirectoryName, name == "lost+found", name == lockFileName,
			checkpoint.OwnsDirectory(name), isTicketKeyFile(name), name == ManagementKeyFile:
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		case err != nil || !entry.Type().IsRegular():
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size() > maxSmallFileBytes {
			return err
		}
		if len(files) == maxSmallFileCount {
			return fmt.Errorf("the data directory has over %d files that are not the store's, such as %s: move them out", maxSmallFileCount, name)
		}
		files = append(files, backupFile{name: name, size: info.Size()})
		return nil
	})
	return files, err
}

func (b *Backup) newHeader(file backupFile) *tar.Header {
	return &tar.Header{Name: file.name, Size: file.size, Mode: vfs.FileMode, ModTime: b.createdAt, Format: tar.FormatGNU}
}

// Size is the number of bytes that Write writes.
func (b *Backup) Size() int64 {
	const blockSize = 512
	size := int64(2 * blockSize) // the archive's trailer
	for _, file := range b.files {
		var header bytes.Buffer
		_ = tar.NewWriter(&header).WriteHeader(b.newHeader(file)) // Write reports the error
		size += int64(header.Len()) + (file.size+blockSize-1)/blockSize*blockSize
	}
	return size
}

// Write writes the archive to w.
func (b *Backup) Write(w io.Writer) error {
	archive := tar.NewWriter(w)
	for _, file := range b.files {
		if err := b.writeFile(archive, file); err != nil {
			return fmt.Errorf("%s: %w", file.name, err)
		}
	}
	return archive.Close()
}

func (b *Backup) writeFile(archive *tar.Writer, file backupFile) error {
	if err := archive.WriteHeader(b.newHeader(file)); err != nil {
		return err
	}
	if file.data != nil {
		_, err := archive.Write(file.data)
		return err
	}
	if path.Dir(file.name) != journal.DirectoryName {
		return b.copySmallFile(archive, file)
	}
	source, err := b.store.files.OpenFile(path.Base(file.name))
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.CopyN(archive, io.NewSectionReader(source, 0, file.size), file.size)
	return err
}

func (b *Backup) copySmallFile(archive io.Writer, file backupFile) error {
	source, err := os.Open(b.store.dataDir.Path(file.name))
	if err != nil {
		return err
	}
	defer source.Close()
	copiedBytes, err := io.Copy(archive, source)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && copiedBytes != file.size {
		return fmt.Errorf("its size changed from %d bytes during the backup: try again", file.size)
	}
	return err
}

// Close lets the store reclaim disk space again.
func (b *Backup) Close() {
	m := &b.store.maintenance
	m.mu.Lock()
	m.backupCount--
	m.mu.Unlock()
	m.requestRun()
	m.activeCount.Add(-1)
}
