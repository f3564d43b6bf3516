package server_test

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/auth/certs"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestReloadedRevocationListClosesConnection(t *testing.T) {
	directory := t.TempDir()
	caFiles := must.Get(certs.CreateCA(directory, 0))
	serverFiles := must.Get(certs.CreateServer(directory, []string{"127.0.0.1"}, 0))
	b := servertest.Start(t, func(c *config.Config) {
		c.TLSCert, c.TLSKey, c.TLSClientCA = serverFiles.CertFile, serverFiles.KeyFile, caFiles.CertFile
	})
	ca := must.Get(tls.LoadX509KeyPair(caFiles.CertFile, caFiles.KeyFile))
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	certificates := map[string]tls.Certificate{}
	for _, name := range []string{"stolen", "other"} {
		files := must.Get(certs.CreateDevice(directory, name, 0))
		certificates[name] = must.Get(tls.LoadX509KeyPair(files.CertFile, files.KeyFile))
		must.NoError(t, b.Users.AddUser(auth.Account{Name: name, Roles: []string{auth.RoleBackend}}))
	}
	dial := func(name string) (*amqp091.Connection, error) {
		return amqp091.DialTLS_ExternalAuth(b.URL(config.AMQPS), &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificates[name]}})
	}
	stolen, other := must.Get(dial("stolen")), must.Get(dial("other"))

	list := must.Get(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number:                    big.NewInt(1),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: certificates["stolen"].Leaf.SerialNumber, RevocationTime: time.Now()}},
	}, ca.Leaf, ca.PrivateKey.(crypto.Signer)))
	text := append(must.Get(os.ReadFile(caFiles.CertFile)), pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})...)
	must.NoError(t, os.WriteFile(caFiles.CertFile, text, 0o600))
	must.Get(b.Reload(b.Settings))

	must.WaitUntil(t, "the revoked certificate's connection closes", stolen.IsClosed)
	_, err := dial("stolen")
	must.Equal(t, err != nil, true)
	must.Get(other.Channel())
	must.NoError(t, other.Close())
}

func TestReloadReplacesTokenKeys(t *testing.T) {
	directory := t.TempDir()
	secrets := map[string][]byte{}
	for _, name := range []string{"a", "b"} {
		secrets[name] = []byte(strings.Repeat(name, 32))
		must.NoError(t, os.WriteFile(filepath.Join(directory, name), secrets[name], 0o600))
	}
	b := servertest.Start(t, func(c *config.Config) { c.JWT = config.JWT{Algorithm: "HS256", KeyFile: filepath.Join(directory, "a")} })
	must.NoError(t, b.Users.AddUser(auth.Account{Name: "ann", Roles: []string{auth.RoleBackend}}))
	listAcceptedKeys := func() (accepted string) {
		for _, name := range []string{"a", "b"} {
			token := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(time.Hour).Unix()})
			if conn, err := amqp091.Dial(fmt.Sprintf("amqp://ann:%s@%s", must.Get(token.SignedString(secrets[name])), b.Address(config.AMQP))); err == nil {
				must.NoError(t, conn.Close())
				accepted += name
			}
		}
		return accepted
	}
	must.Equal(t, listAcceptedKeys(), "a")
	settings := *b.Settings
	settings.JWT.ExtraKeyFiles = []string{filepath.Join(directory, "b")}
	for _, key := range must.Get(b.Reload(&settings)) {
		must.Equal(t, strings.HasPrefix(key, "jwt"), false)
	}
	must.Equal(t, listAcceptedKeys(), "ab")
	must.NoError(t, os.WriteFile(settings.JWT.KeyFile, []byte("short"), 0o600))
	_, err := b.Reload(&settings)
	must.ErrorContains(t, err, "has 5 bytes")
	must.Equal(t, listAcceptedKeys(), "ab")
	must.NoError(t, os.WriteFile(settings.JWT.KeyFile, make([]byte, 32), 0o600))
	must.Get(b.Reload(&settings))
	must.Equal(t, listAcceptedKeys(), "b")
}

func TestManagementOffLoopbackUsesSelfSignedCertificate(t *testing.T) {
	b := servertest.Start(t, func(c *config.Config) { c.Listeners = []config.Listener{{Protocol: config.HTTP, Address: "0.0.0.0:0"}} })
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must.Get(os.ReadFile(filepath.Join(b.Settings.DataDir, "tls-management.pem"))))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	getStatus := func(scheme string) int {
		response := must.Get(client.Get(fmt.Sprintf("%s://guest:guest@127.0.0.1:%d/api/whoami", scheme, b.Address(config.HTTP).Port())))
		must.NoError(t, response.Body.Close())
		return response.StatusCode
	}
	for range 2 { // the certificate survives a restart
		must.Equal(t, getStatus("https"), http.StatusOK)
		must.Equal(t, getStatus("http"), http.StatusBadRequest)
		b.Stop()
		b.Restart()
	}
	b.Stop()
	b.Settings.Listeners[0].Plaintext = true
	b.Restart()
	must.Equal(t, getStatus("http"), http.StatusOK)
}
