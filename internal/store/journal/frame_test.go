package journal

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/varint"
)

func TestBatchHeaderDecoding(t *testing.T) {
	decode := func(kind FrameKind, fields ...uint64) (BatchHeader, bool) {
		frame := Frame(varint.Append(BeginFrame(nil), fields...))
		Salt(1).Seal(frame, kind, FirstPosition)
		must.Equal(t, frame.Kind(), kind)
		must.Equal(t, frame.decodeLength(), int64(len(frame)))
		return frame.BatchHeader()
	}
	header, ok := decode(FrameBatchHeader, 3, 1<<40, 99) // with a field of a later version
	must.Equal(t, ok, true)
	must.Equal(t, header, BatchHeader{Term: 3, Index: 1 << 40})
	_, ok = decode(FrameBatchHeader, 3)
	must.Equal(t, ok, false)
	for _, kind := range []FrameKind{FrameOperations, FrameMessage} {
		_, ok = decode(kind, 3, 4)
		must.Equal(t, ok, false)
	}
}
