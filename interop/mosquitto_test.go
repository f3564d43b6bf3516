//go:build interop

package interop

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/interop/harness"
)

// mosquittoClient holds the flags that connect mosquitto_pub and mosquitto_sub to one listener.
type mosquittoClient []string

func newMosquittoClient(address harness.Address, flags ...string) mosquittoClient {
	return append(mosquittoClient{"-h", "127.0.0.1", "-p", address.Port()}, flags...)
}

func (m mosquittoClient) publish(t *testing.T, topic, payload string, flags ...string) {
	t.Helper()
	harness.Run(t, harness.Command(t, "mosquitto_pub", slices.Concat(m, flags, []string{"-t", topic, "-m", payload})...))
}

// subscribe returns once the broker has granted the subscription.
func (m mosquittoClient) subscribe(t *testing.T, filter string, flags ...string) *harness.Process {
	t.Helper()
	sub := harness.Start(t, m.newSubscriberCommand(t, filter, flags...))
	sub.WaitForOutput(t, "received SUBACK")
	return sub
}

func (m mosquittoClient) newSubscriberCommand(t *testing.T, filter string, flags ...string) *exec.Cmd {
	t.Helper()
	// When stdout is a pipe, mosquitto_sub buffers its debug lines until a message arrives.
	stdbufArgs := []string{"-oL", harness.Command(t, "mosquitto_sub").Path}
	defaultFlags := []string{"-d", "-W", "20", "-t", filter, "-F", "message %t qos=%q retain=%r %p"}
	return harness.Command(t, "stdbuf", slices.Concat(stdbufArgs, m, defaultFlags, flags)...)
}

// expectMessages waits for sub, which must have the -C flag, to exit, and compares the messages
// that it printed with expected.
func expectMessages(t *testing.T, sub *harness.Process, expected ...string) {
	t.Helper()
	var actual []string
	for line := range strings.Lines(sub.Wait(t)) {
		if message, ok := strings.CutPrefix(line, "message "); ok {
			actual = append(actual, strings.TrimSuffix(message, "\n"))
		}
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("received %q, expected %q", actual, expected)
	}
}

func TestMosquittoClients(t *testing.T) {
	t.Parallel()
	cert, key := harness.WriteCertificate(t)
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv5"} {
		for _, transport := range []string{"tcp", "tls"} {
			t.Run(version+"/"+transport, func(t *testing.T) {
				broker := harness.StartWrenMQ(t, "--tls-cert", cert, "--tls-key", key)
				m := newMosquittoClient(broker.MQTT, "-V", version)
				if transport == "tls" {
					m = newMosquittoClient(broker.MQTTS, "-V", version, "--cafile", cert)
				}
				t.Run("QoS", m.testQoS)
				t.Run("will", m.testWill)
				t.Run("retained and queued across a crash", func(t *testing.T) { m.testCrash(t, broker) })
			})
		}
	}
}

func (m mosquittoClient) testQoS(t *testing.T) {
	for subscribeQoS := range 3 {
		for publishQoS := range 3 {
			sub := m.subscribe(t, "site/+/temp", "-C", "1", "-q", strconv.Itoa(subscribeQoS))
			m.publish(t, "site/7/temp", "21.5", "-q", strconv.Itoa(publishQoS))
			expectMessages(t, sub, "site/7/temp qos="+strconv.Itoa(min(subscribeQoS, publishQoS))+" retain=0 21.5")
		}
	}
}

func (m mosquittoClient) testWill(t *testing.T) {
	makeWillFlags := func(payload string, extraFlags ...string) []string {
		return append(extraFlags, "--will-topic", "status/7", "--will-payload", payload, "--will-qos", "2", "--will-retain")
	}
	willSubscriber := m.subscribe(t, "status/#", "-C", "1", "-q", "2")
	m.subscribe(t, "unused", makeWillFlags("clean disconnect", "-E")...).Wait(t)
	m.subscribe(t, "unused", makeWillFlags("offline")...).Kill()
	expectMessages(t, willSubscriber, "status/7 qos=2 retain=0 offline")
	expectMessages(t, m.subscribe(t, "status/#", "-C", "1", "-q", "1"), "status/7 qos=1 retain=1 offline")
}

func (m mosquittoClient) testCrash(t *testing.T, broker *harness.WrenMQ) {
	sessionFlags := []string{"-c", "-i", "offline-client", "-q", "2"}
	m.subscribe(t, "command/#", append(sessionFlags, "-E")...).Wait(t)
	m.publish(t, "command/1", "first", "-q", "1")
	m.publish(t, "command/2", "second", "-q", "1")
	m.publish(t, "config/cleared", "old", "-q", "1", "-r")
	m.publish(t, "config/cleared", "", "-q", "1", "-r")
	m.publish(t, "config/kept", "old", "-q", "1", "-r")
	m.publish(t, "config/kept", "new", "-q", "2", "-r")
	broker.Restart(t)

	expectMessages(t, harness.Start(t, m.newSubscriberCommand(t, "unused", append(sessionFlags, "-C", "2")...)),
		"command/1 qos=1 retain=0 first", "command/2 qos=1 retain=0 second")
	sub := m.subscribe(t, "config/#", "-C", "2")
	sub.WaitForOutput(t, "message config/kept")
	m.publish(t, "config/marker", "live")
	expectMessages(t, sub, "config/kept qos=0 retain=1 new", "config/marker qos=0 retain=0 live")
}

func TestMQTTRequestToPikaReceivesResponse(t *testing.T) {
	t.Parallel()
	broker := harness.StartWrenMQ(t)
	backend := harness.Start(t, harness.PythonCommand(t, "pika", "testdata/python/pika_backend.py", broker.AMQPURL()))
	backend.WaitForOutput(t, "consuming")

	device := newMosquittoClient(broker.MQTT, "-V", "mqttv5")
	commands := device.subscribe(t, "site/7/command", "-C", "1", "-q", "1", "-F", "message %t qos=%q correlation=%D %P %p")
	device.publish(t, "site/7/temp", "31.5", "-q", "1", "-D", "publish", "response-topic", "site/7/command",
		"-D", "publish", "correlation-data", "42", "-D", "publish", "user-property", "unit", "C")
	expectMessages(t, commands, "site/7/command qos=1 correlation=42 reason:31.5C fan on")
	backend.Wait(t)
}
