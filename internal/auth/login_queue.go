package auth

import (
	"container/list"
	"runtime"
	"sync"
)

// maxWaitingBytes bounds the total size of the queued passwords and tokens.
const maxWaitingBytes = 8 << 20

// loginQueue runs the attempts that need a hash or a signature check, in FIFO
// order. Workers start on demand and exit when the queue is empty.
type loginQueue struct {
	maxWorkers, maxWaiting int

	mu           sync.Mutex
	waiting      list.List
	waitingBytes int
	workerCount  int
	closed       bool
	running      sync.WaitGroup
}

// add enqueues t. It returns false if the queue is full or closed.
func (q *loginQueue) add(t *Attempt) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.waiting.Len() >= q.maxWaiting || q.waitingBytes >= maxWaitingBytes {
		return false
	}
	t.queueElement = q.waiting.PushBack(t)
	q.waitingBytes += len(t.credentials.Password)
	if q.workerCount < q.maxWorkers {
		q.workerCount++
		q.running.Go(q.runWorker)
	}
	return true
}

func (q *loginQueue) remove(t *Attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.queueElement != nil {
		q.unlink(t)
	}
}

func (q *loginQueue) unlink(t *Attempt) {
	q.waiting.Remove(t.queueElement)
	q.waitingBytes -= len(t.credentials.Password)
	t.queueElement = nil
}

// takeNext dequeues an attempt. If it returns nil, the calling worker must exit.
func (q *loginQueue) takeNext() (t *Attempt, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting.Len() == 0 {
		q.workerCount--
		return nil, q.closed
	}
	t = q.waiting.Front().Value.(*Attempt)
	q.unlink(t)
	return t, q.closed
}

func (q *loginQueue) runWorker() {
	for t, closed := q.takeNext(); t != nil; t, closed = q.takeNext() {
		if closed {
			t.setResult(Grant{}, newLoginError(ErrOverloaded, "the broker is stopping"))
		} else {
			t.setResult(t.runSlowPath())
		}
		t.waker.Wake()
		runtime.Gosched() // on one core, this lets the event loop run
	}
}

func (q *loginQueue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.running.Wait()
}
