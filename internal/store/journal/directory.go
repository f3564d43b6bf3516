package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// Range is the positions from Start up to, but not including, End. A segment is
// the Range that its file holds, and is identified by its Start.
type Range struct{ Start, End Position }

// Size is the number of bytes in r.
func (r Range) Size() int64 { return int64(r.End - r.Start) }

// Compare orders r against position. It returns zero if r contains position.
func (r Range) Compare(position Position) int {
	switch {
	case r.End <= position:
		return -1
	case r.Start > position:
		return +1
	}
	return 0
}

// DirectoryName is the journal's subdirectory of the data directory.
const DirectoryName = "journal"

// Each file name starts with the salt, which therefore survives damage to the contents.
const (
	saltFormat    = "%08x"
	segmentFormat = "-%016x.seg"

	SnapshotSuffix  = ".snapshot"
	WatermarkSuffix = ".witness"
	// DamagedSuffix marks a quarantined file, which nothing reads again.
	DamagedSuffix = ".damaged"
)

var fileNamePattern = regexp.MustCompile(`^([0-9a-f]{8})(?:-([0-9a-f]{16})\.seg|\.snapshot|\.witness)$`)

// Directory owns the journal's files, and is safe for concurrent use. It keeps no
// file open: opening one for each batch of reads is cheap, and a long backlog then
// needs no file descriptors.
type Directory struct {
	fs       vfs.FS
	onDamage func(file, detail string)
	// salt and hasSalt change only during recovery. Without hasSalt, salt is a new random number.
	salt    Salt
	hasSalt bool

	mu sync.Mutex
	// segments is sorted, and holds only fsynced bytes. The last one is being appended to.
	segments []Range
	// damaged has the Start of each segment that RemoveSegment must quarantine.
	damaged map[Position]bool
}

// OpenDirectory lists the files in fs, and quarantines those of another store. It
// calls onDamage, from any goroutine, for each damage that is found.
func OpenDirectory(fs vfs.FS, onDamage func(file, detail string)) (*Directory, error) {
	sizes, err := fs.List()
	if err != nil {
		return nil, err
	}
	d := &Directory{fs: fs, onDamage: onDamage, damaged: map[Position]bool{}}
	d.salt, d.hasSalt = selectSalt(sizes)
	for name, size := range sizes {
		switch salt, start, ok := parseFileName(name); {
		case ok && salt != d.salt:
			onDamage(name, "the file belongs to another store, and is renamed to *"+DamagedSuffix)
			if err := d.quarantineFile(name); err != nil {
				return nil, err
			}
		case start != 0:
			d.segments = append(d.segments, Range{start, start + Position(size)})
		}
	}
	slices.SortFunc(d.segments, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
	for i := 1; i < len(d.segments); i++ { // damage may have extended a file
		d.segments[i-1].End = min(d.segments[i-1].End, d.segments[i].Start)
	}
	return d, nil
}

// parseFileName returns a zero start for a file that is not a segment.
func parseFileName(name string) (salt Salt, start Position, ok bool) {
	match := fileNamePattern.FindStringSubmatch(name)
	if match == nil {
		return 0, 0, false
	}
	saltNumber, _ := strconv.ParseUint(match[1], 16, 32)
	startNumber, _ := strconv.ParseUint(match[2], 16, 64)
	return Salt(saltNumber), Position(startNumber), true
}

// selectSalt returns the salt that has a watermark file, or else the most files.
func selectSalt(sizes map[string]int64) (selected Salt, found bool) {
	const watermarkScore = 1 << 24
	scores := map[Salt]int{}
	selected = Salt(rand.Uint32())
	for name := range sizes {
		salt, _, ok := parseFileName(name)
		if !ok {
			continue
		}
		scores[salt]++
		if strings.HasSuffix(name, WatermarkSuffix) {
			scores[salt] += watermarkScore
		}
		if scores[salt] > scores[selected] {
			selected = salt
		}
	}
	return selected, len(scores) > 0
}

// Salt returns the store's salt.
func (d *Directory) Salt() Salt { return d.salt }

// AdoptSalt takes the checkpoint's salt if the directory had no files, so that the
// keyed records survive the loss of the whole journal. It has no effect after Recover.
func (d *Directory) AdoptSalt(salt Salt) {
	if !d.hasSalt {
		d.salt = salt
	}
}

// FileName returns the name of this store's file with suffix.
func (d *Directory) FileName(suffix string) string { return fmt.Sprintf(saltFormat, d.salt) + suffix }

// SegmentName returns the file name of segment.
func (d *Directory) SegmentName(segment Range) string {
	return d.FileName(fmt.Sprintf(segmentFormat, segment.Start))
}

// Segments returns a copy of the segment list.
func (d *Directory) Segments() []Range {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.segments)
}

// Size is the number of bytes in all segments.
func (d *Directory) Size() (size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, segment := range d.segments {
		size += segment.Size()
	}
	return size
}

// ContiguousStart returns the position from which the journal has no gap.
func (d *Directory) ContiguousStart() Position {
	start, end := FirstPosition, FirstPosition
	for _, segment := range d.Segments() {
		if segment.Start > end {
			start = segment.Start
		}
		end = segment.End
	}
	return start
}

// FindSegment returns the segment that contains position, or the zero Range.
func (d *Directory) FindSegment(position Position) (Range, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i, found := slices.BinarySearchFunc(d.segments, position, Range.Compare)
	if !found {
		return Range{}, false
	}
	return d.segments[i], true
}

// getLastSegment returns the zero Range if there is no segment.
func (d *Directory) getLastSegment() Range {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.segments) == 0 {
		return Range{}
	}
	return d.segments[len(d.segments)-1]
}

// setLastSegment adds a segment, or changes the End of the last one.
func (d *Directory) setLastSegment(segment Range) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.segments); n > 0 && d.segments[n-1].Start == segment.Start {
		d.segments = d.segments[:n-1]
	}
	d.segments = append(d.segments, segment)
}

// RemoveSegment deletes segment, or quarantines it if it is marked as damaged.
func (d *Directory) RemoveSegment(segment Range) error {
	removeFile := d.fs.Remove
	d.mu.Lock()
	if d.damaged[segment.Start] {
		removeFile = d.quarantineFile
	}
	d.mu.Unlock()
	if err := removeFile(d.SegmentName(segment)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.segments = slices.DeleteFunc(d.segments, func(other Range) bool { return other.Start == segment.Start })
	return nil
}

func (d *Directory) quarantineFile(name string) error { return d.fs.Rename(name, name+DamagedSuffix) }

// MarkDamaged makes RemoveSegment quarantine the segments with these starts.
func (d *Directory) MarkDamaged(starts ...Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, start := range starts {
		d.damaged[start] = true
	}
}

// DamagedSegments returns the starts of at most limit segments that are marked as damaged.
func (d *Directory) DamagedSegments(limit int) (starts []Position) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, segment := range d.segments {
		if d.damaged[segment.Start] && len(starts) < limit {
			starts = append(starts, segment.Start)
		}
	}
	return starts
}

// ScanSegment is Scanner.Walk for segment, and reports the damaged ranges, which
// it also returns. onFrame may read other frames of the segment with its Scanner.
func (d *Directory) ScanSegment(segment Range, start Position, onFrame func(*Scanner, Frame, Position) error) (damaged []Range, err error) {
	err = d.WithScanner(segment, func(sc *Scanner) error {
		visitFrame := func(frame Frame, position Position) error { return onFrame(sc, frame, position) }
		return sc.Walk(start, visitFrame, func(r Range) {
			damaged = append(damaged, r)
			d.MarkDamaged(segment.Start)
			d.onDamage(d.SegmentName(segment), fmt.Sprintf("%d bytes at offset %d are unreadable", r.Size(), r.Start-segment.Start))
		})
	})
	return damaged, err
}

// WithScanner calls use with a Scanner of segment.
func (d *Directory) WithScanner(segment Range, use func(*Scanner) error) error {
	return d.scanFile(d.SegmentName(segment), segment, use)
}

func (d *Directory) scanFile(name string, bounds Range, use func(*Scanner) error) error {
	file, err := d.OpenFile(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(&Scanner{file: file, salt: d.salt, bounds: bounds})
}

// SnapshotSize returns zero if there is no snapshot file.
func (d *Directory) SnapshotSize() (int64, error) {
	sizes, err := d.fs.List()
	return sizes[d.FileName(SnapshotSuffix)], err
}

// ScanSnapshot is Scanner.Walk for the snapshot file, if there is one. Positions
// in that file are offsets.
func (d *Directory) ScanSnapshot(onFrame func(Frame, Position) error, onDamage func(Range)) error {
	size, err := d.SnapshotSize()
	if size == 0 {
		return err
	}
	return d.scanFile(d.FileName(SnapshotSuffix), Range{0, Position(size)}, func(sc *Scanner) error {
		return sc.Walk(0, onFrame, onDamage)
	})
}

// ReplaceSnapshot atomically replaces the snapshot file.
func (d *Directory) ReplaceSnapshot(write func(io.Writer) error) error {
	return vfs.ReplaceFile(d.fs, d.FileName(SnapshotSuffix), write)
}

// OpenFile opens a file for reading. Its bad sectors read as zeros.
func (d *Directory) OpenFile(name string) (vfs.File, error) {
	file, err := d.fs.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return badSectorReader{file, d.fs}, nil
}

// badSectorReader turns a bad sector into a checksum failure, which is reported and
// skipped. A read error would block a queue, or start-up, permanently.
type badSectorReader struct {
	vfs.File
	fs vfs.FS
}

const (
	sectorSize      = 4 << 10
	maxReadAttempts = 3
)

func (r badSectorReader) ReadAt(dst []byte, offset int64) (int, error) {
	n, err := r.File.ReadAt(dst, offset)
	// If the fsync fails too, the whole device is offline and may return with all its data.
	if !vfs.IsMediaError(err) || r.fs.Sync() != nil {
		return n, err
	}
	for failureCount := 0; n < len(dst); {
		sectorOffset := offset + int64(n)
		sector := dst[n:min(len(dst), n+sectorSize-int(sectorOffset%sectorSize))]
		bytesRead, err := r.File.ReadAt(sector, sectorOffset)
		if vfs.IsMediaError(err) {
			failureCount++
			if failureCount < maxReadAttempts {
				continue
			}
			clear(sector)
		} else if err != nil {
			return n + bytesRead, err
		}
		n, failureCount = n+len(sector), 0
	}
	return n, nil
}
