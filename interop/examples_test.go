//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

func startBackend(t *testing.T, cmd *exec.Cmd) *harness.WrenMQ {
	broker := harness.StartWrenMQ(t)
	cmd.Args = append(cmd.Args, broker.AMQPURL())
	harness.Start(t, cmd).WaitForOutput(t, "waiting for readings")
	return broker
}

func newPythonExampleCommand(t *testing.T) *exec.Cmd {
	return harness.PythonCommand(t, "pika", "../examples/python/backend.py")
}

func buildGoExample(t *testing.T) *exec.Cmd {
	program := filepath.Join(t.TempDir(), "backend")
	harness.Run(t, harness.Command(t, "go", "build", "-o", program, "../examples/go"))
	return exec.Command(program)
}

func TestExampleBackends(t *testing.T) {
	t.Parallel()
	for name, newBackendCommand := range map[string]func(*testing.T) *exec.Cmd{"Python": newPythonExampleCommand, "Go": buildGoExample} {
		t.Run(name, func(t *testing.T) {
			broker := startBackend(t, newBackendCommand(t))
			runClient := func(program string, args ...string) string {
				return harness.Run(t, harness.Command(t, program, append(args, "-h", "127.0.0.1", "-p", broker.MQTT.Port(), "-q", "1")...))
			}
			runClient("mosquitto_sub", "-c", "-i", "attic", "-t", "devices/attic/fan", "-E")
			for _, reading := range []string{"28", "broken", "19.5"} {
				runClient("mosquitto_pub", "-t", "devices/attic/temperature", "-m", reading)
			}
			if actual := runClient("mosquitto_sub", "-c", "-i", "attic", "-t", "devices/attic/fan", "-C", "2"); actual != "on\noff\n" {
				t.Errorf("fan commands are %q, expected on and then off", actual)
			}
		})
	}
}

func TestExamplePage(t *testing.T) {
	t.Parallel()
	broker := startBackend(t, newPythonExampleCommand(t))
	page, err := os.ReadFile("../examples/browser/index.html")
	must.NoError(t, err)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `%s<script type="module" src="visitor.js"></script>`, page)
	})
	mux.Handle("GET /visitor.js", http.FileServer(http.Dir("testdata/examples")))
	mux.Handle("GET /node_modules/", http.FileServer(http.Dir(harness.FindTool(t, "node"))))
	runPageInChromium(t, mux, "/?port="+broker.WS.Port())
}
