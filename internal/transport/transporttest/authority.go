package transporttest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// Authority is a certificate authority for one test. Its certificates are valid
// in real time and in that of testing/synctest.
type Authority struct {
	// File is the authority's certificate, in PEM.
	File string
	// Pool trusts it.
	Pool *x509.CertPool

	t    testing.TB
	root tls.Certificate
}

// NewAuthority makes an authority whose files last as long as the test.
func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t, Pool: x509.NewCertPool()}
	files, root := a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Test authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	a.File, a.root = files.CertFile, root
	a.Pool.AddCert(root.Leaf)
	return a
}

// Issue returns a certificate with the common name name, for a client or for a server on
// loopback. If key is nil, it generates an ECDSA key.
func (a *Authority) Issue(name string, key crypto.Signer) (transport.KeyPair, tls.Certificate) {
	return a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, key)
}

func (a *Authority) sign(template *x509.Certificate, key crypto.Signer) (transport.KeyPair, tls.Certificate) {
	var err error
	if key == nil {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must.NoError(a.t, err)
	}
	template.NotBefore, template.NotAfter = time.Unix(0, 0), time.Now().AddDate(100, 0, 0)
	issuer, issuerKey := a.root.Leaf, a.root.PrivateKey
	if issuer == nil {
		issuer, issuerKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	must.NoError(a.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must.NoError(a.t, err)

	dir := a.t.TempDir()
	files := transport.KeyPair{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	must.NoError(a.t, os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must.NoError(a.t, os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	must.NoError(a.t, err)
	return files, pair
}
