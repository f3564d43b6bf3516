//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

type jsonObject = map[string]any

// browserTab is a page of headless Chromium, driven over its DevTools pipe.
type browserTab struct {
	commandPipe, responsePipe *os.File
	reader                    *bufio.Reader
	sessionID                 string
	lastCommandID             int
	// consoleErrors holds the exceptions, console messages and log entries received so far.
	consoleErrors []string
}

const browserTimeout = time.Minute

func openTab(t *testing.T) *browserTab {
	t.Helper()
	cmd := newChromiumCommand(t, "--remote-debugging-pipe", "--window-size=1280,800")
	browserInput, commandPipe, err := os.Pipe()
	must.NoError(t, err)
	responsePipe, browserOutput, err := os.Pipe()
	must.NoError(t, err)
	t.Cleanup(func() {
		commandPipe.Close()
		responsePipe.Close()
	})
	cmd.ExtraFiles = []*os.File{browserInput, browserOutput}
	harness.Start(t, cmd)
	browserInput.Close()
	browserOutput.Close()

	b := &browserTab{commandPipe: commandPipe, responsePipe: responsePipe, reader: bufio.NewReader(responsePipe)}
	target := b.sendCommand(t, "Target.createTarget", jsonObject{"url": "about:blank"})["targetId"]
	b.sessionID = fmt.Sprint(b.sendCommand(t, "Target.attachToTarget", jsonObject{"targetId": target, "flatten": true})["sessionId"])
	b.sendCommand(t, "Runtime.enable", jsonObject{})
	b.sendCommand(t, "Log.enable", jsonObject{})
	return b
}

// sendCommand sends a DevTools command and returns its result. It appends error events that arrive
// before the result to consoleErrors.
func (b *browserTab) sendCommand(t *testing.T, method string, params jsonObject) jsonObject {
	t.Helper()
	b.lastCommandID++
	command := jsonObject{"id": b.lastCommandID, "method": method, "params": params}
	if b.sessionID != "" {
		command["sessionId"] = b.sessionID
	}
	text, err := json.Marshal(command)
	must.NoError(t, err)
	_, err = b.commandPipe.Write(append(text, 0))
	must.NoError(t, err)
	must.NoError(t, b.responsePipe.SetReadDeadline(time.Now().Add(browserTimeout)))
	for {
		text, err := b.reader.ReadBytes(0)
		must.NoError(t, err)
		var response struct {
			ID            int
			Method        string
			Params        json.RawMessage
			Result, Error jsonObject
		}
		must.NoError(t, json.Unmarshal(text[:len(text)-1], &response))
		switch {
		case response.Error != nil || response.Result["exceptionDetails"] != nil:
			t.Fatalf("%s %v: %s", method, params, text)
		case response.ID == b.lastCommandID:
			return response.Result
		case response.Method == "Runtime.exceptionThrown" || response.Method == "Runtime.consoleAPICalled" ||
			response.Method == "Log.entryAdded" && !strings.Contains(string(response.Params), `"level":"verbose"`):
			b.consoleErrors = append(b.consoleErrors, string(response.Params))
		}
	}
}

// evaluateScript formats script with args as fmt.Sprintf does, and returns its value in the page.
func (b *browserTab) evaluateScript(t *testing.T, script string, args ...any) any {
	t.Helper()
	params := jsonObject{"expression": fmt.Sprintf(script, args...), "returnByValue": true, "awaitPromise": true}
	result, _ := b.sendCommand(t, "Runtime.evaluate", params)["result"].(jsonObject)
	return result["value"]
}

// waitUntil polls script until it evaluates to true.
func (b *browserTab) waitUntil(t *testing.T, script string, args ...any) {
	t.Helper()
	isTrue := func() bool { return b.evaluateScript(t, script, args...) == true }
	if !must.Poll(browserTimeout, 25*time.Millisecond, isTrue) {
		t.Fatalf("timeout after %v waiting until %s\npage text:\n%s\nconsole errors: %q",
			browserTimeout, fmt.Sprintf(script, args...), b.evaluateScript(t, "document.body.innerText"), b.consoleErrors)
	}
}

// waitForText waits, for each of texts in order, until the page contains it.
func (b *browserTab) waitForText(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		b.waitUntil(t, `document.body?.innerText.includes(%q)`, text)
	}
}

// activeScopeScript evaluates to the open dialog, or to the document if there is none.
const activeScopeScript = `(document.querySelector('dialog[open]') ?? document)`

// clickElement clicks the first link or button whose text begins with label.
func (b *browserTab) clickElement(t *testing.T, label string) {
	t.Helper()
	b.waitUntil(t, `{ const e = [...`+activeScopeScript+`.querySelectorAll('a, button')].find(e => e.textContent.startsWith(%q)); e?.click(); !!e }`, label)
}

// fillField replaces the content of the input field name with text.
func (b *browserTab) fillField(t *testing.T, name, text string) {
	t.Helper()
	b.waitUntil(t, `{ const e = `+activeScopeScript+`.querySelector('[name=%q]'); e?.focus(); e?.select(); !!e }`, name)
	b.sendCommand(t, "Input.insertText", jsonObject{"text": text})
}

// submitDialog opens the dialog with label, fills in fields (alternating names and values), and
// submits it.
func (b *browserTab) submitDialog(t *testing.T, label string, fields ...string) {
	t.Helper()
	b.clickElement(t, label)
	for i := 0; i < len(fields); i += 2 {
		b.fillField(t, fields[i], fields[i+1])
	}
	b.clickElement(t, label)
	b.waitUntil(t, `!document.querySelector('dialog')`)
}
