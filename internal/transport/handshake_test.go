package transport_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// clientHello returns the first flight of a client that is cheap to answer.
func clientHello(t testing.TB) []byte {
	client, server := transporttest.Pipe(transporttest.Loopback)
	must.NoError(t, server.CloseWrite())
	config := &tls.Config{ServerName: "localhost", MaxVersion: tls.VersionTLS12}
	if tls.Client(client, config).Handshake() == nil {
		t.Fatal("the handshake succeeded without a server")
	}
	must.NoError(t, client.Close())
	hello, err := io.ReadAll(server)
	must.NoError(t, err)
	return hello
}

func TestFailedHandshakeLogsClientHello(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		r.dial().Close()
		synctest.Wait()
		if r.log.String() != "" {
			t.Errorf("a probe was logged: %s", &r.log)
		}

		conn := r.dial()
		writeBytes(t, conn, "\x10\x0c\x00\x04MQTT")
		expectEOF(t, conn)
		r.expectLogged("this port needs TLS")

		config.MaxVersion = tls.VersionTLS12
		config.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
		for range 20 {
			if _, err := r.connectTLS(config); err == nil || !strings.Contains(err.Error(), "handshake failure") {
				t.Fatalf("actual %v, expected an alert", err)
			}
		}
		r.expectLogged("no cipher suite", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", "TLS 1.2", "127.0.0.1:50000")
		if lines := strings.Count(r.log.String(), "\n"); lines != 10 {
			t.Errorf("%d lines of log", lines)
		}
	})
}

func TestHandshakeTimesOut(t *testing.T) {
	hello := clientHello(t)
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.useTLS()
		r.start()
		for _, sent := range []int{0, 20, len(hello)} {
			conn, start := r.dial(), time.Now()
			writeBytes(t, conn, hello[:sent])
			_, err := io.Copy(io.Discard, conn)
			if elapsed := time.Since(start); err != nil || elapsed != 30*time.Second {
				t.Errorf("after %d bytes: %v in %v", sent, err, elapsed)
			}
		}
		r.expectLogged("handshake_timeout of 30s")
	})
}

func TestStalledClientsCannotStarveOthers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	hello := clientHello(t)
	runInMemory(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		r.start()
		connectWithin := func(limit time.Duration) {
			t.Helper()
			synctest.Wait()
			start := time.Now()
			_, err := r.connectTLS(config)
			if elapsed := time.Since(start); err != nil || elapsed > limit {
				t.Errorf("%v after %v", err, elapsed)
			}
		}
		for range 600 {
			writeBytes(t, r.dial(), hello[:len(hello)-1])
		}
		connectWithin(0)

		var stalled []*transporttest.Conn
		for range 1600 {
			conn := r.memory.DialFrom(netip.MustParseAddrPort("192.0.2.1:1000"))
			writeBytes(t, conn, hello)
			stalled = append(stalled, conn)
		}
		synctest.Wait()
		answered := 0
		for _, conn := range stalled {
			answered += min(conn.Buffered(), 1)
		}
		if answered != 512 {
			t.Errorf("%d handshakes are in progress", answered)
		}
		connectWithin(5 * time.Second)
	})
}

func TestConcurrentHandshakesComplete(t *testing.T) {
	runOnSockets(t, func(t *testing.T, r *fixture) {
		config := r.useTLS()
		hello := clientHello(t)
		r.start()
		var group sync.WaitGroup
		for i := range 100 {
			raw := r.dial()
			group.Go(func() {
				if err := handshakeOrDisconnect(raw, config, hello, i%4 == 0); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		for range 75 {
			must.Receive(t, r.accepted)
		}
	})
}

func handshakeOrDisconnect(raw net.Conn, config *tls.Config, hello []byte, leave bool) error {
	if !leave {
		return tls.Client(raw, config).Handshake()
	}
	defer raw.Close()
	_, err := raw.Write(hello)
	return err
}
