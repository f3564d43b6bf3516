package deploy

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/auth/certs"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	return string(text)
}

// scrapeMetrics returns the metrics of a broker that has a certificate.
func scrapeMetrics(t *testing.T) string {
	dir := t.TempDir()
	_, err := certs.CreateCA(dir, time.Hour)
	must.NoError(t, err)
	pair, err := certs.CreateServer(dir, []string{"localhost"}, time.Hour)
	must.NoError(t, err)
	broker := servertest.Start(t, func(c *config.Config) { c.TLSCert, c.TLSKey = pair.CertFile, pair.KeyFile })
	response, err := http.Get("http://" + broker.Address(config.Metrics).String() + "/metrics")
	must.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return string(text)
}

func TestAlertsAndDashboardUseExistingMetrics(t *testing.T) {
	metrics := scrapeMetrics(t)
	alerts, dashboard := readFile(t, "monitoring/alerts.yaml"), readFile(t, "monitoring/dashboard.json")
	if !json.Valid([]byte(dashboard)) {
		t.Error("monitoring/dashboard.json is not valid JSON")
	}
	selector := regexp.MustCompile(`\b((?:wrenmq|process|go)_\w+)(?:\{(\w+)=~?"([^"]*)"\})?`)
	for _, text := range []string{alerts, dashboard} {
		references := selector.FindAllStringSubmatch(text, -1)
		if len(references) == 0 {
			t.Error("alerts.yaml or dashboard.json references no metric")
		}
		for _, reference := range references {
			name, label, values := reference[1], reference[2], reference[3]
			for value := range strings.SplitSeq(values, "|") {
				samplePattern := `(?m)^` + name + `[ {]`
				if label != "" {
					samplePattern += `.*\b` + label + `="` + value + `"`
				}
				if !regexp.MustCompile(samplePattern).MatchString(metrics) {
					t.Errorf("selector %s: no sample in /metrics matches %s", reference[0], samplePattern)
				}
			}
		}
	}
}
