package transport

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"
)

// TolerateClockBehind makes a TLS client accept a server certificate whose
// validity has yet to start by this machine's clock. The chain, the expiry and
// the server name are verified as crypto/tls does, against config.RootCAs and
// config.ServerName.
func TolerateClockBehind(config *tls.Config) {
	config.InsecureSkipVerify = true // VerifyConnection does the verification
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if config.ServerName == "" {
			return errors.New("tls: no server name to verify the certificate against")
		}
		chain := state.PeerCertificates // crypto/tls refuses a server that sends none
		options := x509.VerifyOptions{
			DNSName: config.ServerName, Roots: config.RootCAs, Intermediates: x509.NewCertPool(),
			CurrentTime: findLatestNotBefore(time.Now(), chain),
		}
		for _, intermediate := range chain[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := chain[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return nil
	}
}
