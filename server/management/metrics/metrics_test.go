package metrics_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func expectResponse(t *testing.T, b *servertest.Broker, path string, expectedStatus int) string {
	t.Helper()
	response, err := http.Get("http://" + b.Address(config.Metrics).String() + path)
	must.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	if response.StatusCode != expectedStatus {
		t.Fatalf("GET %s: actual %s %s, expected %d", path, response.Status, body, expectedStatus)
	}
	return string(body)
}

func TestMetricsAreCurrentConventionalAndDocumented(t *testing.T) {
	b := servertest.Start(t)
	b.Monitor.Drop(monitor.DropExpired, "sensor-7", 3)
	b.Monitor.DropUnroutable([]byte("private/topic"))
	b.Monitor.HeadersDropped.Add(2)
	b.Store.SetAlarm(store.AlarmCheckpoint, true)
	text := expectResponse(t, b, "/metrics", 200)
	if strings.Contains(text, "private/topic") {
		t.Error("the metrics listener has no login, but exposes a topic")
	}
	for _, line := range []string{
		`wrenmq_messages_dropped_total{reason="unroutable"} 1`, `wrenmq_headers_dropped_total 2`,
		`wrenmq_messages_dropped_total{reason="expired"} 3`, `wrenmq_alarm{alarm="checkpoint"} 1`, `wrenmq_alarm{alarm="disk"} 0`,
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no %s in\n%s", line, text)
		}
	}
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	manual, err := os.ReadFile("../../../docs/monitoring.md")
	for _, name := range regexp.MustCompile(`TYPE wrenmq_(\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+"`") {
			t.Errorf("%s is not in the manual (%v)", name[1], err)
		}
	}
}

func TestOnlyJournalAlarmFailsReadiness(t *testing.T) {
	b := servertest.Start(t)
	b.Store.SetAlarm(store.AlarmMemory, true)
	expectResponse(t, b, "/readyz", 200)
	b.Store.SetAlarm(store.AlarmJournal, true)
	expectResponse(t, b, "/readyz", 503)
	expectResponse(t, b, "/healthz", 200)
}
