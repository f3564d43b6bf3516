//go:build interop

package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const rabbitMQDirectory = "rabbitmq-server-4.2.5"

// RabbitMQ is one running node with the MQTT and management plugins. Its AMQP, MQTT and HTTP
// addresses are set.
type RabbitMQ struct {
	Broker
	*Process

	nodeName string
	env      []string
}

// StartRabbitMQ starts a single node and waits until it is ready. Settings are extra lines of rabbitmq.conf.
func StartRabbitMQ(t testing.TB, settings ...string) *RabbitMQ {
	t.Helper()
	return StartRabbitMQCluster(t, 1, settings...)[0]
}

// StartRabbitMQCluster starts nodeCount nodes as one cluster, and waits until all are ready.
func StartRabbitMQCluster(t testing.TB, nodeCount int, settings ...string) []*RabbitMQ {
	t.Helper()
	binDir, homeDir := FindTool(t, rabbitMQDirectory+"/bin"), t.TempDir()
	WriteFile(t, homeDir, ".erlang.cookie", "interop")

	// By default Erlang starts an epmd that listens on all interfaces and outlives the test.
	epmdAddress := FreeAddress(t)
	env := append(os.Environ(),
		"HOME="+homeDir,
		"PATH="+binDir+":"+os.Getenv("PATH"),
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+epmdAddress.Port(),
		// The +sbwt flags disable scheduler busy-waiting, which would starve the other processes of
		// CPU.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_ENABLED_PLUGINS_FILE="+WriteFile(t, homeDir, "plugins", "[rabbitmq_mqtt,rabbitmq_management]."),
		// This makes the start script exec the virtual machine, so that the process id is the node's.
		"RUNNING_UNDER_SYSTEMD=1",
	)
	epmd := exec.Command(filepath.Join(binDir, "epmd"))
	epmd.Env = env
	Start(t, epmd).waitForListener(t, epmdAddress)

	nodes := make([]*RabbitMQ, nodeCount)
	for i := range nodes {
		r := &RabbitMQ{nodeName: fmt.Sprintf("node%d@localhost", i+1)}
		r.AMQP, r.MQTT, r.HTTP = FreeAddress(t), FreeAddress(t), FreeAddress(t)
		nodes[i] = r
		config := append([]string{
			"listeners.tcp.1 = " + string(r.AMQP),
			"mqtt.listeners.tcp.1 = " + string(r.MQTT),
			"management.tcp.ip = 127.0.0.1",
			"management.tcp.port = " + r.HTTP.Port(),
			"distribution.listener.interface = 127.0.0.1",
			"log.console = true",
			"log.file = false",
			"cluster_formation.peer_discovery_backend = classic_config",
			"cluster_formation.classic_config.nodes.1 = " + nodes[0].nodeName,
		}, settings...)
		dir := t.TempDir()
		r.env = slices.Concat(env, []string{
			"RABBITMQ_NODENAME=" + r.nodeName,
			"RABBITMQ_DIST_PORT=" + FreeAddress(t).Port(),
			"RABBITMQ_CONFIG_FILE=" + WriteFile(t, dir, "rabbitmq.conf", strings.Join(config, "\n")+"\n"),
			"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
			"RABBITMQ_LOG_BASE=" + filepath.Join(dir, "log"),
		})
		// Nodes start sequentially, so that each discovers the first node and joins it.
		r.start(t)
	}
	return nodes
}

// Restart kills the node if it still runs, and starts it again on the same addresses and data.
func (r *RabbitMQ) Restart(t testing.TB) {
	t.Helper()
	r.Kill()
	r.start(t)
}

// RunCtl runs rabbitmqctl against the node and returns its output.
func (r *RabbitMQ) RunCtl(t testing.TB, args ...string) string {
	t.Helper()
	return Run(t, r.newScriptCommand(t, "rabbitmqctl", args...))
}

func (r *RabbitMQ) start(t testing.TB) {
	t.Helper()
	r.Process = Start(t, r.newScriptCommand(t, "rabbitmq-server"))
	r.WaitForOutput(t, "Server startup complete")
}

func (r *RabbitMQ) newScriptCommand(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(FindTool(t, rabbitMQDirectory+"/lib/rabbitmq/sbin/"+script), args...)
	cmd.Env = r.env
	return cmd
}
