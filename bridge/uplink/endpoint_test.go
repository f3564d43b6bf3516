package uplink_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
	"github.com/wrenmq/wrenmq/server/config"
)

func TestTransports(t *testing.T) {
	t.Parallel()
	authority := transporttest.NewAuthority(t)
	server, _ := authority.Issue("localhost", nil)
	client, _ := authority.Issue("site", nil)
	central := startNode(t, func(c *config.Config) {
		c.TLSCert, c.TLSKey, c.TLSClientCA = server.CertFile, server.KeyFile, authority.File
	})
	central.addUser(auth.Account{Name: "site", Rights: allRights, CertificateLogin: &auth.CertificateLogin{Enabled: true}})
	backend := central.connectBackend(nil, "#")
	start := func(p config.Protocol, change func(*config.Uplink)) *site {
		return startSite(central, p, change, func(u *config.Uplink) {
			if strings.HasPrefix(string(p), "ws") {
				u.URLs[0] += "/mqtt"
			}
		})
	}
	for _, p := range []config.Protocol{config.WS, config.AMQPS, config.MQTTS, config.WSS} {
		site := start(p, func(u *config.Uplink) {
			if p.TLS() {
				u.TLSCA, u.TLSCert, u.TLSKey = authority.File, client.CertFile, client.KeyFile
			} else {
				u.Username, u.Password = "site", password
			}
		})
		large := string(p) + strings.Repeat("x", 300<<10)
		site.connectDevice("d").publish("up/a", large)
		must.Equal(t, string(backend.receiveDelivery().Body) == large, true)
		if p.TLS() {
			start(p, func(*config.Uplink) {}).waitForStatus("refusing the certificate", func(s uplink.Status) bool { return strings.Contains(s.LastError, "unknown authority") })
		}
	}
}

func TestSecretsAreReadAndNeverShown(t *testing.T) {
	t.Setenv("UPLINK_TEST_PASSWORD", password)
	central := startNode(t)
	central.addUser(auth.Account{Name: "site", Rights: allRights})
	file := filepath.Join(t.TempDir(), "password")
	for _, p := range []config.Protocol{config.AMQP, config.MQTT} {
		must.Do(os.WriteFile(file, []byte("s3cret, but wrong"), 0o600))
		sites := []*site{
			startSite(central, p, func(u *config.Uplink) { u.Username, u.PasswordFile = "site", file }),
			startSite(central, p, func(u *config.Uplink) { u.Username, u.PasswordEnv = "site", "UPLINK_TEST_PASSWORD" }),
			startSite(central, p, func(u *config.Uplink) { u.URLs[0] = strings.Replace(u.URLs[0], "//", "//site:s3cret%2Fp%40ss@", 1) }),
		}
		sites[0].waitForStatus("refused", func(s uplink.Status) bool { return strings.Contains(s.LastError, "password") })
		must.Do(os.WriteFile(file, []byte("\uFEFF"+password+"\r\n"), 0o600))
		for _, s := range sites {
			if shown := fmt.Sprint(s.waitForState(uplink.Connected), s.Log()); strings.Contains(shown, "s3cret") {
				t.Errorf("the password shows in %s", shown)
			}
		}
	}
}

func TestValidateNamesInvalidSetting(t *testing.T) {
	t.Parallel()
	url := func(urls ...string) func(*uplink.Settings) { return func(s *uplink.Settings) { s.URLs = urls } }
	for _, c := range []struct {
		expected string
		change   func(*uplink.Settings)
	}{
		{"name takes", func(s *uplink.Settings) { s.Name = "a/b" }},
		{"two uplinks", func(s *uplink.Settings) { s.Name = "first" }},
		{"carry nothing", func(s *uplink.Settings) { s.Up = nil }},
		{`filter "a/#/b"`, func(s *uplink.Settings) { s.Up = []string{"a/#/b"} }},
		{"cannot come down", func(s *uplink.Settings) { s.Down = []string{"$SYS/#"} }},
		{"binding key", func(s *uplink.Settings) { s.Down = []string{strings.Repeat("a", 256)} }},
		{"whole levels", func(s *uplink.Settings) { s.Prefix = "site" }},
		{"whole levels", func(s *uplink.Settings) { s.Prefix = "+/" }},
		{"keep_alive", func(s *uplink.Settings) { s.KeepAlive = 1 }},
		{"window", func(s *uplink.Settings) { s.Window = 1 << 16 }},
		{"only one of", func(s *uplink.Settings) { s.Auth = upstream.AuthSettings{Password: "s3cret", PasswordEnv: "E"} }},
		{"go together", func(s *uplink.Settings) { s.Auth.CertFile = "c" }},
		{"not encrypted", func(s *uplink.Settings) { s.Auth.CAFile = "c" }},
		{"urls is empty", url()},
		{"all speak", url("amqp://localhost", "mqtt://localhost")},
		{"must begin with", url("http://u:s3cret@localhost")},
		{"has a query", url("amqp://localhost?password=s3cret")},
		{"%-escapes", url("amqp://u:s3cret%@localhost")},
		{"%-escapes", url("amqp://u:123/s3cret@localhost")},
		{"%-escapes", url("amqp://u:#s3cret@localhost")},
	} {
		first := uplink.Settings{Name: "first", URLs: []string{"amqp://localhost"}, Up: []string{"#"}}
		second := first
		second.Name = "second"
		must.Do(uplink.Validate([]uplink.Settings{first, second}))
		c.change(&second)
		if actual := fmt.Sprint(uplink.Validate([]uplink.Settings{first, second})); !strings.Contains(actual, c.expected) || strings.Contains(actual, "s3cret") {
			t.Errorf("actual: %q, expected %q", actual, c.expected)
		}
	}
}
