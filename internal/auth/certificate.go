package auth

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// A certificate names its user only by the common name, so it cannot tell a
// deleted user from a new one of the same name, and its dates are of no use on a
// gateway with a wrong clock. Deleting a user therefore retires the name: a later
// user of that name logs in only by certificates that were pinned by fingerprint.

// CertificateLogin says which certificates log in as a user. Each must also be
// verified by TLS and have the user's name as its common name.
type CertificateLogin struct {
	Enabled bool `json:"enabled"`
	// Fingerprints, if there are any, are those of the only certificates accepted.
	Fingerprints []string `json:"fingerprints,omitempty"`
}

// Fingerprint returns the SHA-256 digest of a certificate, in hexadecimal.
func Fingerprint(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(sum[:])
}

// These immutable values are shared by all users without fingerprints.
var (
	noCertificate  = &CertificateLogin{}
	anyCertificate = &CertificateLogin{Enabled: true}
)

// normalize returns an immutable copy with the fingerprints in the form of
// Fingerprint. It also accepts OpenSSL's form, in upper case with colons.
func (c *CertificateLogin) normalize() (*CertificateLogin, error) {
	switch {
	case !c.Enabled:
		return noCertificate, nil
	case len(c.Fingerprints) == 0:
		return anyCertificate, nil
	}
	var fingerprints []string
	for _, text := range c.Fingerprints {
		sum, err := hex.DecodeString(strings.ReplaceAll(text, ":", ""))
		if err != nil || len(sum) != sha256.Size {
			return nil, fmt.Errorf("certificate fingerprint %q is not a SHA-256 digest of %d hexadecimal digits", monitor.TruncateText(text), 2*sha256.Size)
		}
		fingerprints = append(fingerprints, hex.EncodeToString(sum))
	}
	return &CertificateLogin{Enabled: true, Fingerprints: removeDuplicates(fingerprints)}, nil
}

func (c *CertificateLogin) accepts(fingerprint string) bool {
	return c.Enabled && (c.Fingerprints == nil || slices.Contains(c.Fingerprints, fingerprint))
}

// includes reports whether c accepts every certificate that other accepts.
func (c *CertificateLogin) includes(other *CertificateLogin) bool {
	if other == anyCertificate {
		return c == anyCertificate
	}
	return !slices.ContainsFunc(other.Fingerprints, func(fingerprint string) bool { return !c.accepts(fingerprint) })
}

// The stored states of certificate login. Format 1 has no such field.
const (
	certificateLoginUnset = iota
	certificateLoginOff
	certificateLoginOn
)

func appendCertificateLogin(record []byte, c *CertificateLogin) []byte {
	state := uint64(certificateLoginOff)
	if c.Enabled {
		state = certificateLoginOn
	}
	return varint.AppendBytes(varint.Append(record, state), strings.Join(c.Fingerprints, " "))
}

// readCertificateLogin gives a record of format 1 certificate login only if the
// user has no password.
func readCertificateLogin(reader *varint.Reader, hasPassword bool) *CertificateLogin {
	state := reader.OptionalUint()
	stored := CertificateLogin{
		Enabled:      state == certificateLoginOn || state == certificateLoginUnset && !hasPassword,
		Fingerprints: strings.Fields(string(reader.OptionalBytes())),
	}
	login, err := stored.normalize()
	if err != nil {
		return noCertificate
	}
	return login
}

// shortenFingerprint returns the first 64 bits of a normalized fingerprint, which
// are enough to recognize a revoked certificate.
func shortenFingerprint(fingerprint string) uint64 {
	sum, _ := hex.DecodeString(fingerprint) // normalized, so it is valid
	return binary.BigEndian.Uint64(sum)
}

// loginByCertificate logs in the user whom a verified certificate names.
func (a *Authority) loginByCertificate(certificate *x509.Certificate) (Grant, error) {
	grant, err := a.loginByName(certificate.Subject.CommonName, "the certificate's common name")
	if err != nil {
		return Grant{}, err
	}
	// The grant's generation was read first, so a concurrent change invalidates it.
	u, fingerprint := grant.User, Fingerprint(certificate)
	switch login := u.certificateLogin.Load(); {
	case !login.Enabled:
		return Grant{}, newLoginError(ErrNotAuthorized, fmt.Sprintf("certificate login is off for user %q; see `wrenmq user certificate --help`", u.name))
	case !login.accepts(fingerprint):
		return Grant{}, newLoginError(ErrNotAuthorized, fmt.Sprintf("the certificate with fingerprint %s is not pinned for user %q", fingerprint, u.name))
	}
	u.lastCertificate.Store(shortenFingerprint(fingerprint))
	return grant, nil
}

// CheckCertificateLogin returns the error with which an edit would refuse to give
// login to the user of that name.
func (a *Authority) CheckCertificateLogin(name string, login CertificateLogin) error {
	normalized, err := login.normalize()
	if err != nil {
		return err
	}
	retired, isRetired := a.lookUpRetiredName(name)
	return checkRevocation(normalized, retired.certificates, isRetired)
}

func checkRevocation(login *CertificateLogin, revoked []uint64, isRetired bool) error {
	if isRetired && login == anyCertificate {
		return fmt.Errorf("a deleted user had this name and its certificates stay revoked, so pin the new one with %s", pinCommand)
	}
	for _, fingerprint := range login.Fingerprints {
		if slices.Contains(revoked, shortenFingerprint(fingerprint)) {
			return fmt.Errorf("the certificate with fingerprint %s belonged to a deleted user and stays revoked; issue a new one", fingerprint)
		}
	}
	return nil
}

const pinCommand = "`wrenmq user certificate USER FILE`"

// resolveCertificateLogin returns the validated certificate login of a draft.
func (e *Edit) resolveCertificateLogin(d *draft) (*CertificateLogin, error) {
	retired, isRetired := e.authority.retiredNames[d.Name]
	revoked := retired.certificates
	if previous := e.authority.byName[d.Name]; previous != nil && previous != d.user { // deleted by this edit
		revoked, isRetired = slices.Concat(revoked, previous.listKnownCertificates()), true
	}
	switch {
	case d.CertificateLogin != nil:
		login, err := d.CertificateLogin.normalize()
		if err != nil {
			return nil, err
		}
		return login, checkRevocation(login, revoked, isRetired)
	case d.user != nil:
		return d.user.certificateLogin.Load(), nil
	case d.PasswordHash == "" && !isRetired:
		return anyCertificate, nil
	}
	return noCertificate, nil
}

// listKnownCertificates returns the short fingerprints of the user's pinned
// certificates, and of the one that last logged in since start-up.
func (u *User) listKnownCertificates() []uint64 {
	var known []uint64
	for _, fingerprint := range u.certificateLogin.Load().Fingerprints {
		known = append(known, shortenFingerprint(fingerprint))
	}
	if last := u.lastCertificate.Load(); last != 0 {
		known = append(known, last)
	}
	return known
}
