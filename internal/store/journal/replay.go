package journal

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// Recover truncates a torn write at the end of the journal, and fsyncs the rest,
// which after a kill may be only in the page cache. knownDurable is a position
// through which the journal is known to have been fsynced. Recover returns the
// position at which appending continues.
func (d *Directory) Recover(knownDurable Position, segmentSize int64, logger zerolog.Logger) (Position, error) {
	d.hasSalt = true
	end := FirstPosition
	if last := d.getLastSegment(); last.Start != 0 {
		var err error
		end, err = d.findValidEnd(last, knownDurable)
		if err == nil {
			err = d.truncateSegment(last, end, segmentSize, logger)
		}
		if err != nil {
			return 0, err
		}
	}
	if end < knownDurable {
		d.reportMissing(Range{end, knownDurable})
	}
	return max(end, knownDurable), nil // no position is used twice
}

// findValidEnd returns where a torn write begins in segment. An invalid frame is a
// torn write unless knownDurable or a later record shows that it had been fsynced.
// Valid frames after a torn write are discarded too, or messages would be reordered.
func (d *Directory) findValidEnd(segment Range, knownDurable Position) (Position, error) {
	durable := min(max(knownDurable, segment.Start), segment.End)
	var tornCandidates []Position // the invalid frames at or after durable
	completeEnd := durable        // the end of the last record before tornCandidates
	err := d.WithScanner(segment, func(sc *Scanner) error {
		return sc.Walk(durable, func(frame Frame, position Position) error {
			if frame.Kind() == FrameOperations {
				durable = max(durable, frame.decodeDurablePosition(position))
				tornCandidates = slices.DeleteFunc(tornCandidates, func(start Position) bool { return start < durable })
			}
			if frame.Kind() != FrameMessage && len(tornCandidates) == 0 {
				completeEnd = position + Position(len(frame))
			}
			return nil
		}, func(damaged Range) { tornCandidates = append(tornCandidates, damaged.Start) })
	})
	return max(durable, completeEnd), err
}

// truncateSegment ends the last segment at end, and fsyncs it.
func (d *Directory) truncateSegment(segment Range, end Position, segmentSize int64, logger zerolog.Logger) error {
	file, err := d.fs.Open(d.SegmentName(segment), os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	truncated := Range{segment.Start, end}
	if end < segment.End {
		tornBytes, err := d.readTornBytes(segment, end)
		if err != nil {
			return err
		}
		if len(tornBytes) > 0 {
			d.saveTornBytes(end, tornBytes, logger)
		}
		// Padding is kept, because it is allocated space on a full disk. Zeros beyond
		// segmentSize might never be overwritten, and would be taken for damage once
		// the next segment is deleted.
		if len(tornBytes) > 0 || segment.Size() > segmentSize {
			if err := file.Truncate(truncated.Size()); err != nil {
				return err
			}
		}
	}
	d.setLastSegment(truncated)
	return errors.Join(file.Sync(), d.fs.Sync())
}

// readTornBytes returns the bytes of segment from start on, without the padding.
func (d *Directory) readTornBytes(segment Range, start Position) (tornBytes []byte, err error) {
	err = d.WithScanner(segment, func(sc *Scanner) (err error) {
		tornBytes, err = sc.readBytes(start, int64(segment.End-start))
		return err
	})
	return bytes.TrimRight(tornBytes, "\x00"), err
}

const (
	// TornSuffix marks a copy of the bytes that Recover truncated.
	TornSuffix = ".torn"
	// maxTornFiles bounds those copies, since a gateway may lose power every day.
	maxTornFiles = 3
)

// saveTornBytes copies tornBytes to a file of their own. A failure is only logged.
func (d *Directory) saveTornBytes(start Position, tornBytes []byte, logger zerolog.Logger) {
	name := d.FileName(fmt.Sprintf("-%016x", start) + TornSuffix)
	err := vfs.ReplaceFile(d.fs, name, vfs.Contents(tornBytes))
	logger.Warn().Int("bytes", len(tornBytes)).Str("moved_to", name).Err(err).Msg("truncated a torn write at the end of the journal")
	sizes, _ := d.fs.List()
	tornNames := slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(name string) bool { return !strings.HasSuffix(name, TornSuffix) })
	for _, oldName := range tornNames[:max(len(tornNames)-maxTornFiles, 0)] {
		_ = d.fs.Remove(oldName) // the next torn write retries
	}
}

// Replay calls apply for each FrameOperations in positions, in order. It reports
// and skips damaged frames and missing segments, and changes no file.
func (d *Directory) Replay(positions Range, apply func(Frame, Position) error) error {
	next := positions.Start
	for _, segment := range d.Segments() {
		if segment.Start > positions.End {
			break
		}
		if segment.Start > next {
			d.reportMissing(Range{next, segment.Start})
			next = segment.Start
		}
		segment.End = min(segment.End, positions.End)
		if segment.End <= next {
			continue
		}
		_, err := d.ScanSegment(segment, next, func(_ *Scanner, frame Frame, position Position) error {
			if frame.Kind() != FrameOperations {
				return nil
			}
			return apply(frame, position)
		})
		if err != nil {
			return err
		}
		next = segment.End
	}
	return nil
}

func (d *Directory) reportMissing(missing Range) {
	d.onDamage(DirectoryName, fmt.Sprintf("%d bytes of the journal are missing from position %d on", missing.Size(), missing.Start))
}
