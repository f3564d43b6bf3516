package transport_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
)

func TestEchoAndAddresses(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.start()
		conn, p := r.connect()
		writeBytes(t, conn, "hello")
		expectBytes(t, conn, "hello")
		if p.RemoteAddr().String() != conn.LocalAddr().String() || p.LocalAddr().String() != conn.RemoteAddr().String() || !p.Local() {
			t.Errorf("remote %v, local %v, Local %v", p.RemoteAddr(), p.LocalAddr(), p.Local())
		}
		conn.Close()
		p.expectClosed(t, io.EOF)
		p.send([]byte("after close"))
		p.Wake()
		p.Close()
	})
}

func TestLargestPacketIsBufferedUntilComplete(t *testing.T) {
	packet := randomBytes(16<<20 + 5)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.receive = func(p *serverConn, in []byte, _ clock.Time) int {
			if len(in) < len(packet) {
				return 0
			}
			p.send(in)
			return len(in)
		}
		r.start()
		conn := r.dial()
		// A loop that misses a writable event is only woken by its stall
		// timer, after a minute. That takes a race, so there are several rounds.
		for range 5 {
			must.NoError(t, conn.SetDeadline(time.Now().Add(45*time.Second)))
			writeBytes(t, conn, packet)
			expectBytes(t, conn, packet)
		}
	})
}

func TestConcurrentWritersPreserveOrder(t *testing.T) {
	const writers, each = 4, 20_000
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.start()
		conn, p := r.connect()
		var group sync.WaitGroup
		for w := range uint32(writers) {
			group.Go(func() {
				for i := range uint32(each) {
					p.EndWrite(binary.BigEndian.AppendUint32(p.BeginWrite(), w<<24|i))
				}
			})
		}
		actual := make([]byte, 4*writers*each)
		_, err := io.ReadFull(conn, actual)
		must.NoError(t, err)
		group.Wait()
		var counts [writers]uint32
		for ; len(actual) > 0; actual = actual[4:] {
			if i := binary.BigEndian.Uint32(actual) & 0xffffff; i != counts[actual[0]] {
				t.Fatalf("writer %d: actual %d, expected %d", actual[0], i, counts[actual[0]])
			}
			counts[actual[0]]++
		}
	})
}

func TestWakeFollowsCongestion(t *testing.T) {
	data := randomBytes(12 << 20)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		rest := data
		var wakes atomic.Int32
		r.wake = func(p *serverConn) {
			for wakes.Add(1); len(rest) > 0 && !p.Congested(); rest = rest[1024:] {
				p.send(rest[:1024])
			}
		}
		r.start()
		conn, p := r.connect()
		p.Wake()
		expectBytes(t, conn, data)
		if n := int(wakes.Load()); n < len(data)/(512<<10) {
			t.Errorf("only %d wake-ups, so congestion did not throttle the writer", n)
		}
	})
}

func TestCloseDeliversOutputDespiteUnreadInput(t *testing.T) {
	finalOutput := randomBytes(6 << 20)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.receive = func(p *serverConn, _ []byte, _ clock.Time) int {
			p.send(finalOutput)
			p.Close()
			p.send([]byte("too late"))
			return 1
		}
		r.start()
		conn, p := r.connect()
		writeBytes(t, conn, randomBytes(1<<20))
		p.expectClosed(t, nil)
		expectBytes(t, conn, finalOutput)
		expectEOF(t, conn)
	})
}

func TestHalfClosedClientGetsItsReplies(t *testing.T) {
	data := randomBytes(6 << 20)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.start()
		conn, p := r.connect()
		writeBytes(t, conn, data)
		must.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		p.expectClosed(t, io.EOF)
		expectBytes(t, conn, data)
		expectEOF(t, conn)
	})
}

func TestCloseTimesOutIfClientDoesNotRead(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.start()
		_, p := r.connect()
		p.send(randomBytes(1 << 20))
		p.Close()
		time.Sleep(6 * time.Second)
		if n := r.server.Connections(); n != 0 {
			t.Errorf("%d connections are left", n)
		}
	})
}

func TestDeadlineFires(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.accept = func(p *serverConn, now clock.Time) {
			p.SetDeadline(now.Add(time.Hour))
			p.SetDeadline(now + 5)
		}
		r.start()
		expectBytes(t, r.dial(), "timeout")
	})
}

func TestDeadlineCanBeExtendedAndCleared(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.receive = func(p *serverConn, in []byte, now clock.Time) int {
			p.SetDeadline(now.Add(10 * time.Second))
			if in[0] == '0' {
				p.SetDeadline(0)
			}
			return len(in)
		}
		r.start()
		conn, p := r.connect()
		start := time.Now()
		writeBytes(t, conn, "1")
		time.Sleep(9 * time.Second)
		writeBytes(t, conn, "1")
		expectBytes(t, conn, "timeout")
		if elapsed := time.Since(start); elapsed != 19*time.Second {
			t.Errorf("timed out after %v", elapsed)
		}
		writeBytes(t, conn, "0")
		time.Sleep(time.Minute)
		p.Close()
		expectEOF(t, conn)
	})
}

// pauseAfterEach echoes up to size bytes and pauses.
func pauseAfterEach(size int) func(*serverConn, []byte, clock.Time) int {
	return func(p *serverConn, in []byte, _ clock.Time) int {
		in = in[:min(len(in), size)]
		p.send(in)
		p.PauseReading()
		return len(in)
	}
}

func TestResumeReadingDeliversBufferedInput(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.receive = pauseAfterEach(1)
		r.start()
		conn, p := r.connect()
		writeBytes(t, conn, "ab")
		expectBytes(t, conn, "a")
		p.send([]byte("-"))
		expectBytes(t, conn, "-")
		p.runOnLoop(p.ResumeReading)
		expectBytes(t, conn, "b")
	})
}

func TestRepeatedPausesLoseNoInputOfClosedClient(t *testing.T) {
	data := randomBytes(2 << 20)
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		var actual bytes.Buffer
		r.receive = func(p *serverConn, in []byte, _ clock.Time) int {
			n, _ := actual.Write(in[:min(len(in), 1000)])
			p.PauseReading()
			p.Wake()
			return n
		}
		r.wake = (*serverConn).ResumeReading
		r.start()
		conn, p := r.connect()
		writeBytes(t, conn, data)
		conn.Close()
		p.expectClosed(t, io.EOF)
		if !bytes.Equal(actual.Bytes(), data) {
			t.Errorf("received %d bytes of %d", actual.Len(), len(data))
		}
	})
}

func TestPeerCloseIsDetectedWhilePaused(t *testing.T) {
	t.Parallel()
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		if r.driver != "memory" {
			t.Parallel()
		}
		r.receive = pauseAfterEach(1)
		r.start()
		var peers []*serverConn
		for i, unread := range []int{0, 1, 40 << 10, 40 << 10} {
			conn, p := r.connect()
			writeBytes(t, conn, make([]byte, 1+unread))
			expectBytes(t, conn, "\x00")
			if tcp, ok := conn.(*net.TCPConn); ok && i == 3 {
				must.NoError(t, tcp.SetLinger(0))
			}
			conn.Close()
			peers = append(peers, p)
		}
		for _, p := range peers {
			if must.Receive(t, p.closed) == nil {
				t.Error("closed without a cause")
			}
		}
	})
}

func TestPausedConnectionAppliesBackpressure(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.receive = pauseAfterEach(1)
		r.start()
		conn, p := r.connect()
		if n, err := conn.Write(make([]byte, 1<<20)); err == nil || n > 512<<10 {
			t.Errorf("wrote %d bytes (%v)", n, err)
		}
		if len(p.closed) > 0 {
			t.Errorf("closed with %v", <-p.closed)
		}
	})
}
