package queue

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/store"
)

// streamReader is a consumer's position and filter in a stream. Store offsets start at
// 1, and the offsets that clients see at 0.
type streamReader struct {
	cursor *store.Cursor
	// While low < high, a binary search between these store offsets looks for the
	// first message with a timestamp of at least startTimestamp.
	low, high      uint64
	startTimestamp int64
	// minOffset is the store offset that the consumer requested, or 0. If it is past
	// the end of the stream, the messages before it are skipped as they arrive.
	minOffset uint64

	filters         map[string]bool
	matchUnfiltered bool
}

// newReader returns a reader at the start offset that a consumer's arguments give.
func (s *Stream) newReader(arguments fieldtable.Table) (*streamReader, error) {
	next := s.log.LastOffset() + 1
	r := &streamReader{low: next, high: next}
	for name, v := range arguments.All() {
		var err error
		switch string(name) {
		case "x-stream-offset":
			err = r.parseStartOffset(v)
		case "x-stream-filter":
			err = r.parseFilter(v)
		case "x-stream-match-unfiltered":
			r.matchUnfiltered, err = parseBool(v)
		}
		if err != nil {
			return nil, s.newArgumentError(string(name), err)
		}
	}
	r.cursor = s.log.NewCursor(r.midpoint())
	return r, nil
}

// parseStartOffset sets the search range from x-stream-offset. On entry, low and high
// are the offset of the next message to be published.
func (r *streamReader) parseStartOffset(v fieldtable.Value) error {
	if offset, ok := v.Int(); ok && offset >= 0 {
		r.minOffset = uint64(offset) + 1
		r.high = min(r.high, r.minOffset)
		r.low = r.high
		return nil
	}
	if timestamp, ok := v.Timestamp(); ok {
		r.low, r.startTimestamp = 1, timestamp
		return nil
	}
	switch text, _ := v.Text(); string(text) {
	case "first":
		r.low, r.high = 1, 1
	case "last":
		r.high = max(r.high-1, 1)
		r.low = r.high
	case "next":
	default:
		ageMillis, err := parseAge(v)
		if err != nil {
			return newValueError(v, "first, last, next, an offset, a timestamp or an age such as 30m")
		}
		r.low, r.startTimestamp = 1, time.Now().Unix()-ageMillis/1000
	}
	return nil
}

func (r *streamReader) parseFilter(v fieldtable.Value) error {
	values, ok := v.Array()
	if !ok {
		values = values.Append(v)
	}
	r.filters = map[string]bool{}
	for v := range values.All() {
		text, ok := v.Text()
		if !ok {
			return newValueError(v, "a string or an array of strings")
		}
		r.filters[string(text)] = true
	}
	return nil
}

func (r *streamReader) matchesFilter(env *Env, d *Delivery) bool {
	if r.filters == nil {
		return true
	}
	v, _ := env.ReadMetadata(d.Buffer, d.Message).Headers.Get("x-stream-filter-value")
	if text, ok := v.Text(); ok {
		return r.filters[string(text)]
	}
	return r.matchUnfiltered
}

func (r *streamReader) midpoint() uint64 { return r.low + (r.high-r.low)/2 }

// seekStartOffset continues the binary search. It returns false while it waits for a
// disk read.
func (r *streamReader) seekStartOffset() bool {
	for r.low < r.high {
		item := r.cursor.Peek()
		switch {
		case item == nil && !r.cursor.AtEnd():
			return false
		case item != nil && item.Message().Timestamp < r.startTimestamp:
			r.low = min(item.Offset()+1, r.high)
		default:
			r.high = r.midpoint()
		}
		r.cursor.Seek(r.midpoint())
	}
	return true
}
