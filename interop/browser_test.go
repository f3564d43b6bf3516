//go:build interop

package interop

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestMQTTjsInChromium(t *testing.T) {
	t.Parallel()
	broker := harness.StartWrenMQ(t)
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServer(http.Dir("testdata/browser")))
	mux.Handle("GET /mqtt.esm.js", http.FileServer(http.Dir(harness.FindTool(t, "node/node_modules/mqtt/dist"))))
	runPageInChromium(t, mux, "/?port="+broker.WS.Port())
}

// newChromiumCommand returns the command for a headless browser that can connect only to loopback.
func newChromiumCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(),
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium refuses to start as root otherwise.
	}
	return harness.Command(t, "chromium", append(flags, args...)...)
}

// runPageInChromium serves mux and opens pagePath. The page must post "passed" to /verdict.
func runPageInChromium(t *testing.T, mux *http.ServeMux, pagePath string) {
	results := make(chan string, 1)
	mux.HandleFunc("POST /verdict", func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body) // A truncated body fails the comparison below.
		results <- string(text)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	harness.Start(t, newChromiumCommand(t, server.URL+pagePath))

	select {
	case actual := <-results:
		if actual != "passed" {
			t.Errorf("page result is %q, expected \"passed\"", actual)
		}
	case <-time.After(time.Minute):
		t.Error("timeout after 1m waiting for the page to post its result")
	}
}
