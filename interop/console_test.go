//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/interop/harness"
)

const (
	markupID      = `<img src=x onerror=alert(1)>/?#%`
	markupPayload = `<b>21.5</b><script>alert(2)</script>`
)

// consoleFixture drives every page of the console. Each test step depends on the state that the
// previous steps leave.
type consoleFixture struct {
	*browserTab
	broker *harness.WrenMQ
}

func TestConsole(t *testing.T) {
	t.Parallel()
	upstream := harness.StartWrenMQ(t, "--config", harness.WriteFile(t, t.TempDir(), "wrenmq.toml", "limits.max_message_size = 10"))
	config := fmt.Sprintf("[[uplink]]\nname = 'central'\nurls = ['mqtt://%s']\nup = ['up/#']\n", upstream.MQTT)
	broker := harness.StartWrenMQ(t, "--config", harness.WriteFile(t, t.TempDir(), "wrenmq.toml", config))
	c := consoleFixture{openTab(t), broker}
	c.sendCommand(t, "Page.navigate", jsonObject{"url": "http://" + string(broker.HTTP)})
	steps := []func(*testing.T){
		c.testDeclare, c.testPublish, c.testInspect, c.testParkedMessages, c.testRefresh,
		c.testTopicStoreLimit, c.testDelete, c.testVHostSelection, c.testLogin,
	}
	for _, step := range steps {
		step(t)
		if c.evaluateScript(t, `document.querySelector('main :is(img, b, script)') === null`) != true {
			t.Error("client-supplied text was rendered as an HTML element")
		}
	}
	for _, consoleError := range c.consoleErrors {
		// Chromium logs each 401 response, which the console uses to detect that a login is
		// required.
		if !strings.Contains(consoleError, "status of 401") {
			t.Error(consoleError)
		}
	}
}

// openPage clicks the menu link with title and waits for the page's heading.
func (c consoleFixture) openPage(t *testing.T, title string) {
	t.Helper()
	c.clickElement(t, title)
	c.waitUntil(t, `document.querySelector('h1')?.textContent.toLowerCase().endsWith(%q)`, strings.ToLower(title))
}

func (c consoleFixture) startMosquittoClient(t *testing.T, program string, args ...string) *harness.Process {
	t.Helper()
	return harness.Start(t, harness.Command(t, program, append(args, "-h", "127.0.0.1", "-p", c.broker.MQTT.Port(), "-q", "1")...))
}

func (c consoleFixture) testDeclare(t *testing.T) {
	c.waitForText(t, "Setup mode", "No alarms", string(c.broker.MQTT))
	c.openPage(t, "Exchanges")
	c.submitDialog(t, "Declare exchange", "name", "alerts")
	c.waitForText(t, "Nothing is bound")
	c.openPage(t, "Queues")
	c.waitForText(t, "No queues yet")
	c.submitDialog(t, "Declare queue", "name", "readings")
	c.submitDialog(t, "Bind", "routing_key", "site.#")
	c.waitForText(t, "site.#")
}

func (c consoleFixture) testPublish(t *testing.T) {
	c.startMosquittoClient(t, "mosquitto_pub", "-t", "site/<b>", "-r", "-m", markupPayload).Wait(t)
	device := c.startMosquittoClient(t, "mosquitto_sub", "-i", markupID, "-c", "-t", "site/#", "-C", "2")
	device.WaitForOutput(t, markupPayload)

	c.openPage(t, "Topics")
	c.clickElement(t, "<b>")
	c.waitForText(t, "site/<b>", markupPayload, "Delete retained")
	c.fillField(t, "topic", "site/valve")
	c.fillField(t, "payload", "öffnen")
	c.clickElement(t, "Publish")
	device.WaitForOutput(t, "öffnen")
	device.Wait(t)
	c.waitForText(t, "Published.", "öffnen", "2 topics")
}

func (c consoleFixture) testInspect(t *testing.T) {
	c.openPage(t, "Route")
	c.fillField(t, "topic", "site/7")
	c.clickElement(t, "Explain")
	c.waitForText(t, markupID, "site.7")
	c.clickElement(t, "readings")
	c.clickElement(t, "Peek")
	c.waitForText(t, markupPayload, "öffnen")
	c.openPage(t, "Devices")
	c.clickElement(t, markupID)
	c.waitForText(t, "Devices / "+markupID, "Offline", "site/#")
}

func (c consoleFixture) testParkedMessages(t *testing.T) {
	c.startMosquittoClient(t, "mosquitto_pub", "-t", "up/<b>", "-m", "more than the upstream takes").Wait(t)
	c.openPage(t, "Overview")
	c.waitForText(t, "Uplink central", "1 parked")
	c.openPage(t, "Uplinks")
	c.waitForText(t, "central", "Connected", "up/<b>")
	c.submitDialog(t, "Discard parked")
	c.waitUntil(t, `!document.body.innerText.includes('up/<b>')`)
}

func (c consoleFixture) testRefresh(t *testing.T) {
	c.openPage(t, "Devices")
	c.waitForText(t, "1–1 of 1")
	c.evaluateScript(t, `window.link = document.querySelector('tbody a'); link.focus(); getSelection().selectAllChildren(link)`)
	c.startMosquittoClient(t, "mosquitto_sub", "-i", "0-sorts-first", "-t", "other")
	c.waitForText(t, "1–2 of 2")
	if c.evaluateScript(t, `document.activeElement === link && String(getSelection()) === %q`, markupID) != true {
		t.Error("a refresh reset the focus or the selection")
	}

	const sendsRequestsScript = `{
		let requests = 0;
		const real = fetch;
		window.fetch = (...args) => (requests++, real(...args));
		Object.defineProperty(document, 'hidden', {value: %t, configurable: true});
		for (const name of ['visibilitychange', 'changed']) document.dispatchEvent(new Event(name));
		window.fetch = real;
		requests > 0
	}`
	for _, hidden := range []bool{true, false} {
		if sentRequests := c.evaluateScript(t, sendsRequestsScript, hidden); sentRequests == hidden {
			t.Errorf("document.hidden is %v, and sent API requests is %v; expected requests only while visible", hidden, sentRequests)
		}
	}

	c.fillField(t, "search", "SORTS")
	c.waitForText(t, "1–1 of 1")
}

func (c consoleFixture) testTopicStoreLimit(t *testing.T) {
	const keepsLatestScript = `import('./topic-store.js').then(({TopicStore}) => {
		const store = new TopicStore();
		for (let i = 0; i < 6000; i++) store.addLive({topic: 't/' + i, payload: 'x'.repeat(%d)});
		return store.size <= %d && store.overflowed && !store.get('t/0') && !!store.get('t/5999');
	})`
	for payloadBytes, maxTopics := range map[int]int{1: 5000, 2000: 4000} {
		if c.evaluateScript(t, keepsLatestScript, payloadBytes, maxTopics) != true {
			t.Errorf("with %d-byte payloads, expected the topic store to keep only the latest topics, at most %d", payloadBytes, maxTopics)
		}
	}
}

func (c consoleFixture) testDelete(t *testing.T) {
	previousErrorCount := len(c.consoleErrors)
	c.clickElement(t, "0-sorts-first")
	c.submitDialog(t, "Kick")
	c.waitUntil(t, `document.querySelector('h1')?.textContent === 'Devices'`)
	c.clickElement(t, markupID)
	c.submitDialog(t, "Delete session")
	c.waitUntil(t, `/ of 1|No device/.test(document.body.innerText) && !document.body.innerText.includes(%q)`, markupID)

	c.openPage(t, "Topics")
	c.clickElement(t, "<b>")
	c.submitDialog(t, "Delete retained")
	c.waitForText(t, "Nothing on # yet")

	c.openPage(t, "Queues")
	c.clickElement(t, "readings")
	c.submitDialog(t, "Unbind")
	c.waitForText(t, "1–1 of 1")
	c.submitDialog(t, "Purge")
	c.waitForText(t, "0 (0 B)")
	c.submitDialog(t, "Delete queue")
	c.waitForText(t, "No queues yet")

	// The console must not send this request: the browser would remove the dot segment from the URL
	// and delete a queue named "contents".
	c.evaluateScript(t, `location.hash = 'queues?name=.'`)
	c.waitForText(t, "Use the command line")

	// A periodic refresh may race with a deletion and get a 404.
	isNotFound := func(consoleError string) bool { return strings.Contains(consoleError, "status of 404") }
	c.consoleErrors = append(c.consoleErrors[:previousErrorCount], slices.DeleteFunc(c.consoleErrors[previousErrorCount:], isNotFound)...)
}

func (c consoleFixture) testVHostSelection(t *testing.T) {
	c.evaluateScript(t, `fetch('api/vhosts/plant', {method: 'PUT'}).then(() =>
		Promise.all(Array.from({length: 51}, (_, i) => fetch('api/queues/plant/q' + (100 + i), {method: 'PUT'}))))`)
	c.sendCommand(t, "Page.reload", jsonObject{})
	c.waitUntil(t, `document.querySelector('[name=vhost]')?.length === 2`)
	const selectVHostScript = `{ const e = document.querySelector('[name=vhost]'); e.value = %q; e.dispatchEvent(new Event('change')) }`
	c.evaluateScript(t, selectVHostScript, "plant")
	c.waitForText(t, "1–50 of 51")
	c.clickElement(t, "Next")
	c.waitForText(t, "51–51 of 51", "q150")
	c.evaluateScript(t, selectVHostScript, "/")
	c.waitForText(t, "No queues yet")
}

func (c consoleFixture) testLogin(t *testing.T) {
	c.openPage(t, "Roles")
	c.waitForText(t, "devices/%u/#")
	c.submitDialog(t, "Add role", "name", "meter")
	c.submitDialog(t, "Add rule", "filter", "meters/%c")
	c.waitForText(t, "meters/%c")

	c.openPage(t, "Users")
	c.waitForText(t, "No users yet")
	c.submitDialog(t, "Add user", "name", "zoë", "password", "pässword")
	c.waitForText(t, "Log in again")
	c.fillField(t, "name", "zoë")
	c.fillField(t, "password", "wrong")
	c.clickElement(t, "Log in")
	c.waitForText(t, "password is wrong")
	c.fillField(t, "password", "pässword")
	c.clickElement(t, "Log in")
	c.submitDialog(t, "Add user", "name", "meter-1", "password", "secret", "roles", "meter")
	c.clickElement(t, "meter-1")
	c.submitDialog(t, "Change", "roles", "meter, device")
	c.submitDialog(t, "Set permission", "read", "^meters")
	c.waitForText(t, "meter, device", "^meters")

	c.startMosquittoClient(t, "mosquitto_pub", "-i", markupID, "-t", "a", "-m", "b").WaitForExit(t)
	c.openPage(t, "Refusals")
	c.waitForText(t, markupID)
}
