package monitor

import (
	"io"
	"sync"
	"time"
)

// maxPendingLogBytes holds several thousand lines for a reader that lags.
const maxPendingLogBytes = 1 << 20

// AsyncWriter is a log destination whose Write never blocks and never fails, so
// that a stalled or closed standard error cannot stop an event loop. Each Write
// is one line. It is safe for concurrent use, and has a goroutine only while
// lines are pending.
type AsyncWriter struct {
	// Destination receives the lines, in order and whole.
	Destination io.Writer
	// OnDropped is called after a successful write to Destination, with the number
	// of lines that had found the buffer full or whose write failed. It may Write.
	OnDropped func(lineCount int)

	mu           sync.Mutex
	pending      []byte
	pendingLines int
	droppedLines int
	drained      chan struct{} // nil unless the goroutine runs, which closes it
}

// Write buffers line, or drops it if maxPendingLogBytes are buffered.
func (w *AsyncWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) >= maxPendingLogBytes {
		w.droppedLines++
		return len(line), nil
	}
	w.pending = append(w.pending, line...)
	w.pendingLines++
	if w.drained == nil {
		w.drained = make(chan struct{})
		go w.writePending()
	}
	return len(line), nil
}

func (w *AsyncWriter) writePending() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.pendingLines > 0 {
		batch, lineCount, droppedLines := w.pending, w.pendingLines, w.droppedLines
		w.pending = nil
		w.pendingLines, w.droppedLines = 0, 0
		w.mu.Unlock()
		_, err := w.Destination.Write(batch)
		if err == nil && droppedLines > 0 {
			w.OnDropped(droppedLines)
		}
		w.mu.Lock()
		if err != nil {
			w.droppedLines += droppedLines + lineCount
		}
	}
	close(w.drained)
	w.drained = nil
}

// Flush waits until all buffered lines are written, or for timeout.
func (w *AsyncWriter) Flush(timeout time.Duration) {
	w.mu.Lock()
	drained := w.drained
	w.mu.Unlock()
	if drained == nil {
		return
	}
	select {
	case <-drained:
	case <-time.After(timeout):
	}
}
