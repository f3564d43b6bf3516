package cli

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// cliFixture runs command lines against a broker. Arguments cannot contain spaces.
type cliFixture struct {
	*servertest.Broker
	t     *testing.T
	stdin string
}

func startBroker(t *testing.T) cliFixture { return cliFixture{Broker: servertest.Start(t), t: t} }

func (s cliFixture) withStdin(text string) cliFixture {
	s.stdin = text
	return s
}

func (s cliFixture) runCommand(line string) (string, error) {
	var out strings.Builder
	root := &cobra.Command{Use: "wrenmq", Version: "test", SilenceUsage: true, SilenceErrors: true}
	config.AddLocationFlags(root.PersistentFlags())
	root.AddCommand(Commands()...)
	words := strings.Split(line, " ")
	root.SetArgs(append([]string{words[0], "--data-dir=" + s.Settings.DataDir}, words[1:]...))
	root.SetIn(strings.NewReader(s.stdin))
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(s.t.Context())
	return out.String(), err
}

// expectOutput checks that the command succeeds and that its output, with whitespace
// collapsed, contains each of substrings.
func (s cliFixture) expectOutput(line string, substrings ...string) string {
	s.t.Helper()
	out, err := s.runCommand(line)
	if err != nil {
		s.t.Fatalf("%s: %v", line, err)
	}
	for _, substring := range substrings {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), substring) {
			s.t.Fatalf("%s: actual\n%s\nexpected %s", line, out, substring)
		}
	}
	return out
}

func (s cliFixture) expectError(line, substring string) {
	s.t.Helper()
	if _, err := s.runCommand(line); err == nil || !strings.Contains(err.Error(), substring) || strings.Contains(err.Error(), "\n") {
		s.t.Fatalf("%s: actual %v, expected one line with %s", line, err, substring)
	}
}

func (s cliFixture) connectMQTT(id, user, password string) error {
	client := paho.NewClient(paho.NewClientOptions().AddBroker(s.URL(config.MQTT)).SetClientID(id).SetCleanSession(false).
		SetUsername(user).SetPassword(password).SetAutoReconnect(false))
	token := client.Connect()
	token.Wait()
	s.t.Cleanup(func() { client.Disconnect(0) })
	return token.Error()
}

func TestUsersAndRights(t *testing.T) {
	s := startBroker(t)
	s.expectError("user add alice", "--password-stdin")
	s.expectError("user add alice secret", "the usage is `wrenmq user add USER [flags]`")
	s.withStdin("\n").expectError("user add alice --password-stdin", "not empty")
	s.withStdin("\uFEFFpass word\r\n").expectOutput("user add s7 --role device --password-stdin", "Added s7.", "Setup mode is over")
	must.NoError(t, s.connectMQTT("s7", "s7", "pass word"))
	s.expectError("user add s7 --no-password", "wrenmq user passwd")
	s.expectOutput("route devices/s7/temp --user s7", "may publish it")
	s.expectOutput("role add dash")
	s.expectOutput("role allow dash write site/#")
	s.expectOutput("role permit dash ^a ^b ^c")
	s.expectOutput("user grant s7 dash")
	s.expectOutput("user deny s7 write site/x")
	s.expectOutput("user show s7", "Own right deny write site/x", "Role dash allow write site/#", "configure '^a'")
	s.expectOutput("route site/x --user s7", "may not publish")
	s.expectOutput("user remove-rule s7 deny site/x")
	s.expectOutput("route site/x --user s7", "may publish it")
	s.expectOutput("user revoke s7 dash")
	s.expectOutput("role delete dash")
	s.expectError("user tag s7 admin", "administrator")
	s.expectOutput("user tag s7 monitoring")
	s.withStdin("new").expectOutput("user passwd s7 --password-stdin")
	if s.connectMQTT("s7", "s7", "pass word") == nil {
		t.Error("the old password is still accepted")
	}
	s.expectOutput("refusals", "bad user name or password")
	s.withStdin("user m\ntopic read a/#\n").expectOutput("user import --acl -", "added: 1")
	s.expectOutput("user list", "s7 yes monitoring device")
	s.expectOutput("__complete user delete s", "s7")
	s.expectOutput("user delete s7")
	s.expectError("user delete s7", "wrenmq user list")
}

func TestMessagesQueuesAndDefinitions(t *testing.T) {
	s := startBroker(t)
	s.withStdin(`{"queues":[{"name":"q"}],"bindings":[{"source":"amq.topic","destination":"q","routing_key":"a.#"}]}`).expectOutput("definitions import -", "everything.")
	s.expectOutput("policy set p ^q max-length=5 dead-letter-exchange=7")
	s.expectOutput("policy list", `{"dead-letter-exchange":"7","max-length":5}`)
	s.withStdin("\x00\xff").expectOutput("pub -r a/b")
	s.expectOutput("pub b x", "no subscription or queue")
	must.Equal(t, s.expectOutput("sub a/+ -n 1 --raw"), "\x00\xff")
	s.expectError("queues --sort ready", "messages_ready")
	s.expectOutput("queues --sort messages", "q classic yes 1 2 B 0 0 0 p")
	s.expectOutput("status", "Queues 1, with 1 message waiting")
	s.expectOutput("pub sensors/tpyo x")
	s.expectOutput("status", "2 unroutable", "topics such as b, sensors/tpyo")
	s.expectError("queues delete q", "--force")
	s.expectOutput("queues purge q")

	file := filepath.Join(t.TempDir(), "d.json")
	s.expectOutput("definitions export " + file)
	s.expectError("definitions export "+file, "--force")
	s.expectOutput("queues delete q")
	s.expectOutput("definitions import " + file)
	s.expectOutput("route a/b", "Queue q")
	s.expectOutput("retained delete #", "Deleted 1")
	s.expectOutput("retained --json", "[]")
	s.Stop()
	s.expectError("status", "wrenmq serve")
}

func TestOutputEscapesControlCharacters(t *testing.T) {
	s := startBroker(t)
	const text = "x\x1b[2J\u009b\u202e\t\x7f"
	for _, id := range []string{text, ".."} {
		must.NoError(t, s.connectMQTT(id, "", ""))
	}
	const topic = "x\u202e" // the only one of those characters that a topic may have
	s.expectError("pub -r "+text+" x", "disallowed character U+001B")
	s.expectOutput("pub -r " + topic + " " + text)
	if output := s.expectOutput("route "+topic, `x\u202e`); strings.Contains(output, topic) {
		t.Errorf("route prints the topic unescaped: %q", output)
	}
	for _, line := range []string{"clients", "clients show " + text, "retained", "sub # -n 1"} {
		plain, asJSON := s.expectOutput(line, `x\x1b[2J\u009b\u202e\t\x7f`), s.expectOutput(line+" --json", `\u009b\u202e`)
		if strings.ContainsAny(plain+asJSON, "\x1b\u009b\u202e\t\x7f") || !json.Valid([]byte(asJSON)) {
			t.Errorf("%s: expected escaped text and valid JSON, actual %q and %q", line, plain, asJSON)
		}
	}
	s.expectOutput("clients kick ..")
	s.expectOutput("clients delete " + text)
}

func TestCertificatesAndSettings(t *testing.T) {
	s := startBroker(t)
	t.Chdir(t.TempDir())
	s.expectError("cert server localhost", "wrenmq cert ca")
	s.expectOutput("cert ca")
	s.expectError("cert ca", "exists")
	s.expectOutput("cert server localhost", "--tls-cert")
	s.expectOutput("cert device a b --days 1", "b.key")
	must.NoError(t, os.WriteFile("w.toml", []byte(s.expectOutput("config example")), 0o600))
	s.expectOutput("config check --config w.toml --tls-cert certs/server.crt --tls-key certs/server.key", "mqtts :8883")
	s.expectError("config check --tls-cert certs/server.crt --tls-key certs/ca.key", "does not match")
	s.expectError("config check --definitions w.toml", "line 1")
	s.expectOutput("version --json", `"version": "test"`)
}

func (s cliFixture) writeTempFile(name, text string) string {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), name)
	must.NoError(s.t, errors.Join(os.WriteFile(file, []byte(text), 0o600), os.Chmod(file, 0o644)))
	return file
}

func TestPasswordHashesAppearOnlyInPrivateExport(t *testing.T) {
	s := startBroker(t)
	s.withStdin("secret").expectOutput("user add alice --password-stdin")
	for _, line := range []string{"user list", "user list --json", "user show alice", "user show alice --json"} {
		if out := s.expectOutput(line, "alice"); strings.Contains(out, "pbkdf2") {
			t.Errorf("%s prints a password hash: %s", line, out)
		}
	}
	s.expectOutput("user show alice --json", `"has_password": true`)
	s.expectOutput("definitions export", "pbkdf2")

	file := s.writeTempFile("readable-by-all.json", "")
	s.expectOutput("definitions export --force " + file)
	if info, err := os.Stat(file); err != nil || info.Size() == 0 || info.Mode().Perm() != 0o600 {
		t.Errorf("exported file: actual %+v, %v; expected a non-empty file with mode 0600", info, err)
	}
}

func TestInvalidSettingsFailCheckButLocateBroker(t *testing.T) {
	s := startBroker(t)
	for settings, cause := range map[string]string{
		"mqtts = ':8883'": "needs a certificate",
		"[[uplink]]\nname = 'a'\nurls = ['amqp://127.0.0.1']\nup = ['#']\nusername = 'u'\npassword_file = 'absent'": "open absent",
	} {
		file := s.writeTempFile("wrenmq.toml", settings)
		s.expectError("config check --config "+file, cause)
		s.expectOutput("status --config "+file, "Listening")
	}
}

func TestDelayedMessageIsListedAndPreventsQueueDeletion(t *testing.T) {
	s := startBroker(t)
	s.withStdin(`{"queues":[{"name":"q","type":"quorum","arguments":{"x-delayed-retry-type":"all","x-delayed-retry-min":3600000}}],
		"bindings":[{"source":"amq.topic","destination":"q","routing_key":"a"}]}`).expectOutput("definitions import -", "everything.")
	s.expectOutput("pub a x")
	conn, err := amqp.Dial(s.URL(config.AMQP))
	must.NoError(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must.NoError(t, err)
	delivery, _, err := channel.Get("q", false)
	s.expectError("queues delete q", "--force")
	must.NoError(t, errors.Join(err, delivery.Reject(true), channel.Close()))
	s.expectOutput("queues", "UNACKED DELAYED", "q quorum yes 0 0 B 0 1 0")
	s.expectError("queues delete q", "--force")
}
