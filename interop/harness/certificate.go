//go:build interop

package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

// WriteCertificate writes a self-signed certificate for localhost and 127.0.0.1, and its key.
func WriteCertificate(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must.NoError(t, err)
	dir := t.TempDir()
	writePEM := func(name, blockType string, der []byte) string {
		return WriteFile(t, dir, name, string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})))
	}
	return writePEM("cert.pem", "CERTIFICATE", certDER), writePEM("key.pem", "PRIVATE KEY", keyDER)
}
