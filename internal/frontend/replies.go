package frontend

import (
	"slices"

	"github.com/wrenmq/wrenmq/internal/store"
)

// Reply is a reply, or a run of replies, that may leave once the journal is synced
// through Position.
type Reply[T any] struct {
	Position store.Position
	Value    T
}

// ReplyQueue holds the replies of one connection or channel in their order. It is what
// makes an acknowledgement mean that the state is on disk. It belongs to one goroutine,
// and its zero value is ready.
type ReplyQueue[T any] struct {
	replies []Reply[T]
	// requested is the highest position that the gate has been asked to sync.
	requested store.Position
}

// Len returns the number of waiting replies.
func (q *ReplyQueue[T]) Len() int { return len(q.replies) }

// Append adds a reply behind the others.
func (q *ReplyQueue[T]) Append(position store.Position, value T) {
	q.replies = append(q.replies, Reply[T]{position, value})
}

// Last returns the newest reply, which the caller may extend, or nil.
func (q *ReplyQueue[T]) Last() *Reply[T] {
	if len(q.replies) == 0 {
		return nil
	}
	return &q.replies[len(q.replies)-1]
}

// Flush calls send with the replies that may leave now, if there are any, and removes
// them. send must not change the queue.
func (q *ReplyQueue[T]) Flush(gate *Gate, send func([]Reply[T])) {
	count := 0
	for count < len(q.replies) && gate.IsSynced(q.replies[count].Position) {
		count++
	}
	if count > 0 {
		send(q.replies[:count])
		q.replies = slices.Delete(q.replies, 0, count)
	}
	if len(q.replies) == 0 {
		q.requested = 0 // the queue may be reused for another connection
	}
}

// RequestSync has waker woken when the waiting replies may leave. Call it once after a
// batch of replies, not after each.
func (q *ReplyQueue[T]) RequestSync(gate *Gate, waker Waker) {
	position := q.requested
	for i := range q.replies {
		position = max(position, q.replies[i].Position)
	}
	if position > q.requested {
		q.requested = position
		gate.AwaitSync(position, waker)
	}
}
