package transport

import (
	"crypto/tls"
	"slices"
	"time"
)

func (c *Certificates) currentPairs() []tls.Certificate {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pairs
}

// ServerOnly returns settings for a listener outside this package. They follow
// Reload, and ask no client for a certificate.
func (c *Certificates) ServerOnly() *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS12,
		CipherSuites: modernSuites,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return newCertificateSelector(c.currentPairs())(hello)
		},
	}
}

// Expires returns when the first of the certificates expires.
func (c *Certificates) Expires() time.Time {
	return slices.MinFunc(c.currentPairs(), func(a, b tls.Certificate) int { return a.Leaf.NotAfter.Compare(b.Leaf.NotAfter) }).Leaf.NotAfter
}
