package transport

import (
	"container/list"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/pool"
)

const (
	// maxHandshakes limits the TLS handshakes in progress on all loops. Each uses about 30
	// KiB while it waits for its client.
	maxHandshakes = 512

	// handshakeEvictionTimeout is how long a handshake keeps its slot while others are
	// queued. A microcontroller needs seconds for its side of the key exchange.
	handshakeEvictionTimeout = 5 * time.Second
)

var errHandshakeEvicted = fmt.Errorf("TLS handshake evicted: incomplete after %v while others were queued", handshakeEvictionTimeout)

// handshakeQueue schedules the TLS handshakes of one loop.
//
// A client is queued only once its first record is complete, so a silent socket uses no
// slot. Admission is round-robin by client address, so one host cannot starve the
// others. One step runs at a time, on a separate goroutine, with a round of the loop
// between two steps, so a connection storm cannot starve established connections even on
// one core.
type handshakeQueue struct {
	waiting      map[netip.Addr]*list.List // of *handshake, by client address
	addressOrder list.List                 // the keys of waiting, in round-robin order
	admitted     list.List                 // of *handshake, oldest first
	ready        []*handshake              // admitted, with a record to process
	running      *handshake
	stepCount    uint
	retryTime    clock.Time // when a stalled handshake becomes evictable, if others are waiting
}

// queueHandshake queues the next step of t's handshake. The connection is paused until
// the step ends.
func (l *loop) queueHandshake(t *tlsLayer) {
	q, c := &l.handshakes, t.conn
	if c.isPaused {
		return
	}
	c.isPaused = true
	if t.handshake != nil {
		q.ready = append(q.ready, t.handshake)
		return
	}
	if q.waiting == nil {
		q.waiting = map[netip.Addr]*list.List{}
	}
	addr := c.RemoteAddr().Addr()
	if q.waiting[addr] == nil {
		q.waiting[addr] = list.New()
		q.addressOrder.PushBack(addr)
	}
	t.handshake = &handshake{layer: t}
	t.handshake.element = q.waiting[addr].PushBack(t.handshake)
}

// runHandshakes starts the next step, unless one is running.
func (l *loop) runHandshakes() {
	q := &l.handshakes
	q.retryTime = 0
	if q.running != nil || len(q.ready) == 0 && q.waiting == nil {
		return
	}
	// Admitted handshakes have priority, but every fourth step admits a new one, so that
	// clients which send many small records cannot starve the rest.
	q.stepCount++
	if len(q.ready) == 0 || q.stepCount%4 == 0 {
		q.running = l.admitHandshake()
	}
	for q.running == nil && len(q.ready) > 0 {
		if h := q.ready[0]; !h.isRemoved {
			q.running = h
		}
		q.ready[0], q.ready = nil, q.ready[1:]
	}
	if q.running == nil && q.retryTime == 0 {
		q.running = l.admitHandshake()
	}
	h := q.running
	if h == nil {
		return
	}
	input := h.layer.conn.buffers.input[0].Bytes()
	input = append(pool.Borrow(len(input)), input...)
	l.server.goroutines.Go(func() {
		runtime.Gosched() // otherwise the loop and its steps would share one time slice and starve other goroutines
		consumed := h.runStep(input)
		pool.Recycle(input)
		l.postTask(func() { l.endStep(h, consumed) })
	})
}

// admitHandshake returns the next waiting handshake, or nil if there is none or no slot
// is free.
func (l *loop) admitHandshake() *handshake {
	q := &l.handshakes
	for q.addressOrder.Len() > 0 {
		element := q.addressOrder.Front()
		addr := element.Value.(netip.Addr)
		waiting := q.waiting[addr]
		if waiting.Len() == 0 {
			q.addressOrder.Remove(element)
			delete(q.waiting, addr)
			continue
		}
		h := waiting.Front().Value.(*handshake)
		if c := h.layer.conn; c.isReadClosed {
			l.beginClose(c, io.ErrUnexpectedEOF) // the client closed while it was queued
			continue
		}
		if q.admitted.Len() >= max(maxHandshakes/runtime.GOMAXPROCS(0), 1) && !l.evictStalledHandshake() {
			return nil
		}
		waiting.Remove(h.element)
		q.addressOrder.MoveToBack(element)
		h.element, h.isAdmitted = q.admitted.PushBack(h), true
		return h
	}
	q.waiting = nil
	return nil
}

// evictStalledHandshake closes the oldest handshake that has waited
// handshakeEvictionTimeout for its client, and reports whether there was one.
func (l *loop) evictStalledHandshake() bool {
	for element := l.handshakes.admitted.Front(); element != nil; element = element.Next() {
		h := element.Value.(*handshake)
		if due := h.firstReplyTime.Add(handshakeEvictionTimeout); due > l.now {
			l.handshakes.retryTime = due
			break
		}
		if c := h.layer.conn; !c.isPaused {
			l.abortConn(c, errHandshakeEvicted)
			return true
		}
	}
	return false
}

func (l *loop) endStep(h *handshake, consumed int) {
	l.handshakes.running = nil
	if h.isRemoved {
		h.release()
		return
	}
	t, c := h.layer, h.layer.conn
	h.offer = h.hello
	if h.firstReplyTime == 0 {
		h.firstReplyTime = l.now
	}
	c.isPaused = false
	c.buffers.input[0].discard(consumed)
	c.buffers.unsent.write(h.output.Bytes())
	h.output.reset()
	if h.err != nil {
		l.beginClose(c, h.err)
		return
	}
	if h.finished {
		l.removeHandshake(h)
		t.handshake, t.established = nil, true
		reclaimRecordBuffer(t.session, nil)
	}
	l.processInput(c)
}

// removeHandshake removes h from the queue and frees its slot.
func (l *loop) removeHandshake(h *handshake) {
	q := &l.handshakes
	h.isRemoved = true
	if h.isAdmitted {
		q.admitted.Remove(h.element)
	} else {
		q.waiting[h.layer.conn.RemoteAddr().Addr()].Remove(h.element)
	}
	if h != q.running {
		h.release()
	}
}
