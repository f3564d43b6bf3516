//go:build interop

package interop

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/interop/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestPika(t *testing.T) {
	t.Parallel()
	harness.Run(t, harness.PythonCommand(t, "pika", "testdata/python/pika_client.py", harness.StartWrenMQ(t).AMQPURL()))
}

func TestAmqplib(t *testing.T) {
	t.Parallel()
	// amqplib before 0.10.7 requests a frame_max of 4096 bytes, which RabbitMQ 4.1 and later
	// reject.
	for _, frameMax := range []string{"131072", "4096"} {
		t.Run("frameMax "+frameMax, func(t *testing.T) {
			cmd := harness.Command(t, "node", "testdata/node/amqplib_client.js", harness.StartWrenMQ(t).AMQPURL()+"?frameMax="+frameMax)
			cmd.Env = append(os.Environ(), "NODE_PATH="+harness.FindTool(t, "node/node_modules"))
			harness.Run(t, cmd)
		})
	}
}

func TestJavaClientRecoversFromBrokerCrash(t *testing.T) {
	t.Parallel()
	broker := harness.StartWrenMQ(t)
	var jars []string
	for _, name := range []string{"amqp-client", "slf4j-api", "slf4j-simple"} {
		jars = append(jars, harness.RequireFile(t, "/usr/share/java/"+name+".jar"))
	}
	client := harness.Start(t, harness.Command(t, "java", "-XX:TieredStopAtLevel=1", "-cp", strings.Join(jars, ":"),
		"testdata/java/Client.java", broker.AMQP.Port()))
	client.WaitForOutput(t, "waiting for a crash")
	broker.Restart(t)
	client.Wait(t)
}

// A Celery worker leaves each countdown task unacknowledged, and increments its prefetch count to
// compensate. Unless the server's product name is RabbitMQ, it sends basic.qos without the global
// flag, and still expects the new limit to apply to its existing consumer.
func TestCeleryWorkerWithMoreCountdownsThanPrefetch(t *testing.T) {
	t.Parallel()
	broker := harness.StartWrenMQ(t)
	newCeleryCommand := func(args ...string) *exec.Cmd {
		cmd := harness.PythonCommand(t, "celery", args...)
		cmd.Dir = "testdata/python"
		cmd.Env = append(os.Environ(), "CELERY_BROKER_URL="+broker.AMQPURL())
		return cmd
	}
	worker := harness.Start(t, newCeleryCommand("-m", "celery", "--app=celery_tasks", "worker", "--hostname=worker@localhost",
		"--concurrency=1", "--prefetch-multiplier=2", "--loglevel=info"))
	worker.WaitForOutput(t, "worker@localhost ready.")
	harness.Run(t, newCeleryCommand("-c", "import celery_tasks; celery_tasks.check()"))
}
