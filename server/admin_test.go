package server

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/auth/certs"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestManagementIsHTTPSOffLoopback(t *testing.T) {
	dir := t.TempDir()
	ca, caErr := certs.CreateCA(dir, 0)
	pair, err := certs.CreateServer(dir, []string{"127.0.0.1"}, 0)
	authority, readErr := os.ReadFile(ca.CertFile)
	if caErr != nil || err != nil || readErr != nil {
		t.Fatal(caErr, err, readErr)
	}
	settings := config.Default()
	settings.DataDir, settings.TLSCert, settings.TLSKey, settings.HTTP = t.TempDir(), pair.CertFile, pair.KeyFile, "0.0.0.0:0"
	settings.Listeners = []config.Listener{{Protocol: config.HTTP, Address: "127.0.0.1:0"}}
	for _, address := range []*string{&settings.MQTT, &settings.MQTTS, &settings.WS, &settings.WSS, &settings.AMQP, &settings.AMQPS, &settings.Metrics} {
		*address = config.Off
	}
	s, err := Start(settings, Options{})
	must.NoError(t, err)
	defer s.Close()

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	for i, scheme := range []string{"http://", "https://"} {
		address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.listeners[i].address.Port())
		response, err := client.Get(scheme + address.String() + "/api/health/checks/certificate-expiration/3/years")
		must.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || !strings.Contains(string(body), "Certificates expiring") {
			t.Errorf("%s: actual %s, %v", scheme, body, err)
		}
	}
}
