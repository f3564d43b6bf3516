//go:build interop

package harness

import (
	"os/exec"
	"os/user"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// Mosquitto is a running broker that accepts anonymous clients. Only its MQTT address is set.
type Mosquitto struct {
	Broker
	*Process

	configPath string
}

// StartMosquitto starts a broker with persistence and waits until it is ready. Settings are extra
// lines of mosquitto.conf. Mosquitto saves its state on SIGTERM, not when it is killed.
func StartMosquitto(t testing.TB, settings ...string) *Mosquitto {
	t.Helper()
	currentUser, err := user.Current()
	must.NoError(t, err)
	m, dir := &Mosquitto{Broker: Broker{MQTT: FreeAddress(t)}}, t.TempDir()
	config := append([]string{
		"user " + currentUser.Username, // Started as root, Mosquitto otherwise switches to a user that cannot write to dir.
		"allow_anonymous true",
		"persistence true",
		"persistence_location " + dir + "/",
		"listener " + m.MQTT.Port() + " 127.0.0.1",
	}, settings...)
	m.configPath = WriteFile(t, dir, "mosquitto.conf", strings.Join(config, "\n")+"\n")
	m.start(t)
	return m
}

// Restart kills the broker if it still runs, and starts it again on the same address and data.
func (m *Mosquitto) Restart(t testing.TB) {
	t.Helper()
	m.Kill()
	m.start(t)
}

func (m *Mosquitto) start(t testing.TB) {
	t.Helper()
	m.Process = Start(t, exec.Command(FindTool(t, "mosquitto-2.0.20/sbin/mosquitto"), "-c", m.configPath))
	m.waitForListener(t, m.MQTT)
}
