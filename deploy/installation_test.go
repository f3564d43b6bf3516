//go:build interop

package deploy

import (
	"context"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

const user, password = "admin", "a-long-secret"

// installation is a wrenmq installed from any of the release artifacts or from source.
type installation struct {
	// newServeCommand returns the command that runs the broker.
	newServeCommand func() *exec.Cmd
	// newCLICommand returns an administration command, without connection flags.
	newCLICommand func(args ...string) *exec.Cmd

	*harness.Process
	harness.Broker
}

// start runs the broker on loopback, on the same ports each time.
func (i *installation) start(t *testing.T) {
	t.Helper()
	if i.MQTT == "" {
		i.MQTT, i.AMQP = harness.FreeAddress(t), harness.FreeAddress(t)
	}
	cmd := i.newServeCommand()
	cmd.Args = append(cmd.Args, "--mqtt", string(i.MQTT), "--amqp", string(i.AMQP), "--ws", "off", "--http", "off", "--metrics", "off")
	i.Process = harness.Start(t, cmd)
	i.WaitForOutput(t, `"message":"ready"`)
}

func makeFirstUserEnv() []string {
	return []string{"WRENMQ_FIRST_USER=" + user, "WRENMQ_FIRST_PASSWORD=" + password}
}

func (i *installation) newMQTTCommand(t *testing.T, program string, args ...string) *exec.Cmd {
	login := []string{"-h", "127.0.0.1", "-p", i.MQTT.Port(), "-u", user, "-P", password, "-q", "1"}
	return harness.Command(t, program, append(login, args...)...)
}

func (i *installation) openAMQPChannel(t *testing.T) *amqp091.Channel {
	t.Helper()
	conn, err := amqp091.Dial("amqp://" + user + ":" + password + "@" + string(i.AMQP))
	must.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	channel, err := conn.Channel()
	must.NoError(t, err)
	return channel
}

// runSmokeTest checks that MQTT messages reach an AMQP queue and an AMQP message reaches an offline
// MQTT session, with a SIGKILL and restart while both are queued. It ends with a graceful shutdown.
func (i *installation) runSmokeTest(t *testing.T) {
	t.Helper()
	const messageCount = 200
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	sessionFlags := []string{"-c", "-i", "pump", "-t", "devices/pump/command"}

	i.start(t)
	harness.Run(t, i.newMQTTCommand(t, "mosquitto_sub", append(sessionFlags, "-E")...))
	channel := i.openAMQPChannel(t)
	_, err := channel.QueueDeclare("readings", true, false, false, false, nil)
	must.NoError(t, err)
	must.NoError(t, channel.QueueBind("readings", "devices.*.flow", "amq.topic", false, nil))
	var lines strings.Builder
	for n := range messageCount {
		lines.WriteString(strconv.Itoa(n) + "\n")
	}
	publish := i.newMQTTCommand(t, "mosquitto_pub", "-t", "devices/pump/flow", "-l")
	publish.Stdin = strings.NewReader(lines.String())
	harness.Run(t, publish)
	must.NoError(t, channel.Confirm(false))
	confirmation, err := channel.PublishWithDeferredConfirm("amq.topic", "devices.pump.command", false, false,
		amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte("stop")})
	must.NoError(t, err)
	if confirmed, err := confirmation.WaitContext(ctx); !confirmed {
		t.Fatalf("the command was not confirmed: %v", err)
	}

	i.Kill()
	i.start(t)

	deliveries, err := i.openAMQPChannel(t).ConsumeWithContext(ctx, "readings", "", true, false, false, false, nil)
	must.NoError(t, err)
	for n := range messageCount {
		if actual := string((<-deliveries).Body); actual != strconv.Itoa(n) {
			t.Fatalf("body of message %d is %q, expected %[1]d", n, actual)
		}
	}
	if actual := harness.Run(t, i.newMQTTCommand(t, "mosquitto_sub", append(sessionFlags, "-C", "1")...)); actual != "stop\n" {
		t.Errorf("the device received %q, expected the command stop", actual)
	}
	harness.Run(t, i.newCLICommand("healthcheck"))
	harness.Run(t, i.newCLICommand("status"))
	i.Stop(t)
}
