package server_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestSilentBacklogNeitherBlocksNorEvictsHTTPClients(t *testing.T) {
	address := servertest.Start(t).Address(config.Metrics).String()
	dialAndSend := func(text string) net.Conn {
		conn := must.Get(net.Dial("tcp", address))
		t.Cleanup(func() { _ = conn.Close() })
		must.Get(io.WriteString(conn, text))
		return conn
	}
	expectOK := func(conn net.Conn) {
		t.Helper()
		must.NoError(t, conn.SetDeadline(time.Now().Add(5*time.Second))) // below every timeout of the HTTP server
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		must.NoError(t, err)
		defer response.Body.Close()
		must.Equal(t, response.StatusCode, http.StatusOK)
	}
	const header = "GET /readyz HTTP/1.1\r\nHost: x\r\n"
	slowClient := dialAndSend(header)
	for range 1500 {
		dialAndSend("")
	}
	probe := dialAndSend(header + "\r\n")
	for range 200 {
		dialAndSend("")
	}
	expectOK(probe)
	must.Get(io.WriteString(slowClient, "\r\n"))
	expectOK(slowClient)
}
