//go:build interop

package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

var buildDir string

// Main is the body of TestMain in a package that starts WrenMQ. It removes the built program afterwards.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "wrenmq-interop"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var buildOnce = sync.OnceValue(func() error {
	output, err := exec.Command("go", "build", "-o", buildDir, "github.com/wrenmq/wrenmq/cmd/wrenmq").CombinedOutput()
	if err != nil {
		return fmt.Errorf("building wrenmq: %w\n%s", err, output)
	}
	return nil
})

// BuildBinary returns the path of wrenmq, which the first call builds.
func BuildBinary(t testing.TB) string {
	t.Helper()
	if buildDir == "" {
		t.Fatal("TestMain must call harness.Main")
	}
	must.NoError(t, buildOnce())
	return filepath.Join(buildDir, "wrenmq")
}

// WrenMQ is a running `wrenmq serve`.
type WrenMQ struct {
	Broker
	*Process
	DataDir string

	flags []string
}

// StartWrenMQ starts a broker with an empty data directory and any extra flags, and waits until it is
// ready. MQTTS, WSS and AMQPS are enabled only if the flags include --tls-cert.
func StartWrenMQ(t testing.TB, flags ...string) *WrenMQ {
	t.Helper()
	w := &WrenMQ{DataDir: filepath.Join(t.TempDir(), "data")}
	w.flags = []string{"serve", "--data-dir", w.DataDir}
	for flag, address := range map[string]*Address{
		"--mqtt": &w.MQTT, "--mqtts": &w.MQTTS, "--ws": &w.WS, "--wss": &w.WSS,
		"--amqp": &w.AMQP, "--amqps": &w.AMQPS, "--http": &w.HTTP, "--metrics": &w.Metrics,
	} {
		needsTLS := flag == "--mqtts" || flag == "--wss" || flag == "--amqps"
		if !needsTLS || slices.Contains(flags, "--tls-cert") {
			*address = FreeAddress(t)
		}
		w.flags = append(w.flags, flag, cmp.Or(string(*address), "off"))
	}
	w.flags = append(w.flags, flags...)
	w.start(t)
	return w
}

// Restart kills the broker if it still runs, and starts it again on the same addresses and data.
func (w *WrenMQ) Restart(t testing.TB) {
	t.Helper()
	w.Kill()
	w.start(t)
}

func (w *WrenMQ) start(t testing.TB) {
	t.Helper()
	w.Process = Start(t, exec.Command(BuildBinary(t), w.flags...))
	w.WaitForOutput(t, `"message":"ready"`)
}
