//go:build interop

package harness

import (
	"strings"
	"testing"
)

func TestRabbitMQNodesFormOneCluster(t *testing.T) {
	t.Parallel()
	nodes := StartRabbitMQCluster(t, 3)
	if actual := strings.TrimSpace(nodes[2].RunCtl(t, "eval", "length(rabbit_nodes:list_running()).")); actual != "3" {
		t.Errorf("running nodes: %s, expected 3", actual)
	}
}

func TestMosquittoRestartsOnSameAddress(t *testing.T) {
	t.Parallel()
	m := StartMosquitto(t)
	previousPID := m.PID()
	m.Restart(t)
	if m.PID() == previousPID {
		t.Errorf("PID after the restart is still %d", previousPID)
	}
	Run(t, Command(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", m.MQTT.Port(), "-q", "1", "-t", "a", "-m", "b"))
}
