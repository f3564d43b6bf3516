package endpoint

import (
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestParse(t *testing.T) {
	credentials := ConnectOptions{Username: "u", Password: "p"}
	for _, c := range []struct {
		url      string
		access   ConnectOptions
		expected string
	}{
		{"mqtt://localhost", ConnectOptions{}, "mqtt://localhost:1883 : /"},
		{"wss://[::1]:9/", credentials, "wss://[::1]:9/ u:p /"},
		{"amqp://localhost", ConnectOptions{}, "amqp://localhost:5672 guest:guest /"},
		{"amqps://a:b@localhost/%2F", credentials, "amqps://localhost:5671/%2F a:b /"},
		{"amqp://a@localhost/farm", credentials, "amqp://localhost:5672/farm a:p farm"},
	} {
		e, err := Parse(c.url, c.access)
		must.NoError(t, err)
		must.Equal(t, e.String()+" "+e.Username+":"+e.Password+" "+e.VirtualHost(), c.expected)
	}
	for _, url := range []string{"", "localhost:1883", "mqtt://", "http://u:secret@localhost"} {
		if _, err := Parse(url, credentials); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("Parse(%q) returned error %v, expected an error without the password", url, err)
		}
	}
}

func TestWebSocketOverTLSIsVerifiedAndReset(t *testing.T) {
	serverErrors := make(chan error, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err == nil {
			defer conn.Close()
			_, _, err = conn.ReadMessage()
		}
		serverErrors <- err
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	must.NoError(t, os.WriteFile(caFile, []byte("\uFEFF"+strings.ReplaceAll(string(ca), "\n", "\r\n")), 0o600))
	dial := func(scheme string, access ConnectOptions) (net.Conn, error) {
		e, err := Parse(scheme+"://"+server.Listener.Addr().String(), access)
		must.NoError(t, err)
		return e.Dial(t.Context())
	}
	for _, scheme := range []string{"mqtts", "wss"} {
		if _, err := dial(scheme, ConnectOptions{}); err == nil {
			t.Errorf("%s accepted an untrusted certificate", scheme)
		}
	}
	conn, err := dial("wss", ConnectOptions{CAFile: caFile})
	must.NoError(t, err)
	Reset(conn)
	if opErr, ok := errors.AsType[*net.OpError](<-serverErrors); !ok || opErr.Op != "read" {
		t.Errorf("the server's error is %v, expected a connection reset during read", opErr)
	}
}
