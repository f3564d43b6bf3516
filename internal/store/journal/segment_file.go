package journal

import (
	"os"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

const (
	// An fsync that extends a file also writes the file system's own journal, about
	// 12 KiB on ext4. For batches under smallBatchBytes it is cheaper to write
	// paddingBytes of zeros ahead once, and then to overwrite them.
	smallBatchBytes = 8 << 10
	paddingBytes    = 128 << 10
)

var zeroSector [sectorSize]byte

// segmentFile writes the last segment. A batch never spans two segments, and a full
// one is fsynced before the next is created, so only the last can have a torn write.
type segmentFile struct {
	directory *Directory
	maxSize   int64 // a segment is full at this size

	file       vfs.File // nil between segments
	start      Position
	paddedSize int64 // the file has zeros from the end of its data up to this offset
}

// writeAt writes data at position. It fsyncs, and returns true, if requiresFsync is
// set or the segment is full.
func (f *segmentFile) writeAt(data []byte, position Position, requiresFsync bool) (isDurable bool, err error) {
	if f.file == nil {
		if err := f.openSegment(position); err != nil {
			return false, err
		}
	}
	if _, err := f.file.WriteAt(data, int64(position-f.start)); err != nil {
		return false, err
	}
	segment := Range{f.start, position + Position(len(data))}
	isFull := segment.Size() >= f.maxSize
	if !requiresFsync && !isFull {
		return false, nil
	}
	if len(data) < smallBatchBytes {
		f.writePadding(segment.Size())
	}
	if err := f.file.Sync(); err != nil {
		return false, err
	}
	f.directory.setLastSegment(segment)
	if isFull {
		f.closeSegment()
	}
	return true, nil
}

// writePadding writes zeros after dataSize if none are left. A full segment gets none.
func (f *segmentFile) writePadding(dataSize int64) {
	if f.paddedSize > dataSize {
		return
	}
	// With larger writes the kernel would cache the zeros in one large folio, and
	// count all of it as dirty at each fsync.
	for f.paddedSize = dataSize; f.paddedSize < min(dataSize+paddingBytes, f.maxSize); {
		length := min(sectorSize-f.paddedSize%sectorSize, f.maxSize-f.paddedSize)
		n, err := f.file.WriteAt(zeroSector[:length], f.paddedSize)
		f.paddedSize += int64(n)
		if err != nil {
			return // padding is only an optimisation
		}
	}
}

// openSegment opens the last segment if it ends at position and is not full, and
// otherwise creates one.
func (f *segmentFile) openSegment(position Position) error {
	segment := f.directory.getLastSegment()
	if segment.End != position || segment.Size() >= f.maxSize {
		segment = Range{position, position}
	}
	file, err := f.directory.fs.Open(f.directory.SegmentName(segment), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if err := f.directory.fs.Sync(); err != nil {
		_ = file.Close()
		return err
	}
	f.file, f.start = file, segment.Start
	f.paddedSize = 0
	return nil
}

func (f *segmentFile) closeSegment() {
	if f.file != nil {
		_ = f.file.Close() // every byte that was reported as durable is fsynced
		f.file = nil
	}
}
