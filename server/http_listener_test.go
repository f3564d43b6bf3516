package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestIdleHTTPConnectionsAreEvictedOldestFirst(t *testing.T) {
	for name, request := range map[string]string{
		"silent":        "",
		"keep-alive":    "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
		"withheld body": "POST /healthz HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := servertest.Start(t).Address(config.Metrics).String()
			conns := make([]net.Conn, 100)
			for i := range conns {
				conns[i] = must.Get(net.Dial("tcp", address))
				defer conns[i].Close()
				must.Get(io.WriteString(conns[i], request))
			}
			const timeout = 8 * time.Second // below every timeout of the HTTP server
			response, err := (&http.Client{Timeout: timeout}).Get(fmt.Sprintf("http://%s/readyz", address))
			must.NoError(t, err)
			defer response.Body.Close()
			must.Equal(t, response.StatusCode, http.StatusOK)
			if request == "" { // the others became idle in no fixed order
				must.NoError(t, conns[0].SetDeadline(time.Now().Add(time.Second)))
				_, err = conns[0].Read(make([]byte, 1))
				must.Equal(t, err, io.EOF)
			}
		})
	}
}
