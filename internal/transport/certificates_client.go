package transport

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// clientVerifier verifies client certificates against the authorities and the
// revocation lists of one PEM file. It is immutable.
//
// It takes the place of crypto/tls's verification, which knows no revocation
// lists, and refuses every certificate while this machine's clock is behind.
type clientVerifier struct {
	authorities []*x509.Certificate
	roots       *x509.CertPool
	// digest identifies the set of authorities.
	digest [sha256.Size]byte
	// revokedBy maps the bytes of a serial number to the issuers that revoked it.
	revokedBy map[string][]string
	// earliestNow is a time that is known to have passed, whatever the clock says.
	earliestNow time.Time
}

func loadClientVerifier(path string, earliestNow time.Time, log zerolog.Logger) (*clientVerifier, error) {
	text, err := textfile.ReadPEM(path)
	if err != nil {
		return nil, err
	}
	v := &clientVerifier{roots: x509.NewCertPool(), revokedBy: map[string][]string{}, earliestNow: earliestNow}
	var listIssuers []string
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		switch block.Type {
		case "CERTIFICATE":
			authority, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				log.Warn().Err(err).Str("file", path).Msg("ignoring a client CA certificate that cannot be parsed")
				continue
			}
			v.authorities = append(v.authorities, authority)
		case "X509 CRL":
			issuer, err := v.addRevocationList(block.Bytes)
			if err != nil {
				return nil, fmt.Errorf("revocation list %d: %w", len(listIssuers)+1, err)
			}
			listIssuers = append(listIssuers, issuer)
		}
	}
	if v.authorities == nil {
		return nil, errors.New("the file holds no PEM certificate")
	}
	for _, issuer := range listIssuers {
		if !slices.ContainsFunc(v.authorities, func(authority *x509.Certificate) bool { return authority.Subject.String() == issuer }) {
			log.Warn().Str("file", path).Str("issuer", issuer).Msg("a revocation list is from none of the file's authorities, so it applies only if its issuer is an intermediate CA")
		}
	}
	v.authorities = slices.DeleteFunc(v.authorities, v.isRevoked)
	hash := sha256.New()
	for _, authority := range v.authorities {
		v.roots.AddCert(authority)
		hash.Write(authority.Raw)
	}
	hash.Sum(v.digest[:0])
	return v, nil
}

// addRevocationList checks neither the list's signature, because the operator's
// file is as trusted as the authorities in it, nor its dates, because a
// certificate stays revoked when its list is overdue.
func (v *clientVerifier) addRevocationList(der []byte) (issuer string, err error) {
	list, err := x509.ParseDERCRL(der) //nolint:staticcheck // ParseRevocationList rejects version 1, which openssl ca writes by default
	if err != nil {
		return "", err
	}
	var name pkix.Name
	name.FillFromRDNSequence(&list.TBSCertList.Issuer)
	issuer = name.String()
	for _, entry := range list.TBSCertList.RevokedCertificates {
		serial := string(entry.SerialNumber.Bytes())
		v.revokedBy[serial] = append(v.revokedBy[serial], issuer)
	}
	return issuer, nil
}

func (v *clientVerifier) isRevoked(certificate *x509.Certificate) bool {
	issuers := v.revokedBy[string(certificate.SerialNumber.Bytes())]
	return issuers != nil && slices.Contains(issuers, certificate.Issuer.String())
}

func (v *clientVerifier) checkRevocation(chain []*x509.Certificate) error {
	if i := slices.IndexFunc(chain, v.isRevoked); i >= 0 {
		return fmt.Errorf("the certificate of %q with serial number %X is revoked", chain[i].Subject.CommonName, chain[i].SerialNumber)
	}
	return nil
}

// verifyConnection verifies the client's chain, except for revocation.
func (v *clientVerifier) verifyConnection(state tls.ConnectionState) error {
	chain := state.PeerCertificates
	if len(chain) == 0 {
		return nil // tls.Config.ClientAuth says whether a certificate is required
	}
	// A certificate from the future shows that the clock is behind. A later time
	// cannot make an expired certificate valid, so the client gains nothing by it.
	now := findLatestNotBefore(time.Now(), chain)
	if now.Before(v.earliestNow) {
		now = v.earliestNow
	}
	// The ticket keys depend on v.digest, so a resumed session's chain has been
	// verified against the same authorities.
	isExpired := func(certificate *x509.Certificate) bool { return now.After(certificate.NotAfter) }
	if state.DidResume && !slices.ContainsFunc(chain, isExpired) && !slices.ContainsFunc(v.authorities, isExpired) {
		return nil
	}
	if err := v.verifyChain(chain, now); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func (v *clientVerifier) verifyChain(chain []*x509.Certificate, now time.Time) error {
	options := x509.VerifyOptions{
		Roots: v.roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	if err == nil {
		return nil
	}
	for _, authority := range v.authorities { // one may have been renewed after it signed the chain
		if authority.NotBefore.After(now) {
			options.CurrentTime = authority.NotBefore
			if _, retryErr := chain[0].Verify(options); retryErr == nil {
				return nil
			}
		}
	}
	return err
}

// findLatestNotBefore returns the latest of start and the certificates' NotBefore.
func findLatestNotBefore(start time.Time, certificates []*x509.Certificate) time.Time {
	for _, certificate := range certificates {
		if certificate.NotBefore.After(start) {
			start = certificate.NotBefore
		}
	}
	return start
}

// CloseRevokedConnections closes the connections whose client certificate is on a
// current revocation list. Call it after [Certificates.Reload]. It returns at
// once, and the event loops do the work.
func (s *Server) CloseRevokedConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range slices.Concat(s.native.loops, s.portable.loops) {
		l.postTask(l.closeRevokedConnections)
	}
}

func (l *loop) closeRevokedConnections() {
	for _, c := range l.conns {
		if c == nil || c.stack == nil || c.stack.tls == nil || !c.stack.tls.established {
			continue
		}
		verifier := c.stack.tls.listener.Certificates.verifier.Load()
		if verifier == nil || len(verifier.revokedBy) == 0 {
			continue
		}
		if err := verifier.checkRevocation(c.TLS().PeerCertificates); err != nil {
			l.beginClose(c, err)
		}
	}
}
