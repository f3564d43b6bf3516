package transport

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/must"
)

// issueCertificate returns a chain that is valid from the start of firstYear to
// the start of endYear. Every certificate may sign others. A nil issuer makes it
// self-signed.
func issueCertificate(name string, issuer *tls.Certificate, firstYear, endYear int) *tls.Certificate {
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{strings.ReplaceAll(name, " ", "-")}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		NotBefore: time.Date(firstYear, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(endYear, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey))
	chain := [][]byte{der}
	if len(issuer.Certificate) > 0 && issuer.Leaf.Issuer.String() != issuer.Leaf.Subject.String() {
		chain = append(chain, issuer.Certificate...)
	}
	return &tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: must.Get(x509.ParseCertificate(der))}
}

func encodeCertificate(certificate *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw})
}

// encodeRevocationList returns a list whose next update is overdue.
func encodeRevocationList(issuer, revoked *tls.Certificate) []byte {
	template := &x509.RevocationList{
		Number: big.NewInt(1), ThisUpdate: time.Unix(0, 0), NextUpdate: time.Unix(1, 0),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: revoked.Leaf.SerialNumber, RevocationTime: time.Unix(1, 0)}},
	}
	der := must.Get(x509.CreateRevocationList(rand.Reader, template, issuer.Leaf, issuer.PrivateKey.(*ecdsa.PrivateKey)))
	return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})
}

// clientCAFixture is a server identity whose client CA file a test rewrites.
type clientCAFixture struct {
	*Certificates
	sessions map[*tls.Certificate]tls.ClientSessionCache
}

func newClientCAFixture(t *testing.T, server, authority *tls.Certificate) clientCAFixture {
	directory := t.TempDir()
	serverFile, caFile := filepath.Join(directory, "server.pem"), filepath.Join(directory, "ca.pem")
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(server.PrivateKey))})
	must.Do(os.WriteFile(serverFile, append(encodeCertificate(server), key...), 0o600))
	must.Do(os.WriteFile(caFile, encodeCertificate(authority), 0o600))
	options := CertificateOptions{Pairs: []KeyPair{{serverFile, serverFile}}, ClientCAFile: caFile}
	return clientCAFixture{must.Get(LoadCertificates(options, zerolog.Nop())), map[*tls.Certificate]tls.ClientSessionCache{}}
}

func (f clientCAFixture) reloadWith(blocks ...[]byte) error {
	must.Do(os.WriteFile(f.options.ClientCAFile, slices.Concat(blocks...), 0o600))
	return f.Reload()
}

// connect returns the server's result of a handshake with a client that presents
// certificate, and that resumes its previous session if it can.
func (f clientCAFixture) connect(certificate *tls.Certificate, version uint16) (didResume bool, err error) {
	if f.sessions[certificate] == nil {
		f.sessions[certificate] = tls.NewLRUClientSessionCache(1)
	}
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	clientSocket := must.Get(net.Dial("tcp", listener.Addr().String()))
	defer clientSocket.Close()
	serverSocket := must.Get(listener.Accept())
	clientDone := make(chan struct{})
	go func() {
		defer close(clientDone)
		_, _ = io.Copy(io.Discard, tls.Client(clientSocket, &tls.Config{ // the server's result is the one under test
			InsecureSkipVerify: true, ServerName: "broker", MaxVersion: version, ClientSessionCache: f.sessions[certificate],
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
		}))
	}()
	server := tls.Server(serverSocket, f.selectConfig(false))
	err = server.Handshake()
	must.Do(serverSocket.Close())
	<-clientDone
	return server.ConnectionState().DidResume, err
}

func forEachTLSVersion(t *testing.T, test func(t *testing.T, version uint16)) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		synctest.Test(t, func(t *testing.T) { test(t, version) }) // the clock starts in 2000
	}
}

func TestRevocationListAppliesToNewAndResumedSessions(t *testing.T) {
	root := issueCertificate("root", nil, 1999, 2050)
	intermediate := issueCertificate("intermediate", root, 1999, 2050)
	stolen, other := issueCertificate("stolen", root, 1999, 2050), issueCertificate("other", root, 1999, 2050)
	indirect := issueCertificate("indirect", intermediate, 1999, 2050)
	forEachTLSVersion(t, func(t *testing.T, version uint16) {
		f := newClientCAFixture(t, root, root)
		for _, certificate := range []*tls.Certificate{stolen, other, indirect} {
			must.Get(f.connect(certificate, version))
		}
		must.NoError(t, f.reloadWith(encodeCertificate(root), encodeRevocationList(root, stolen), encodeRevocationList(root, intermediate), encodeRevocationList(intermediate, other)))
		for range 2 { // the first attempt resumes
			_, err := f.connect(stolen, version)
			must.ErrorContains(t, err, `"stolen" with serial number`)
			_, err = f.connect(indirect, version)
			must.ErrorContains(t, err, `"intermediate" with serial number`)
		}
		must.Equal(t, must.Get(f.connect(other, version)), true)

		damaged := pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: []byte("damaged")})
		must.ErrorContains(t, f.reloadWith(encodeCertificate(root), damaged), "revocation list 1")
		must.NoError(t, f.reloadWith(encodeCertificate(issueCertificate("next root", nil, 1999, 2050))))
		_, err := f.connect(other, version)
		must.ErrorContains(t, err, "unknown authority")
	})
}

func TestClientCertificatesWorkWhileClockIsBehind(t *testing.T) {
	root := issueCertificate("root", nil, 2028, 2050)
	forEachTLSVersion(t, func(t *testing.T, version uint16) {
		f := newClientCAFixture(t, issueCertificate("broker", root, 2026, 2050), root)
		for _, firstYear := range []int{2025, 2030} {
			device := issueCertificate("device", root, firstYear, 2040)
			must.Equal(t, must.Get(f.connect(device, version)), false)
			must.Equal(t, must.Get(f.connect(device, version)), true)
		}
		_, err := f.connect(issueCertificate("expired", root, 2020, 2025), version)
		must.ErrorContains(t, err, "expired")
		_, err = f.connect(issueCertificate("forged", issueCertificate("root", nil, 2028, 2050), 2030, 2040), version)
		must.ErrorContains(t, err, "unknown authority")
	})
}

func TestServerVerifierToleratesClockBehind(t *testing.T) {
	root := issueCertificate("root", nil, 1990, 2050)
	verify := func(serverName string, server *tls.Certificate) error {
		config := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
		config.RootCAs.AddCert(root.Leaf)
		TolerateClockBehind(config)
		return config.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{server.Leaf}})
	}
	synctest.Test(t, func(t *testing.T) { // the clock starts in 2000
		must.NoError(t, verify("upstream", issueCertificate("upstream", root, 2027, 2028)))
		must.ErrorContains(t, verify("other", issueCertificate("upstream", root, 2027, 2028)), "not other")
		must.ErrorContains(t, verify("", issueCertificate("upstream", root, 2027, 2028)), "server name")
		must.ErrorContains(t, verify("upstream", issueCertificate("upstream", root, 1995, 1996)), "expired")
		must.ErrorContains(t, verify("upstream", issueCertificate("upstream", nil, 2027, 2028)), "unknown authority")
	})
}
