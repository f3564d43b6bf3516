package server_test

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestFailedHandshakeIsRecordedAsRefusal(t *testing.T) {
	b := servertest.Start(t)
	conn, err := net.Dial("tcp", b.Address(config.WS).String())
	must.NoError(t, err)
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, conn) // until the broker closes or resets the connection
	if recent, _ := b.Monitor.Refusals(); len(recent) != 1 || !strings.HasPrefix(recent[0].Reason, "handshake failed") {
		t.Errorf("the refusals are %+v", recent)
	}
}

func TestTLSOnPlaintextListenerIsLogged(t *testing.T) {
	b := servertest.Start(t)
	for _, p := range []config.Protocol{config.MQTT, config.WS, config.AMQP} {
		if _, err := tls.Dial("tcp", b.Address(p).String(), nil); err == nil {
			t.Fatalf("%s has TLS", p)
		}
	}
	b.Stop() // so that all is logged
	if n := strings.Count(b.Log(), transport.ErrUnexpectedTLS.Error()); n != 3 {
		t.Errorf("the cause is logged %d times", n)
	}
}
