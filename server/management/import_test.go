package management_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/management/api"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestRabbitMQDefinitionsRoundTrip(t *testing.T) {
	operator := startBroker(t)
	export := string(must.Get(os.ReadFile("testdata/rabbitmq-4.2.5.json")))
	report := decodeJSON[api.Report](operator.expectResponse(200, "POST definitions "+export, `user \"guest\"`, "operator_policy", "vhost-limits", `limits of user \"m\"`))
	if len(report.LeftOut) != 4 {
		t.Errorf("skipped entries: actual %+v, expected 4", report.LeftOut)
	}
	operator.asUser("m").expectResponse(200, "GET queues/%2F/q", `"policy":"p"`)
	operator.asUser("guest").expectResponse(401, "GET whoami")

	ownExport := operator.expectResponse(200, "GET definitions", "a.#/b c~", `"description":"d"`)
	other := testClient{Broker: servertest.Start(t), t: t, user: operatorName}
	other.expectResponse(204, "POST definitions "+ownExport)
	other.expectResponse(200, "GET definitions", ownExport)
	other.expectResponse(204, "POST definitions/v2 "+operator.expectResponse(200, "GET definitions/%2F", "!users"))
	other.expectResponse(200, "GET queues/v2/q/bindings", "a.#/b c~")
}

func TestImportSkipsOnlyUnsupportedEntries(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(400, `POST definitions {"name":"package"}`, "not definitions")
	operator.expectResponse(400, "POST definitions", "are empty")
	operator.expectResponse(200, `POST definitions {"queus":[],
		"policies":[{"name":"p","pattern":"","priority":1.0,"definition":{"ha-mode":"all","max-length":3}}],
		"exchanges":[{"name":"x","type":"x-consistent-hash"}], "queues":[{"name":"q"},{"name":"r","vhost":"none"}],
		"bindings":[{"source":"amq.topic","destination":"q","routing-key":"#"}]}`,
		"queus", "ha-mode", "x-consistent-hash", `\"none\" does not exist`, "no routing_key")
	operator.expectResponse(200, "GET queues/%2F/q", `"durable":true`, `{"max-length":3}`)
	operator.expectResponse(200, `POST definitions {"queues":[{"name":"q","durable":false}]}`, "inequivalent")
}

func TestImportDoesNotWidenRights(t *testing.T) {
	operator := startBroker(t)
	const all = `"configure":".*","write":".*","read":".*"`
	operator.expectResponse(200, `POST definitions {"users":[{"name":"u","password":"u","tags":"management"}], "permissions":[{"user":"u",`+all+`}],
		"topic_permissions":[{"user":"u","exchange":"amq.topic","write":"^(?!secret)","read":".*"}]}`, "grants nothing")
	operator.asUser("u").expectResponse(401, publishMQTT+`{"topic":"secret"}`)

	bob := operator.addRestrictedUser()
	operator.expectResponse(201, "PUT permissions/%2F/bob {"+all+"}")
	bob.expectResponse(201, "PUT queues/%2F/q")
	bob.expectResponse(201, `POST bindings/%2F/e/amq.topic/q/q {"routing_key":"#"}`)
	operator.expectResponse(204, "POST definitions "+operator.expectResponse(200, "GET definitions"))
	operator.expectResponse(200, publishMQTT+`{"topic":"a/secret"}`)
	operator.expectResponse(200, "GET queues/%2F/q", `"messages":0`)

	operator.expectResponse(204, `PATCH users/bob {"rules":[]}`)
	export := operator.expectResponse(200, "GET definitions")
	operator.expectResponse(204, "DELETE users/bob")
	operator.expectResponse(204, "POST definitions "+export)
	bob.expectResponse(401, publishMQTT+`{"topic":"b"}`)
}

func TestDefinitionsFileDeclaresQueuesBeforeFirstPublish(t *testing.T) {
	path := filepath.Join(t.TempDir(), "definitions.json")
	text := `{"queues": [{"name": "readings"}], "exchanges": [{"name": "x", "type": "odd"}],
		"bindings": [{"source": "amq.topic", "destination": "readings", "routing_key": "devices.#"}]}`
	must.Do(os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")), 0o600))
	operator := startBroker(t, func(c *config.Config) { c.Definitions = path })
	operator.waitForToken(operator.asUser("").connectMQTT("d").Publish("devices/7", 1, false, "21"))
	operator.Kill()
	operator.Restart()
	operator.expectResponse(200, "GET queues/%2F/readings", `"messages":1`)
	if !strings.Contains(operator.Log(), "odd") {
		t.Error(`the log does not name the skipped exchange type "odd"`)
	}
}

func TestImportSkipsRabbitMQSessionQueues(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(200, `POST definitions {"queues":[{"name":"mqtt-subscription-s7qos1"},{"name":"mqtt-subscription-s8qos0"}],
		"bindings":[{"source":"amq.topic","destination":"mqtt-subscription-s7qos1","routing_key":"#"}]}`, "MQTT sessions (2)", "!s7")
	operator.expectResponse(200, "GET mqtt/route/%2F?topic=a", `"queues":[]`)
}

func TestRestartUndoesNoRevocation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "definitions.json")
	writeFile := func(carolPassword, tags string) {
		must.Do(os.WriteFile(path, fmt.Appendf(nil, `{
			"roles": [{"name": "r", "rules": [{"access": "read", "filter": "#"}]}],
			"users": [
				{"name": "ann", "password": "ann", "tags": %[2]q}, {"name": "bob", "password": "leaked", "tags": %[2]q, "roles": ["backend"]},
				{"name": "carol", "password": %[1]q, "tags": "management"}, {"name": "dave", "password": %[1]q, "tags": "management"}],
			"permissions": [
				{"user": "bob", "configure": ".*", "write": ".*", "read": ".*"}, {"user": "carol", "configure": "", "write": "", "read": "^c"}]}`,
			carolPassword, tags), 0o600))
	}
	writeFile("old", "management")
	operator := startBroker(t, func(c *config.Config) { c.Definitions = path })
	operator.expectResponse(204, "DELETE users/ann")
	operator.expectResponse(204, "DELETE users/carol")
	operator.expectResponse(204, `PATCH users/bob {"password":"bob","roles":[]}`)
	operator.expectResponse(204, "DELETE permissions/%2F/bob")
	operator.expectResponse(204, `PUT roles/r {"rules":[]}`)
	restartAndCheck := func() {
		operator.Kill()
		operator.Restart()
		operator.expectResponse(404, "GET users/ann")
		operator.asUser("bob").expectResponse(200, "GET whoami")
		operator.expectResponse(200, "GET users/bob", "!backend")
		operator.expectResponse(404, "GET permissions/%2F/bob")
		operator.expectResponse(200, "GET roles/r", "!#")
	}
	restartAndCheck()
	operator.expectResponse(404, "GET users/carol")

	// Only the entries that changed in the file are applied.
	writeFile("carol", "monitoring")
	restartAndCheck()
	operator.expectResponse(200, "GET users/bob", "monitoring")
	operator.asUser("carol").expectResponse(200, "GET whoami")
	operator.expectResponse(200, "GET permissions/%2F/carol", "^c")
	writeFile("dave", "monitoring")
	restartAndCheck()
	operator.asUser("dave").expectResponse(200, "GET whoami")
}

func TestOlderExportAtStartUndoesNoRevocation(t *testing.T) {
	operator := startBroker(t)
	operator.addUser("ann", `"tags":"management"`)
	operator.expectResponse(201, `PUT users/bob {"password":"leaked","tags":"management"}`)
	operator.Settings.Definitions = filepath.Join(t.TempDir(), "definitions.json")
	must.Do(os.WriteFile(operator.Settings.Definitions, []byte(operator.expectResponse(200, "GET definitions")), 0o600))
	operator.expectResponse(204, "DELETE users/ann")
	operator.expectResponse(204, `PATCH users/bob {"password":"bob"}`)
	for range 2 {
		operator.Stop()
		operator.Restart()
		operator.expectResponse(404, "GET users/ann")
		operator.asUser("bob").expectResponse(200, "GET whoami")
	}
}

func TestImportKeepsCertificatesOfDeletedUserRevoked(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(201, `PUT users/pump {"password_hash":""}`)
	export := operator.expectResponse(200, "GET definitions", `"certificate_login":true`)
	operator.expectResponse(204, "DELETE users/pump")
	operator.expectResponse(200, "POST definitions "+export, "the certificate login of user")
	operator.expectResponse(200, "GET users/pump", `"certificate_login":false`)
	operator.expectResponse(204, `PATCH users/pump {"certificate_fingerprints":["`+strings.Repeat("AB:", 31)+`AB"]}`)
	operator.expectResponse(200, "GET users/pump", `"certificate_login":true`, strings.Repeat("ab", 32))
	operator.expectResponse(204, `PATCH users/pump {"certificate_fingerprints":[]}`)
	operator.expectResponse(200, "GET users/pump", `"certificate_login":false`)
}

func TestReadPermissionAloneShowsNoRetainedMessage(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(200, publishMQTT+`{"topic":"secret","payload":"x","retain":true}`)
	monitor := operator.addUser("monitor", `"tags":"monitoring"`)
	operator.expectResponse(201, `PUT permissions/%2F/monitor {"configure":".*","write":".*","read":".*"}`)
	monitor.expectResponse(200, "GET mqtt/retained/%2F", "secret")
	operator.expectResponse(204, `PUT permissions/%2F/monitor {"configure":"","write":"","read":".*"}`)
	monitor.expectResponse(401, "GET mqtt/retained/%2F", "!secret")
}

func TestFirstStartWithUserInFileRestoresNoRemovedCredential(t *testing.T) {
	operator := startBroker(t)
	operator.addUser("ann", `"tags":"management"`)
	operator.expectResponse(201, `PUT users/pump {"password_hash":""}`)
	operator.Settings.Definitions = filepath.Join(t.TempDir(), "definitions.json")
	must.Do(os.WriteFile(operator.Settings.Definitions, []byte(operator.expectResponse(200, "GET definitions")), 0o600))
	operator.asUser("ann").expectResponse(200, "GET whoami")
	operator.expectResponse(204, `PATCH users/ann {"password_hash":""}`)
	operator.expectResponse(204, `PATCH users/pump {"certificate_login":false}`)
	for range 2 {
		operator.Stop()
		operator.Restart()
		operator.asUser("ann").expectResponse(401, "GET whoami")
		operator.expectResponse(200, "GET users/pump", `"certificate_login":false`)
	}
}
