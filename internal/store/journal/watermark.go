package journal

import (
	"errors"
	"os"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// ClockReading is the broker's clock and the wall clock at one moment. The next
// process resumes the broker's clock from the last reading that was stored.
type ClockReading struct {
	Broker clock.Time
	Wall   int64 // Unix milliseconds
}

// Append encodes c.
func (c ClockReading) Append(dst []byte) []byte {
	return varint.Append(dst, uint64(c.Broker), uint64(c.Wall))
}

// DecodeClockReading reads what Append wrote.
func DecodeClockReading(r *varint.Reader) ClockReading {
	return ClockReading{clock.Time(r.Uint()), int64(r.Uint())}
}

// Offset is how far the wall clock is ahead. It changes when the wall clock is set.
func (c ClockReading) Offset() int64 { return c.Wall - int64(c.Broker) }

// Watermark records, outside the segments, how far they are fsynced. Without it,
// damage to the end of the journal would be taken for a torn write. It may lag, so
// it is overwritten in place and needs no fsync.
type Watermark struct {
	Durable Position
	Clock   ClockReading
}

// watermarkSize is fixed, so that the file can be overwritten on a full disk. The
// fields are followed by zeros, which a later version may replace with more fields.
const watermarkSize = 64

// EncodeWatermark returns the contents of the watermark file.
func (d *Directory) EncodeWatermark(w Watermark) []byte {
	frame := make([]byte, watermarkSize)
	w.Clock.Append(varint.Append(frame[:FrameHeaderSize], uint64(w.Durable)))
	d.salt.Seal(frame, FrameOperations, 0)
	return frame
}

// ReadWatermark returns the zero Watermark if the file is missing or damaged.
func (d *Directory) ReadWatermark() Watermark {
	file, err := d.OpenFile(d.FileName(WatermarkSuffix))
	if err != nil {
		return Watermark{}
	}
	defer file.Close()
	frame := make(Frame, watermarkSize)
	if _, err := file.ReadAt(frame, 0); err != nil || !d.salt.IsValid(frame, 0) {
		return Watermark{}
	}
	r := varint.NewReader(frame.Body())
	return Watermark{Position(r.Uint()), DecodeClockReading(&r)}
}

// WriteWatermark overwrites the watermark file.
func (d *Directory) WriteWatermark(w Watermark, fsync bool) error {
	file, err := d.fs.Open(d.FileName(WatermarkSuffix), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(d.EncodeWatermark(w), 0)
	if err == nil && fsync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
