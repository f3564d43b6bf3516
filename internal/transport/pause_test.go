package transport_test

import (
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// More sockets become ready than one epoll_wait returns, while the loop is blocked
// past their deadlines.
func TestWaitingInputIsReadBeforeTimeout(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	r := &fixture{t: t, driver: "native"}
	r.receive = func(p *serverConn, in []byte, _ clock.Time) int {
		p.SetDeadline(0)
		p.send(in)
		return len(in)
	}
	r.start()
	conns, peers := make([]net.Conn, 600), make([]*serverConn, 600)
	for i := range conns {
		conns[i], peers[i] = r.connect()
	}
	sent := make(chan struct{})
	peers[0].runOnLoop(func() {
		defer close(sent)
		for i, p := range peers {
			p.SetDeadline(r.clock.Now())
			must.Get(conns[i].Write([]byte("ping")))
		}
		time.Sleep(2 * time.Millisecond) // past the timer wheel's resolution
	})
	must.Receive(t, sent)
	for _, conn := range conns {
		expectBytes(t, conn, "ping")
	}
}

func TestPausePostponesTimeoutsOfSilentConnections(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runInMemory(t, func(t *testing.T, r *fixture) {
		const pause = 10 * time.Second
		r.accept = func(p *serverConn, now clock.Time) { p.SetDeadline(now.Add(pause)) }
		r.start()
		live, _ := r.connect()
		dead, p := r.connect()
		r.clock.Heartbeat()
		p.runOnLoop(func() { time.Sleep(pause) }) // blocks the only loop
		time.Sleep(pause)

		for elapsed := time.Duration(0); elapsed < pause; elapsed += clock.HeartbeatInterval {
			synctest.Wait()
			must.Equal(t, dead.(*transporttest.Conn).Buffered(), 0)
			r.clock.Heartbeat()
			if elapsed == pause/2 {
				// This handler does not move its deadline, like AMQP's for sending
				// heartbeats, so the timeout follows the input at once.
				writeBytes(t, live, "ping")
				expectBytes(t, live, "pingtimeout")
			}
			time.Sleep(clock.HeartbeatInterval)
		}
		synctest.Wait()
		must.Equal(t, dead.(*transporttest.Conn).Buffered(), len("timeout"))
	})
}
