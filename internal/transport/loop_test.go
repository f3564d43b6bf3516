package transport_test

import (
	"io"
	"runtime"
	"testing"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestBusyConnectionDoesNotStarveOthers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runOnSockets(t, func(t *testing.T, r *fixture) {
		r.wake = (*serverConn).Wake
		r.start()
		_, busy := r.connect()
		busy.Wake()
		conn := r.dial()
		for range 3 {
			writeBytes(t, conn, "ping")
			expectBytes(t, conn, "ping")
		}
	})
}

// A wake-up lost between a loop's last poll and its sleep would hang this test.
func TestRelayBetweenLoops(t *testing.T) {
	runOnSockets(t, func(t *testing.T, r *fixture) {
		target := make(chan *serverConn, 1)
		r.receive = func(_ *serverConn, in []byte, _ clock.Time) int {
			to := <-target
			to.send(in)
			return len(in)
		}
		r.start()
		from, _ := r.connect()
		to, p := r.connect()
		for range 3000 {
			target <- p
			writeBytes(t, from, "x")
			expectBytes(t, to, "x")
		}
	})
}

func TestLargeFanOutIsSpreadOverRounds(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	expectCopiesPerRound(t, 0, 8)
	expectCopiesPerRound(t, 64<<20, 2)
}

// expectCopiesPerRound checks how many copies of a large message one round takes.
func expectCopiesPerRound(t *testing.T, budget int64, copies int) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		const subscribers = 10
		r.limits.BufferBudget = budget
		r.start()
		var peers []*serverConn
		for range subscribers {
			_, p := r.connect()
			peers = append(peers, p)
		}
		message, deferred := make([]byte, 8<<20+1), make(chan *serverConn, subscribers)
		peers[0].runOnLoop(func() {
			for _, p := range peers {
				if p.Congested() {
					p.tasks <- func() { deferred <- p }
				} else {
					p.send(message)
				}
			}
		})
		if p := must.Receive(t, deferred); p != peers[copies] || p.Congested() {
			t.Errorf("number %d was not the first to wait, or is still congested", copies+1)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, size := range map[string]int{"64B": 64, "64KiB": 64 << 10} {
		b.Run(name, func(b *testing.B) {
			r := &fixture{t: b, driver: "native"}
			r.serve(echoProtocol{})
			conn, data := r.dial(), make([]byte, size)
			b.ReportAllocs()
			for b.Loop() {
				_, _ = conn.Write(data) // a failure shows in the read
				if _, err := io.ReadFull(conn, data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkWrite includes the flushes, and a client that reads.
func BenchmarkWrite(b *testing.B) {
	r := &fixture{t: b, driver: "native"}
	message, left, done := make([]byte, 96), b.N, make(chan error)
	r.wake = func(p *serverConn) {
		for ; left > 0 && !p.Congested(); left-- {
			p.send(message)
		}
	}
	r.start()
	conn, p := r.connect()
	go func() {
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(conn, int64(b.N)*96), make([]byte, 256<<10))
		done <- err
	}()
	b.ReportAllocs()
	b.ResetTimer()
	p.Wake()
	must.NoError(b, <-done)
}
