package transport_test

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
)

func (p *serverConn) sendStreamed(m *message.Shared) {
	p.EndWriteStreaming(append(p.BeginWrite(), '<'), m.AddRef(), func(dst, piece []byte) []byte { return append(dst, piece...) })
	p.send([]byte(">"))
}

func TestStreamedBodiesPreserveOutputOrder(t *testing.T) {
	m := (&message.Message{Payload: randomBytes(1<<20 + 1)}).Share()
	packet := slices.Concat([]byte("<"), m.Payload, []byte(">"))
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		conn, err := r.connectTLS(config)
		must.NoError(t, err)
		p := must.Receive(t, r.accepted)
		for range 2 {
			p.send([]byte("first"))
			p.sendStreamed(m)
			p.sendStreamed(m) // while the first body is still being sent
			expectBytes(t, conn, slices.Concat([]byte("first"), packet, packet))
		}
	})
}

func TestSharedStreamedBodyIsChargedOnce(t *testing.T) {
	image := &message.Message{Payload: randomBytes(1 << 20)}
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.limits.BufferBudget = 4 << 20
		r.start()
		shared := image.Share()
		var clients []net.Conn
		for range 20 {
			conn, p := r.connect()
			clients = append(clients, conn)
			p.sendStreamed(shared)
			if !p.Congested() {
				t.Error("the connection is not congested while it streams")
			}
		}
		synctest.Wait()
		_, largestConsumer := r.connect()
		largestConsumer.sendStreamed((&message.Message{Payload: randomBytes(3 << 20)}).Share())
		largestConsumer.expectClosed(t, transport.ErrOverBudget)
		for _, conn := range clients {
			expectBytes(t, conn, slices.Concat([]byte("<"), image.Payload, []byte(">")))
		}
		synctest.Wait()
		if _, p := r.connect(); p.ShouldStream(512 << 10) {
			t.Error("the memory budget was not fully released")
		}
	})
}

func TestCloseFlushesStreamedBodyAndAdjacentOutput(t *testing.T) {
	m := (&message.Message{Payload: randomBytes(4 << 20)}).Share()
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		for _, isInProgress := range []bool{false, true} {
			conn, err := r.connectTLS(config)
			must.NoError(t, err)
			p, rest := must.Receive(t, r.accepted), slices.Concat([]byte("first<"), m.Payload, []byte(">"))
			p.runOnLoop(func() {
				p.send([]byte("first"))
				p.sendStreamed(m)
				if !isInProgress {
					p.Close()
				}
			})
			if isInProgress {
				expectBytes(t, conn, rest[:100])
				rest = rest[100:]
				p.Close()
			}
			p.expectClosed(t, nil)
			expectBytes(t, conn, rest)
			expectEOF(t, conn)
		}
	})
}

func TestCloseReleasesUnreadStreamedBody(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.limits.BufferBudget = 4 << 20
		r.start()
		_, p := r.connect()
		p.sendStreamed((&message.Message{Payload: randomBytes(1 << 20)}).Share())
		p.Close()
		time.Sleep(time.Minute)
		if r.server.Connections() > 0 || p.ShouldStream(512<<10) {
			t.Error("the connection still has its socket or a memory charge")
		}
	})
}
