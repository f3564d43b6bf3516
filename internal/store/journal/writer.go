package journal

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/internal/pool"
)

// Waker is notified, on a goroutine of the store, that an awaited event has
// happened. Wake must not block, and the type must be comparable, as a pointer is.
//
// A Waker that can outlive its client should also have the method IsClosed() bool.
// Once that returns true, the store may discard the Waker without waking it, so
// that a long disk failure does not keep closed connections in memory.
type Waker interface{ Wake() }

// IsAbandoned reports whether w has an IsClosed method that returns true.
func IsAbandoned(w Waker) bool {
	closer, ok := w.(interface{ IsClosed() bool })
	return ok && closer.IsClosed()
}

const (
	// flushDelay is how long a record that nobody waits for may stay unwritten.
	flushDelay = time.Second
	// RetryDelay is the time between attempts after a disk operation has failed.
	RetryDelay = time.Second
	// FlushBytes of pending records are written although nobody waits for them.
	FlushBytes = 512 << 10
	// MaxPendingBytes of pending records cause backpressure. With AckBeforeFsync, as
	// many written bytes cause an fsync, because they are kept in memory until then.
	MaxPendingBytes = 2 << 20
)

// The errors of Sync.
var (
	ErrClosed     = errors.New("the store is closed")
	ErrUnwritable = errors.New("the journal cannot be written")
)

// Observer connects a Writer to the store's backpressure and disk monitoring.
type Observer interface {
	// SetBufferFull reports whether MaxPendingBytes are pending. The append lock is held.
	SetBufferFull(isFull bool)
	// OnFlushStart follows SetBufferFull(false), with no lock held.
	OnFlushStart()
	// OnWrite reports the result of writing the journal through end.
	OnWrite(end Position, duration time.Duration, err error)
	// FreeSpace reports whether it has freed disk space after a write failed with err.
	FreeSpace(err error) bool
}

// WriterOptions configure a Writer.
type WriterOptions struct {
	// AppendLock guards the Writer's buffers. The store guards its in-memory state
	// with the same lock, so that this state changes in the journal's order.
	AppendLock  *sync.Mutex
	SegmentSize int64
	// AckBeforeFsync makes a record count as committed once it is written.
	AckBeforeFsync bool
	Observer       Observer
}

// waiter is a call to Await.
type waiter struct {
	position Position
	waker    Waker
}

// syncRequest is a call to Sync.
type syncRequest struct {
	position Position
	result   chan error // has capacity for its one value
}

// Writer collects records in memory. One goroutine, Run, writes and fsyncs them in
// batches.
//
// The positions always satisfy durable <= committed <= end. The segment files hold
// the bytes before durable, flushingBuffer follows them, and pendingBuffer follows
// that. Bytes leave memory only after a successful fsync: after a failed one the
// kernel may have dropped any page written since the last success, so all of
// flushingBuffer is written again.
type Writer struct {
	directory      *Directory
	observer       Observer
	ackBeforeFsync bool

	committed atomic.Uint64 // replies that confirm bytes before this position may be sent
	durable   atomic.Uint64 // equal to committed, unless ackBeforeFsync

	flushSignal    chan struct{} // Run may have work
	endDelaySignal chan struct{} // a group commit delay must end
	flushTimer     *time.Timer
	stopped        chan struct{} // closed when Run returns

	// mu is the append lock, and guards the fields below it.
	mu                *sync.Mutex
	end               Position
	lastDurableRecord Position // the end of the last record that needs an fsync eventually
	requestedPosition Position // the highest position to commit now
	fsyncPosition     Position // the highest position to fsync now, even with ackBeforeFsync
	pendingBuffer     []byte
	flushingBuffer    []byte
	freeBuffer        []byte // the next pendingBuffer
	waiters           []waiter
	syncRequests      []syncRequest
	lastRequestTime   time.Time // of the last Await during a delay, or the start of the delay
	groupCommit       groupCommitPolicy
	isUrgent          bool // the next batch gets no group commit delay
	isDelaying        bool
	isFlushTimerSet   bool

	// These belong to Run, and afterwards to Flush.
	file         segmentFile
	writtenBytes int // the prefix of flushingBuffer that awaits only an fsync
	readyWaiters []waiter
}

// NewWriter returns a Writer that appends at end, which Directory.Recover returned.
func NewWriter(directory *Directory, end Position, options WriterOptions) *Writer {
	w := &Writer{
		directory:      directory,
		observer:       options.Observer,
		ackBeforeFsync: options.AckBeforeFsync,
		flushSignal:    make(chan struct{}, 1),
		endDelaySignal: make(chan struct{}, 1),
		flushTimer:     time.NewTimer(flushDelay),
		stopped:        make(chan struct{}),
		mu:             options.AppendLock,
		end:            end,
		file:           segmentFile{directory: directory, maxSize: options.SegmentSize},
	}
	w.flushTimer.Stop()
	w.committed.Store(uint64(end))
	w.durable.Store(uint64(end))
	return w
}

// IsCommitted reports whether a reply that confirms position may be sent.
func (w *Writer) IsCommitted(position Position) bool { return Position(w.committed.Load()) >= position }

// Durable returns the position through which the journal is fsynced.
func (w *Writer) Durable() Position { return Position(w.durable.Load()) }

// End returns the position of the next record. The append lock is held.
func (w *Writer) End() Position { return w.end }

// LastDurableRecord returns the end of the last record that was committed as
// durable. The append lock is held.
func (w *Writer) LastDurableRecord() Position { return w.lastDurableRecord }

// PendingBytes is the size of the records that no flush has taken yet. The append
// lock is held.
func (w *Writer) PendingBytes() int { return len(w.pendingBuffer) }

// IsFlushScheduled is false for the first record after each flushDelay. The append
// lock is held.
func (w *Writer) IsFlushScheduled() bool { return w.isFlushTimerSet }

func sendSignal(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// requestUrgentFlush has Run flush without a group commit delay. w.mu is held.
func (w *Writer) requestUrgentFlush() {
	w.isUrgent = true
	if w.isDelaying {
		w.isDelaying = false
		sendSignal(w.endDelaySignal)
	}
	sendSignal(w.flushSignal)
}

// setPendingBuffer takes over pendingBuffer with frames appended to it, and returns
// the new end. w.mu is held.
func (w *Writer) setPendingBuffer(buffer []byte, isDurable bool) Position {
	w.end += Position(len(buffer) - len(w.pendingBuffer))
	w.pendingBuffer = buffer
	if isDurable {
		w.lastDurableRecord = w.end
	}
	if !w.isFlushTimerSet {
		w.isFlushTimerSet = true
		w.flushTimer.Reset(flushDelay)
	}
	if len(buffer) >= FlushBytes {
		w.requestUrgentFlush()
	}
	if len(buffer) >= MaxPendingBytes {
		w.observer.SetBufferFull(true)
	}
	return w.end
}

// Await wakes waker once position is committed, however long that takes.
func (w *Writer) Await(position Position, waker Waker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiters = append(w.waiters, waiter{position, waker})
	w.requestedPosition = max(w.requestedPosition, position)
	switch {
	case w.isUrgent || len(w.pendingBuffer) >= groupCommitBytes || w.groupCommit.isBlockedClient(waker):
		w.requestUrgentFlush()
	case w.isDelaying:
		w.lastRequestTime = time.Now()
	default:
		sendSignal(w.flushSignal)
	}
}

// Sync blocks until position is fsynced. If the next attempt to write fails, which
// is within RetryDelay, it returns ErrUnwritable; the Writer keeps retrying.
func (w *Writer) Sync(position Position) error {
	if w.Durable() >= position {
		return nil
	}
	result := make(chan error, 1)
	w.mu.Lock()
	w.syncRequests = append(w.syncRequests, syncRequest{position, result})
	w.fsyncPosition = max(w.fsyncPosition, position)
	w.requestUrgentFlush()
	w.mu.Unlock()
	select {
	case err := <-result:
		return err
	case <-w.stopped:
		return ErrClosed
	}
}

// ReadBuffered copies the bytes at position into dst. It returns false if they are
// no longer in memory, which means that they are in a segment of the Directory.
func (w *Writer) ReadBuffered(dst []byte, position Position) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	start := w.end
	for _, buffer := range [...][]byte{w.pendingBuffer, w.flushingBuffer} {
		start -= Position(len(buffer))
		if position >= start {
			copy(dst, buffer[min(position-start, Position(len(buffer))):])
			return true
		}
	}
	return false
}

// Run writes batches until stop is closed.
func (w *Writer) Run(stop <-chan struct{}) {
	defer close(w.stopped)
	defer w.flushTimer.Stop()
	delayTimer := time.NewTimer(0)
	defer delayTimer.Stop()
	for {
		isOverdue := false
		select {
		case <-w.flushSignal:
			w.waitForGroupCommit(delayTimer)
		case <-w.flushTimer.C:
			isOverdue = true
		case <-stop:
			return
		}
		for w.flushBatch(isOverdue) != nil {
			select {
			case <-time.After(RetryDelay):
				isOverdue = true
			case <-stop:
				return
			}
		}
	}
}

// waitForGroupCommit delays the next batch for as long as groupCommitPolicy says.
func (w *Writer) waitForGroupCommit(timer *time.Timer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiters) == 0 || w.isUrgent {
		return
	}
	now := time.Now()
	delay := w.groupCommit.computeDelay(now)
	if delay == 0 {
		return
	}
	w.isDelaying, w.lastRequestTime = true, now
	timer.Reset(delay)
	w.mu.Unlock()
	select {
	case <-timer.C:
	case <-w.endDelaySignal:
		timer.Stop()
	}
	w.mu.Lock()
	if len(w.pendingBuffer) >= groupCommitBytes {
		w.groupCommit.backOff()
	} else if w.isDelaying {
		w.groupCommit.recordFullDelay(w.lastRequestTime)
	}
	w.isDelaying = false
	select {
	case <-w.endDelaySignal: // sent after the timer fired
	default:
	}
}

// Flush writes and fsyncs all records, with one attempt. Run has returned.
func (w *Writer) Flush() error {
	w.mu.Lock()
	end := w.end
	w.fsyncPosition = end
	w.mu.Unlock()
	for w.Durable() < end { // twice if an earlier batch has failed
		if err := w.flushBatch(true); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the open segment without writing anything. Run has returned.
func (w *Writer) Close() { w.file.closeSegment() }

// flushBatch writes the pending records if that is due, and completes the requests
// that this satisfies. isOverdue means that flushDelay has passed.
func (w *Writer) flushBatch(isOverdue bool) error {
	batch, end, requiresFsync := w.takeBatch(isOverdue)
	w.observer.OnFlushStart()
	start := time.Now()
	if len(batch) > w.writtenBytes || len(batch) > 0 && requiresFsync {
		err := w.writeBatch(batch, end, requiresFsync)
		for err != nil && w.observer.FreeSpace(err) { // at once, before another program takes the space
			err = w.writeBatch(batch, end, requiresFsync)
		}
		w.observer.OnWrite(end, time.Since(start), err)
		if err != nil {
			w.failRequests(err)
			return err
		}
		w.committed.Store(uint64(end))
	}
	w.completeRequests(start, isOverdue)
	return nil
}

// takeBatch moves the pending records to flushingBuffer if they are due, and returns
// that buffer and its end. A batch that has failed is retried without additions.
func (w *Writer) takeBatch(isOverdue bool) (batch []byte, end Position, requiresFsync bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isUrgent = false
	if isOverdue {
		w.isFlushTimerSet = false
		w.requestedPosition = max(w.requestedPosition, w.lastDurableRecord)
	}
	isFsyncRequested := w.Durable() < w.fsyncPosition
	isDue := isOverdue || isFsyncRequested || !w.IsCommitted(w.requestedPosition) || len(w.pendingBuffer) >= FlushBytes
	if isDue && w.writtenBytes == len(w.flushingBuffer) {
		if w.writtenBytes == 0 {
			w.flushingBuffer, w.pendingBuffer = w.pendingBuffer, w.freeBuffer
			w.freeBuffer = nil
		} else {
			w.flushingBuffer = append(w.flushingBuffer, w.pendingBuffer...)
			w.pendingBuffer = w.pendingBuffer[:0]
		}
		w.observer.SetBufferFull(false)
	}
	requiresFsync = isFsyncRequested || !w.ackBeforeFsync || len(w.flushingBuffer) >= MaxPendingBytes
	return w.flushingBuffer, w.end - Position(len(w.pendingBuffer)), requiresFsync
}

// writeBatch writes the part of batch that is not written yet.
func (w *Writer) writeBatch(batch []byte, end Position, requiresFsync bool) error {
	unwritten := batch[w.writtenBytes:]
	w.writtenBytes = 0
	isDurable, err := w.file.writeAt(unwritten, end-Position(len(unwritten)), requiresFsync)
	if isDurable {
		w.durable.Store(uint64(end))
	} else if err == nil {
		w.writtenBytes = len(batch)
	}
	return err
}

// failRequests ends every Sync with cause, and discards the abandoned waiters.
func (w *Writer) failRequests(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, request := range w.syncRequests {
		request.result <- fmt.Errorf("%w: %w", ErrUnwritable, cause)
	}
	w.syncRequests = nil
	w.waiters = slices.DeleteFunc(w.waiters, func(request waiter) bool { return IsAbandoned(request.waker) })
}

// completeRequests releases a batch that is durable, and notifies the callers of
// Sync and Await whose positions are reached. start is when the write began.
func (w *Writer) completeRequests(start time.Time, isOverdue bool) {
	w.mu.Lock()
	if w.writtenBytes == 0 {
		w.releaseFlushingBuffer(isOverdue)
	}
	w.syncRequests = slices.DeleteFunc(w.syncRequests, func(request syncRequest) bool {
		if w.Durable() < request.position {
			return false
		}
		request.result <- nil
		return true
	})
	w.waiters = slices.DeleteFunc(w.waiters, func(request waiter) bool {
		if !w.IsCommitted(request.position) {
			return false
		}
		w.readyWaiters = append(w.readyWaiters, request)
		return true
	})
	if len(w.readyWaiters) > 0 {
		w.groupCommit.recordCommit(start, w.readyWaiters)
	}
	if w.Durable() < w.fsyncPosition || !w.IsCommitted(w.requestedPosition) {
		sendSignal(w.flushSignal)
	}
	w.mu.Unlock()

	for _, request := range w.readyWaiters {
		request.waker.Wake()
	}
	clear(w.readyWaiters)
	w.readyWaiters = w.readyWaiters[:0]
}

// releaseFlushingBuffer keeps the buffer for reuse, unless it is oversized or the
// Writer may be going idle. w.mu is held.
func (w *Writer) releaseFlushingBuffer(isOverdue bool) {
	buffer := w.flushingBuffer
	w.flushingBuffer = nil
	switch {
	case isOverdue:
		w.freeBuffer = nil // under load the next batch provides one again
	case buffer != nil && cap(buffer) <= 2*MaxPendingBytes:
		w.freeBuffer = buffer[:0]
	default:
		pool.Recycle(buffer)
	}
}
