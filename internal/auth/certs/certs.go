// Package certs is a small certificate authority in a directory of PEM files:
//
//	ca.crt, ca.key
//	server.crt, server.key
//	devices/NAME.crt, devices/NAME.key
//
// Keys are ECDSA P-256, which embedded TLS stacks support and which makes a
// server's signatures cheap. Key files have mode 0600. The Create functions
// overwrite no file, and return fs.ErrExist instead.
package certs

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	day = 24 * time.Hour
	// backdateMargin tolerates a device whose clock is in the wrong time zone.
	backdateMargin = day

	caLifetime     = 30 * 365 * day
	deviceLifetime = 20 * 365 * day
	// serverLifetime is what Apple's clients accept at most, backdating included.
	serverLifetime = 824 * day
)

// Pair is a certificate and its key.
type Pair struct {
	CertFile string    `json:"cert_file"`
	KeyFile  string    `json:"key_file"`
	Expires  time.Time `json:"expires"`
}

func makePairPaths(path ...string) Pair {
	base := filepath.Join(path...)
	return Pair{CertFile: base + ".crt", KeyFile: base + ".key"}
}

// CreateCA creates the authority. A zero lifetime is 30 years.
func CreateCA(dir string, lifetime time.Duration) (Pair, error) {
	return createPair(makePairPaths(dir, "ca"), nil, cmp.Or(lifetime, caLifetime), &x509.Certificate{
		// A unique name lets a client trust two of these authorities at once.
		Subject:  pkix.Name{CommonName: "WrenMQ CA " + rand.Text()[:8]},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, MaxPathLenZero: true,
	})
}

var hostNamePattern = regexp.MustCompile(`^(\*\.)?([\w-]{1,63}\.)*[\w-]{1,63}$`)

// CreateServer creates the broker's certificate, for the host names and
// addresses by which clients reach it. A zero lifetime is 824 days.
func CreateServer(dir string, hosts []string, lifetime time.Duration) (Pair, error) {
	if len(hosts) == 0 {
		return Pair{}, errors.New("a server certificate needs a host name or an address")
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "WrenMQ server"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			template.IPAddresses = append(template.IPAddresses, address.AsSlice())
		} else if hostNamePattern.MatchString(host) {
			template.DNSNames = append(template.DNSNames, host)
		} else {
			return Pair{}, fmt.Errorf("%q is neither an ASCII host name nor an address: leave out any scheme and port", host)
		}
	}
	return issueFromCA(dir, makePairPaths(dir, "server"), cmp.Or(lifetime, serverLifetime), template)
}

// CreateDevice creates a client certificate that logs in as a user. A zero
// lifetime is 20 years.
func CreateDevice(dir, user string, lifetime time.Duration) (Pair, error) {
	const maxCommonName = 64 // RFC 5280, appendix A.1
	if !filepath.IsLocal(user) || user[0] == '.' || strings.ContainsAny(user, `/\`) ||
		!utf8.ValidString(user) || strings.ContainsFunc(user, unicode.IsControl) || utf8.RuneCountInString(user) > maxCommonName {
		return Pair{}, fmt.Errorf("device name %q must make a plain file name of at most %d characters", user, maxCommonName)
	}
	return issueFromCA(dir, makePairPaths(dir, "devices", user), cmp.Or(lifetime, deviceLifetime), &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

func issueFromCA(dir string, pair Pair, lifetime time.Duration, template *x509.Certificate) (Pair, error) {
	files := makePairPaths(dir, "ca")
	ca, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	if err != nil {
		return Pair{}, fmt.Errorf("reading the CA: %w", err)
	}
	if !ca.Leaf.IsCA || time.Now().After(ca.Leaf.NotAfter) {
		return Pair{}, fmt.Errorf("%s is no CA, or has expired", files.CertFile)
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return createPair(pair, &ca, lifetime, template)
}

// createPair generates a key and signs its certificate with ca, or self-signs it
// if ca is nil.
func createPair(pair Pair, ca *tls.Certificate, lifetime time.Duration, template *x509.Certificate) (Pair, error) {
	if lifetime < 0 {
		return Pair{}, fmt.Errorf("the certificate lifetime %v is negative", lifetime)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	now := time.Now().Truncate(time.Second)
	template.NotBefore, template.NotAfter = now.Add(-backdateMargin), now.Add(lifetime)
	template.BasicConstraintsValid = true
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	} else if template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	pair.Expires = template.NotAfter
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return Pair{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	if err := os.MkdirAll(filepath.Dir(pair.KeyFile), 0o700); err != nil {
		return Pair{}, err
	}
	if err := writeNewPEMFile(pair.KeyFile, 0o600, "PRIVATE KEY", keyDER); err != nil {
		return Pair{}, err
	}
	if err := writeNewPEMFile(pair.CertFile, 0o644, "CERTIFICATE", certDER); err != nil {
		return Pair{}, errors.Join(err, os.Remove(pair.KeyFile))
	}
	return pair, nil
}

func writeNewPEMFile(path string, mode os.FileMode, kind string, der []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err := errors.Join(pem.Encode(f, &pem.Block{Type: kind, Bytes: der}), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
