package journal

import (
	"encoding/binary"

	"github.com/wrenmq/wrenmq/internal/pool"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// Record builds one record at the end of the Writer's pending buffer: any number of
// messages, then BeginOperations and the operations, then Commit. The append lock
// is held from Writer.BeginRecord through Commit.
type Record struct {
	// Buffer is where the caller appends the body of the current frame.
	Buffer []byte

	writer     *Writer
	base       Position // of Buffer[0]
	frameStart int      // index in Buffer of the current frame
}

// BeginRecord starts a record. The append lock is held.
func (w *Writer) BeginRecord() Record {
	return Record{Buffer: w.pendingBuffer, writer: w, base: w.end - Position(len(w.pendingBuffer))}
}

// FramePosition returns the position of the current frame.
func (r *Record) FramePosition() Position { return r.base + Position(r.frameStart) }

func (r *Record) beginFrame() {
	r.frameStart = len(r.Buffer)
	r.Buffer = BeginFrame(r.Buffer)
}

func (r *Record) sealFrame(kind FrameKind) {
	r.writer.directory.salt.Seal(r.Buffer[r.frameStart:], kind, r.FramePosition())
}

// BeginMessage starts the frame of a message of about size bytes.
func (r *Record) BeginMessage(size int) {
	if used := len(r.Buffer); size > smallBatchBytes && size > cap(r.Buffer)-used {
		// Growing by append would leave the old buffer to the garbage collector.
		r.Buffer = pool.Move(r.Buffer, used+max(used/4, size)+smallBatchBytes)
	}
	r.beginFrame()
}

// EndMessage completes the frame that BeginMessage started, and returns its length.
func (r *Record) EndMessage() uint32 {
	r.sealFrame(FrameMessage)
	return uint32(len(r.Buffer) - r.frameStart)
}

// BeginOperations starts the record's last frame.
func (r *Record) BeginOperations() {
	r.beginFrame()
	r.Buffer = binary.AppendUvarint(r.Buffer, uint64(r.FramePosition()-r.writer.Durable()))
}

// Commit appends the record to the journal and returns its end. A durable record
// is fsynced within flushDelay even if nobody waits for it.
func (r *Record) Commit(isDurable bool) Position {
	r.sealFrame(FrameOperations)
	return r.writer.setPendingBuffer(r.Buffer, isDurable)
}

// AppendBatchHeader appends a FrameBatchHeader between two records, and returns its
// end. The append lock is held.
func (w *Writer) AppendBatchHeader(header BatchHeader) Position {
	r := w.BeginRecord()
	r.beginFrame()
	r.Buffer = varint.Append(r.Buffer, header.Term, header.Index)
	r.sealFrame(FrameBatchHeader)
	return w.setPendingBuffer(r.Buffer, true)
}
