package websocket

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	gorilla "github.com/gorilla/websocket"
	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

var testOptions = Options{Subprotocols: []string{"chat", "chat.old"}}

// lineEcho sends back whole lines, and closes on "quit".
type lineEcho struct {
	conn   *transport.Conn
	local  chan bool
	closed chan error
}

func (e lineEcho) Accept(c *transport.Conn, _ clock.Time) transport.Handler {
	e.conn = c
	e.local <- c.Local()
	return e
}

func (e lineEcho) Receive(in []byte, _ clock.Time) int {
	if in[len(in)-1] != '\n' {
		return 0
	}
	e.conn.EndWrite(append(e.conn.BeginWrite(), in...))
	if string(in) == "quit\n" {
		e.conn.Close()
	}
	return len(in)
}

func (lineEcho) Wake(clock.Time)                    {}
func (lineEcho) Timeout(clock.Time)                 {}
func (e lineEcho) Shutdown(clock.Time)              { e.conn.Close() }
func (e lineEcho) Closed(cause error, _ clock.Time) { e.closed <- cause }

// runOnSockets runs a test with gorilla's client, on each driver, with and without TLS.
func runOnSockets(t *testing.T, test func(t *testing.T, client *gorilla.Conn, server lineEcho)) {
	authority := transporttest.NewAuthority(t)
	pair, _ := authority.Issue("server", nil)
	certificates, err := transport.LoadCertificates(transport.CertificateOptions{Pairs: []transport.KeyPair{pair}}, zerolog.Nop())
	must.NoError(t, err)
	for scheme, certificates := range map[string]*transport.Certificates{"ws": nil, "wss": certificates} {
		for name, listen := range map[string]func(*testing.T, *transport.Server, lineEcho, transport.Options) string{
			"native": listenNative, "portable": listenPortable,
		} {
			t.Run(scheme+"/"+name, func(t *testing.T) {
				server := transport.New(clock.New(1), zerolog.Nop(), transport.Limits{})
				defer func() { must.NoError(t, server.Shutdown(context.Background())) }()
				protocol := lineEcho{local: make(chan bool, 1), closed: make(chan error, 1)}
				address := listen(t, server, protocol, transport.Options{Certificates: certificates, Upgrader: NewUpgrader(testOptions)})
				dialer := gorilla.Dialer{Subprotocols: []string{"other", "chat.old"}, TLSClientConfig: &tls.Config{RootCAs: authority.Pool}}
				client, _, err := dialer.Dial(scheme+"://"+address+"/any/path?x=1", map[string][]string{"X-Forwarded-For": {"192.0.2.1"}})
				must.NoError(t, err)
				defer client.Close()
				must.NoError(t, client.SetReadDeadline(time.Now().Add(time.Minute)))
				test(t, client, protocol)
			})
		}
	}
}

func listenNative(t *testing.T, s *transport.Server, p lineEcho, options transport.Options) string {
	bound, err := s.Listen("127.0.0.1:0", p, options)
	must.NoError(t, err)
	return bound.String()
}

func listenPortable(t *testing.T, s *transport.Server, p lineEcho, options transport.Options) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	must.NoError(t, s.Serve(ln, p, options))
	return ln.Addr().String()
}

func expectMessage(t *testing.T, client *gorilla.Conn, expected []byte) {
	t.Helper()
	if kind, actual, err := client.ReadMessage(); err != nil || kind != gorilla.BinaryMessage || !bytes.Equal(actual, expected) {
		t.Fatalf("actual %d bytes of kind %d (%v), expected %d", len(actual), kind, err, len(expected))
	}
}

func expectClose(t *testing.T, client *gorilla.Conn, code int) {
	t.Helper()
	if _, _, err := client.ReadMessage(); !gorilla.IsCloseError(err, code) {
		t.Fatalf("actual %v, expected close %d", err, code)
	}
}

func TestPacketIsEchoedInOneMessageRegardlessOfFraming(t *testing.T) {
	runOnSockets(t, func(t *testing.T, client *gorilla.Conn, server lineEcho) {
		if client.Subprotocol() != "chat.old" || <-server.local {
			t.Errorf("subprotocol %q, or a forwarded client is local", client.Subprotocol())
		}
		pongs := 0
		client.SetPongHandler(func(string) error { pongs++; return nil })
		random := rand.New(rand.NewPCG(1, 2))
		packet := append(bytes.Repeat([]byte("0123456789"), 200_000), '\n')
		pings := 0
		for rest := packet; len(rest) > 0; pings++ {
			n := min(len(rest), random.IntN(1<<random.IntN(19)))
			must.NoError(t, client.WriteMessage(gorilla.PingMessage, []byte("?")))
			must.NoError(t, client.WriteMessage(gorilla.BinaryMessage, rest[:n]))
			rest = rest[n:]
		}
		expectMessage(t, client, packet)
		if pongs != pings {
			t.Errorf("%d pongs for %d pings", pongs, pings)
		}
	})
}

func TestServerInitiatedCloseHandshake(t *testing.T) {
	runOnSockets(t, func(t *testing.T, client *gorilla.Conn, server lineEcho) {
		must.NoError(t, client.WriteMessage(gorilla.BinaryMessage, []byte("quit\n")))
		expectMessage(t, client, []byte("quit\n"))
		expectClose(t, client, gorilla.CloseNormalClosure)
		must.NoError(t, <-server.closed)
	})
}

func TestClientInitiatedCloseHandshake(t *testing.T) {
	runOnSockets(t, func(t *testing.T, client *gorilla.Conn, server lineEcho) {
		must.NoError(t, client.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(gorilla.CloseGoingAway, "")))
		expectClose(t, client, gorilla.CloseGoingAway)
		if cause := <-server.closed; !errors.Is(cause, io.EOF) {
			t.Errorf("closed with %v", cause)
		}
	})
}

func TestTextFrameIsRejected(t *testing.T) {
	runOnSockets(t, func(t *testing.T, client *gorilla.Conn, server lineEcho) {
		must.NoError(t, client.WriteMessage(gorilla.TextMessage, []byte("hello\n")))
		expectClose(t, client, gorilla.CloseUnsupportedData)
		if cause := <-server.closed; !errors.Is(cause, errTextFrame) {
			t.Errorf("closed with %v", cause)
		}
	})
}
