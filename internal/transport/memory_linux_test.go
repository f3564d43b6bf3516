package transport_test

import (
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"testing"

	gorilla "github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/websocket"
)

func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// exchangeMessage performs the client's handshakes and has message echoed.
func exchangeMessage(t *testing.T, conn net.Conn, config *tls.Config, upgrade bool, message []byte) {
	if config != nil {
		conn = tls.Client(conn, config)
	}
	if !upgrade {
		writeBytes(t, conn, message)
		expectBytes(t, conn, message)
		return
	}
	dialer := gorilla.Dialer{NetDial: func(string, string) (net.Conn, error) { return conn, nil }}
	ws, _, err := dialer.Dial("ws://localhost", nil)
	must.NoError(t, err)
	must.NoError(t, ws.WriteMessage(gorilla.BinaryMessage, message))
	for left := int64(len(message)); left > 0; {
		_, payload, err := ws.NextReader()
		must.NoError(t, err)
		n, err := io.Copy(io.Discard, payload)
		must.NoError(t, err)
		left -= n
	}
}

// The measurement is the heap that is freed when only the server's side of idle
// connections is closed. Each has carried 20 KiB in both directions. Run with -v to see
// it.
func TestIdleMemory(t *testing.T) {
	const count = 200
	for _, test := range []struct {
		name           string
		tls, websocket bool
		maximum        int64
	}{
		{"plain", false, false, 200},
		{"TLS", true, false, 4500},
		{"WebSocket", false, true, 1300},
		{"WebSocket over TLS", true, true, 5600},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := &fixture{t: t, driver: "native"}
			var config *tls.Config
			if test.tls {
				config = r.useTLS()
				config.DynamicRecordSizingDisabled = true
			}
			if test.websocket {
				r.options.Upgrader = websocket.NewUpgrader(websocket.Options{})
			}
			r.serve(echoProtocol{})
			goroutines, message := runtime.NumGoroutine(), randomBytes(20<<10)
			var conns []*net.TCPConn
			for range count {
				conn := r.dial()
				exchangeMessage(t, conn, config, test.websocket, message)
				conns = append(conns, conn.(*net.TCPConn))
			}
			if grown := runtime.NumGoroutine() - goroutines; grown > 2*runtime.GOMAXPROCS(0) {
				t.Errorf("%d goroutines more", grown)
			}
			// A client can have its echo before the loop has put the buffer back. Once
			// each loop has served another, it has.
			for range runtime.GOMAXPROCS(0) {
				exchangeMessage(t, r.dial(), config, test.websocket, message[:1])
			}
			before := measureLiveHeap()
			for _, conn := range conns {
				must.NoError(t, conn.CloseWrite())
				_, err := io.Copy(io.Discard, conn)
				must.NoError(t, err)
			}
			each := (before - measureLiveHeap()) / count
			runtime.KeepAlive(message)
			runtime.KeepAlive(config)
			runtime.KeepAlive(conns)
			t.Logf("%d bytes per idle connection", each)
			if each > test.maximum {
				t.Errorf("expected at most %d", test.maximum)
			}
		})
	}
}
