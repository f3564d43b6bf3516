package transport_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

func TestShutdownFlushesHandlerOutput(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.start()
		conn, p := r.connect()
		done := make(chan error)
		go func() { done <- r.server.Shutdown(t.Context()) }()
		expectBytes(t, conn, "shutdown")
		expectEOF(t, conn)
		conn.Close()
		must.NoError(t, must.Receive(t, done))
		p.expectClosed(t, nil)

		client, server := transporttest.Pipe(transporttest.Loopback)
		if err := r.server.ServeConn(server, echoProtocol{}, r.options); !errors.Is(err, transport.ErrServerClosed) {
			t.Errorf("ServeConn after Shutdown: %v", err)
		}
		expectEOF(t, client)
	})
}

func TestShutdownAbortsConnectionsWhenContextEnds(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r.shutdown = func(*serverConn) { cancel() }
		r.start()
		_, p := r.connect()
		if err := r.server.Shutdown(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("Shutdown: %v", err)
		}
		p.expectClosed(t, transport.ErrServerClosed)
	})
}

func TestAddressInUseErrorNamesAddress(t *testing.T) {
	r := &fixture{t: t, driver: "native"}
	r.start()
	address := r.dial().RemoteAddr().String()
	_, err := r.server.Listen(address, echoProtocol{}, transport.Options{})
	if err == nil || !strings.Contains(err.Error(), address+", as another program") {
		t.Errorf("Listen: %v", err)
	}
}

func TestConnectionLimit(t *testing.T) {
	runOnAllDrivers(t, func(t *testing.T, r *fixture) {
		r.limits.MaxConnections = 1
		r.start()
		first, _ := r.connect()
		expectEOF(t, r.dial())
		r.expectLogged("the limit of 1 connections")
		first.Close()
		must.WaitUntilEqual(t, r.server.Connections, 0)
		r.connect()
	})
}

func TestConnectionLimitReservesStoreDescriptors(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		var tables atomic.Int32
		r.limits.Descriptors, r.tables = 400, func() int { return int(tables.Load()) }
		r.start()
		tables.Store(64 + 30)
		for range 400 - 256 - 30 {
			r.connect()
		}
		expectEOF(t, r.dial())
		r.expectLogged("the limit of 114 connections is reached")
		tables.Add(-1)
		r.connect()
	})
}

// exhaustedListener is a listener in a process that is out of descriptors.
type exhaustedListener struct {
	net.Listener
	attempts atomic.Int32
}

func (l *exhaustedListener) Accept() (net.Conn, error) {
	l.attempts.Add(1)
	return nil, syscall.EMFILE
}

func TestFailingAcceptDoesNotSpin(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.start()
		ln := &exhaustedListener{Listener: transporttest.NewListener()}
		must.NoError(t, r.server.Serve(ln, echoProtocol{}, r.options))
		time.Sleep(5 * time.Second)
		if n, lines := ln.attempts.Load(), strings.Count(r.log.String(), "\n"); n < 2 || n > 60 || lines != 10 {
			t.Errorf("%d attempts and %d lines of log", n, lines)
		}
	})
}

// acknowledgeWholeLines consumes input that ends in a newline, and replies "ok".
func acknowledgeWholeLines(p *serverConn, in []byte, _ clock.Time) int {
	if in[len(in)-1] != '\n' {
		return 0
	}
	p.send([]byte("ok"))
	return len(in)
}

func TestOnlyAStalledPacketTimesOut(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.receive = acknowledgeWholeLines
		r.start()
		conn, p := r.connect()
		for _, part := range []string{"slow", "but", "steady", "\n"} {
			time.Sleep(50 * time.Second)
			writeBytes(t, conn, part)
		}
		expectBytes(t, conn, "ok")
		must.NoError(t, conn.SetDeadline(time.Time{}))
		time.Sleep(time.Hour)
		writeBytes(t, conn, "half")
		synctest.Wait()
		p.runOnLoop(p.PauseReading)
		time.Sleep(time.Hour)
		p.runOnLoop(p.ResumeReading)
		start := time.Now()
		time.Sleep(time.Minute - time.Millisecond)
		p.expectClosed(t, transport.ErrStalled)
		if elapsed := time.Since(start); elapsed != time.Minute {
			t.Errorf("closed after %v", elapsed)
		}
	})
}

func TestBudgetClosesConnectionWithLargestBuffers(t *testing.T) {
	consumers := map[string]func(net.Conn, *serverConn){
		"input":  func(conn net.Conn, _ *serverConn) { _, _ = conn.Write(make([]byte, 4<<20)) }, // cut off midway
		"output": func(_ net.Conn, p *serverConn) { p.send(make([]byte, 24<<20)) },
		"steady output": func(_ net.Conn, p *serverConn) {
			for chunk := make([]byte, 64<<10); len(p.closed) == 0; time.Sleep(50 * time.Microsecond) {
				p.send(chunk)
			}
		},
	}
	for name, largestConsumer := range consumers {
		t.Run(name, func(t *testing.T) {
			runOnAllDrivers(t, func(t *testing.T, r *fixture) {
				r.limits.BufferBudget = 2 << 20
				r.receive = acknowledgeWholeLines
				r.start()
				smallConsumer, _ := r.connect()
				writeBytes(t, smallConsumer, make([]byte, 100<<10))
				conn, p := r.connect()
				largestConsumer(conn, p)
				p.expectClosed(t, transport.ErrOverBudget)
				writeBytes(t, smallConsumer, "\n")
				expectBytes(t, smallConsumer, "ok")
			})
		})
	}
}

func TestClosedConnectionReleasesBudget(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.limits.BufferBudget = 2 << 20
		r.receive = acknowledgeWholeLines
		r.start()
		data := make([]byte, 400<<10)
		for range 20 {
			conn, p := r.connect()
			writeBytes(t, conn, data)
			p.send(data)
			synctest.Wait()
			conn.Close()
			if cause := must.Receive(t, p.closed); errors.Is(cause, transport.ErrOverBudget) {
				t.Fatal(cause)
			}
		}
	})
}
