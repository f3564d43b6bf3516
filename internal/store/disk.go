package store

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

const (
	// MinQuota leaves space for a few segments beside the reserve and the margin.
	MinQuota = 64 << 20

	// The disk alarm is raised when less than a margin is free. The margin is a quarter
	// of the disk within these bounds, plus space for a copy of the checkpoint.
	minMarginBytes = checkpoint.HeadroomBytes + 2*journal.MaxPendingBytes
	maxMarginBytes = 128 << 20
	// A checkpoint needs checkpointInodes free, and publishers need marginInodes.
	checkpointInodes, marginInodes = 24, 128

	// The free space is checked again after spaceCheckIntervalBytes of journal.
	spaceCheckIntervalBytes = 256 << 10
)

// DiskUsage is the space of the data directory, on its disk or within its quota.
type DiskUsage struct {
	// Used is the bytes in the data directory, of which Journal are in segments.
	// Capacity is the most that it could hold.
	Used, Journal, Capacity int64
	// BytesUntilAlarm and InodesUntilAlarm remain until the disk alarm is raised.
	BytesUntilAlarm, InodesUntilAlarm int64
	// IsReclaimPending means that space may be freed without removing a message: maintenance
	// is due or running, or a backup is delaying it.
	IsReclaimPending bool
}

// BytesToClearAlarm is the bytes that must be freed for the disk alarm to clear. It includes a
// hysteresis, so that the alarm does not flap.
func (u DiskUsage) BytesToClearAlarm() int64 {
	return max(min(u.Capacity/32, defaultSegmentSize)-u.BytesUntilAlarm, 0)
}

// DiskUsage returns the current values.
func (s *Store) DiskUsage() (DiskUsage, error) {
	isReclaimPending := s.maintenance.isReclaimPending()
	usage, err := s.disk.computeUsage()
	usage.IsReclaimPending = isReclaimPending
	return usage, err
}

// diskMonitor tracks the free space, raises AlarmDisk, and manages the reserve. It is
// safe for concurrent use.
type diskMonitor struct {
	logger       zerolog.Logger
	dataDir      vfs.Dir
	readSpace    func() (Space, error)
	quota        int64
	segmentSize  int64
	files        *journal.Directory
	backpressure *backpressure
	maintenance  *maintenance
	reserve      diskReserve

	otherFileBytes  atomic.Int64 // in the data directory, besides the segments
	checkpointBytes atomic.Int64 // the size of the next snapshot
	// isSpaceLow makes maintenance reclaim space sooner, and publishers wait for that,
	// so that garbage alone raises no alarm.
	isSpaceLow atomic.Bool

	checkedPosition Position   // belongs to the journal's goroutine
	alarmMu         sync.Mutex // serialises updateAlarm
}

func (d *diskMonitor) init(options Options, files *journal.Directory, b *backpressure, m *maintenance) {
	d.logger, d.dataDir = options.Logger, vfs.Dir(options.Dir)
	d.readSpace, d.quota = options.DiskSpace, options.Quota
	d.segmentSize, d.files = options.SegmentSize, files
	d.backpressure, d.maintenance = b, m
	d.reserve.load(d.dataDir)
}

// ensureSpace returns an error unless size bytes and checkpointInodes are free. It
// releases reserve files to get there, but none for a size that all of them cannot
// provide, since the program that filled the disk would take that space too.
func (d *diskMonitor) ensureSpace(size int64) error {
	for {
		space, err := d.readSpace()
		if err != nil || space.Free >= size && space.FreeInodes >= checkpointInodes {
			return err
		}
		if space.Free < size-d.reserve.getReleasableBytes() || !d.reserve.releaseFile(journalReserveFiles) {
			return fmt.Errorf("%d bytes and %d inodes are required, %d and %d are free: %w",
				size, checkpointInodes, space.Free, space.FreeInodes, vfs.ErrNoSpace)
		}
	}
}

func (d *diskMonitor) computeUsage() (DiskUsage, error) {
	space, err := d.readSpace()
	u := DiskUsage{Journal: d.files.Size(), Capacity: space.Total, InodesUntilAlarm: space.FreeInodes - marginInodes}
	u.Used = u.Journal + d.otherFileBytes.Load()
	checkpointBytes := d.checkpointBytes.Load()
	u.BytesUntilAlarm = space.Free - max(min(space.Total/4, maxMarginBytes), minMarginBytes) - checkpointBytes
	if d.quota > 0 {
		u.Capacity = min(u.Capacity, d.quota)
		u.BytesUntilAlarm = min(u.BytesUntilAlarm, d.quota-u.Used-min(d.quota/4, maxMarginBytes/4)-checkpointBytes)
	}
	return u, err
}

// updateAlarm raises or clears AlarmDisk.
func (d *diskMonitor) updateAlarm() {
	d.alarmMu.Lock()
	defer d.alarmMu.Unlock()
	u, err := d.computeUsage()
	d.isSpaceLow.Store(u.BytesUntilAlarm < 2*maxTailSegments*d.segmentSize)
	switch isRaised := d.backpressure.hasCause(AlarmDisk); {
	case err != nil: // the journal reports a failing disk
	case !isRaised && (u.BytesUntilAlarm < 0 || u.InodesUntilAlarm < 0):
		d.logger.Warn().Int64("used_bytes", u.Used).Int64("spare_bytes", u.BytesUntilAlarm).Int64("spare_inodes", u.InodesUntilAlarm).
			Msg("disk space is low; publishers are blocked until consumers have freed some")
		d.backpressure.setAlarm(AlarmDisk, true)
		d.maintenance.requestRun()
	case isRaised && u.BytesToClearAlarm() == 0 && u.InodesUntilAlarm >= checkpointInodes:
		d.logger.Info().Msg("the disk alarm is cleared")
		d.backpressure.setAlarm(AlarmDisk, false)
		d.maintenance.sendSignal()
	}
}

// onJournalWrite checks the free space as the journal grows, or when a write fails.
func (d *diskMonitor) onJournalWrite(end Position, err error) {
	if err != nil || end-d.checkedPosition >= spaceCheckIntervalBytes {
		d.checkedPosition = end
		d.updateAlarm()
	}
}

// measureFiles updates the sizes of everything but the segments.
func (d *diskMonitor) measureFiles(checkpointBytes int64) {
	var size int64
	_ = filepath.WalkDir(string(d.dataDir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && filepath.Ext(path) != ".seg" {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil // files may be deleted during the walk
	})
	d.otherFileBytes.Store(size)
	d.checkpointBytes.Store(checkpointBytes)
	d.updateAlarm()
}

// refillReserve creates the missing reserve files, as far as that raises no alarm.
func (d *diskMonitor) refillReserve() {
	r := &d.reserve
	r.mu.Lock()
	defer r.mu.Unlock()
	oldCount := r.fileCount
	for ; r.fileCount < maxReserveFiles; r.fileCount++ {
		u, err := d.computeUsage()
		size := min(u.Capacity/4/maxReserveFiles, maxReserveFileBytes)
		if err != nil || u.BytesUntilAlarm < 4*size || u.InodesUntilAlarm < checkpointInodes || os.MkdirAll(string(r.directory), vfs.DirectoryMode) != nil {
			break
		}
		name := strconv.Itoa(r.fileCount)
		if vfs.Allocate(r.directory.Path(name), size) != nil {
			_ = r.directory.Remove(name) // it may not exist
			break
		}
		d.otherFileBytes.Add(size)
	}
	if r.fileCount > oldCount {
		_ = r.directory.Sync() // lost files are created again
	}
}

const (
	maxReserveFiles     = 32
	maxReserveFileBytes = 1 << 20
	// journalReserveFiles are released only for the journal. Consumers'
	// acknowledgements need little space, and free the rest.
	journalReserveFiles = 2
)

// diskReserve is files that occupy bytes and inodes, to be released when another
// program fills the disk.
type diskReserve struct {
	directory vfs.Dir

	mu        sync.Mutex
	fileCount int // the files are named 0 to fileCount-1
}

func (r *diskReserve) load(dataDir vfs.Dir) {
	r.directory = vfs.Dir(dataDir.Path(reserveDirectoryName))
	sizes, _ := r.directory.List() // it may not exist yet
	for sizes[strconv.Itoa(r.fileCount)] > 0 {
		r.fileCount++
	}
}

// getReleasableBytes is the most that releasing all but journalReserveFiles frees.
func (r *diskReserve) getReleasableBytes() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return int64(max(r.fileCount-journalReserveFiles, 0)) * maxReserveFileBytes
}

// releaseFile deletes one file, unless no more than keepCount remain.
func (r *diskReserve) releaseFile(keepCount int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fileCount <= keepCount {
		return false
	}
	r.fileCount--
	_ = r.directory.Remove(strconv.Itoa(r.fileCount)) // an operator may have deleted it
	return true
}
