package transport_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

// serverName returns the common name that a client is shown, or "" if it is refused.
func (r *fixture) serverName(config *tls.Config) string {
	conn, err := r.connectTLS(config)
	if err != nil {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestServerSelectsSupportedPairAndCipherSuite(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must.NoError(t, err)
	authority := transporttest.NewAuthority(t)
	rsaPair, _ := authority.Issue("rsa", key)
	ecdsaPair, _ := authority.Issue("ecdsa", nil)
	for _, test := range []struct {
		suite    uint16
		legacy   bool
		expected string
	}{
		{0, false, "ecdsa"},
		{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, false, "rsa"},
		{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, false, "ecdsa"},
		{tls.TLS_RSA_WITH_AES_128_CBC_SHA, false, ""},
		{tls.TLS_RSA_WITH_AES_128_CBC_SHA, true, "rsa"},
		{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, true, "ecdsa"},
		{tls.TLS_ECDHE_RSA_WITH_RC4_128_SHA, true, ""},
	} {
		runInMemory(t, func(t *testing.T, r *fixture) {
			config := r.useCertificates(authority, transport.CertificateOptions{Pairs: []transport.KeyPair{rsaPair, ecdsaPair}})
			r.options.LegacyCiphers = test.legacy
			r.start()
			if test.suite != 0 {
				config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{test.suite}
			}
			for _, config.ServerName = range []string{"localhost", "pinned.example"} {
				config.InsecureSkipVerify = config.ServerName != "localhost"
				if actual := r.serverName(config); actual != test.expected {
					t.Errorf("%s for %s, legacy %v: actual %q", tls.CipherSuiteName(test.suite), config.ServerName, test.legacy, actual)
				}
			}
		})
	}
}

func TestReload(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		authority := transporttest.NewAuthority(t)
		pair, _ := authority.Issue("old", nil)
		renewed, _ := authority.Issue("new", nil)
		config := r.useCertificates(authority, transport.CertificateOptions{Pairs: []transport.KeyPair{pair}})
		r.start()
		early, err := r.connectTLS(config)
		must.NoError(t, err)
		copyAsOnWindows := func(from, to string) {
			text, err := os.ReadFile(from)
			must.NoError(t, err)
			must.NoError(t, os.WriteFile(to, append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...), 0o600))
		}

		copyAsOnWindows(renewed.CertFile, pair.CertFile)
		if err := r.options.Certificates.Reload(); err == nil || !strings.Contains(err.Error(), pair.KeyFile) || r.serverName(config) != "old" {
			t.Errorf("a mismatched pair gave %v", err)
		}
		copyAsOnWindows(renewed.KeyFile, pair.KeyFile)
		if err := r.options.Certificates.Reload(); err != nil || r.serverName(config) != "new" {
			t.Errorf("a good pair gave %v", err)
		}
		writeBytes(t, early, "still here")
		expectBytes(t, early, "still here")
	})
}

func TestClientCertificates(t *testing.T) {
	authority := transporttest.NewAuthority(t)
	pair, _ := authority.Issue("broker", nil)
	_, device := authority.Issue("device", nil)
	_, untrusted := transporttest.NewAuthority(t).Issue("untrusted", nil)
	for _, required := range []bool{false, true} {
		runInMemory(t, func(t *testing.T, r *fixture) {
			config := r.useCertificates(authority, transport.CertificateOptions{
				Pairs: []transport.KeyPair{pair}, ClientCAFile: authority.File, RequireClientCert: required,
			})
			r.start()
			config.Certificates = []tls.Certificate{device}
			_, err := r.connectTLS(config)
			must.NoError(t, err)
			if name := must.Receive(t, r.accepted).TLS().VerifiedChains[0][0].Subject.CommonName; name != "device" {
				t.Errorf("verified %q", name)
			}
			config.Certificates = []tls.Certificate{untrusted}
			if _, err := r.connectTLS(config); err == nil {
				t.Error("a certificate from another authority was accepted")
			}
			config.Certificates = nil
			if _, err := r.connectTLS(config); (err != nil) != required {
				t.Errorf("no certificate, required %v: %v", required, err)
			}
		})
	}
}

func TestBadCertificateOptions(t *testing.T) {
	pair, _ := transporttest.NewAuthority(t).Issue("broker", nil)
	pairs := []transport.KeyPair{pair}
	for expected, options := range map[string]transport.CertificateOptions{
		"needs a certificate":   {},
		"only with a client CA": {Pairs: pairs, RequireClientCert: true},
		"no PEM certificate":    {Pairs: pairs, ClientCAFile: pair.KeyFile},
		"missing.pem":           {Pairs: []transport.KeyPair{{CertFile: "missing.pem", KeyFile: pair.KeyFile}}},
	} {
		if _, err := transport.LoadCertificates(options, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

func TestSessionsResumeAcrossRestartAndRotation(t *testing.T) {
	authority := transporttest.NewAuthority(t)
	pair, _ := authority.Issue("broker", nil)
	for _, version := range tlsVersions {
		runInMemory(t, func(t *testing.T, r *fixture) {
			file := filepath.Join(t.TempDir(), "tickets.json")
			cache := tls.NewLRUClientSessionCache(1)
			restartAndConnect := func(wait time.Duration, expectResumed bool) []byte {
				t.Helper()
				config := r.useCertificates(authority, transport.CertificateOptions{Pairs: []transport.KeyPair{pair}, TicketKeyFile: file})
				config.MaxVersion, config.ClientSessionCache = version, cache
				r.start()
				time.Sleep(wait)
				conn, err := r.connectTLS(config)
				must.NoError(t, err)
				if conn.ConnectionState().DidResume != expectResumed {
					t.Errorf("%s: resumed is not %v", tls.VersionName(version), expectResumed)
				}
				must.NoError(t, r.server.Shutdown(t.Context()))
				keys, err := os.ReadFile(file)
				must.NoError(t, err)
				return keys
			}
			first := restartAndConnect(0, false)
			if info, err := os.Stat(file); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
				t.Errorf("the key file is %v (%v)", info, err)
			}
			if !bytes.Equal(first, restartAndConnect(time.Hour, true)) || bytes.Equal(first, restartAndConnect(24*time.Hour, true)) {
				t.Error("the keys did not rotate after a day, and only then")
			}
			must.NoError(t, os.WriteFile(file, first[:20], 0o600))
			restartAndConnect(0, false)
			r.expectLogged("unreadable TLS session ticket keys")
		})
	}
}
