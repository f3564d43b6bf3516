package transport

import (
	"cmp"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// The cipher suites of TLS 1.2. Those of 1.3 are fixed.
var (
	modernSuites = []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
		tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
	}
	legacySuites = append(slices.Clone(modernSuites),
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,
		tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA,
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA, tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	)
)

// KeyPair names the PEM files of a certificate chain and its private key.
type KeyPair struct {
	CertFile, KeyFile string
}

// CertificateOptions say where [Certificates] come from.
type CertificateOptions struct {
	// Pairs holds at least one pair. A client gets the first that it supports, except
	// that RSA pairs come last because their signatures are slow.
	Pairs []KeyPair
	// ClientCAFile, if set, names the PEM file of the authorities whose client
	// certificates are asked for and accepted, and of their revocation lists.
	ClientCAFile string
	// RequireClientCert refuses clients that show no certificate.
	RequireClientCert bool
	// TicketKeyFile, if set, is where the keys of session tickets are kept, so that
	// clients can resume after a restart. Only its owner can read it.
	TicketKeyFile string
}

// Certificates is the server's identity in TLS, which listeners may share. It is
// safe for concurrent use.
type Certificates struct {
	options CertificateOptions
	log     zerolog.Logger
	// verifier is nil without a client CA. It is stored under mu.
	verifier atomic.Pointer[clientVerifier]

	mu             sync.Mutex
	modern, legacy *tls.Config
	pairs          []tls.Certificate
	tickets        ticketKeys
}

// LoadCertificates reads the files that the options name.
func LoadCertificates(options CertificateOptions, log zerolog.Logger) (*Certificates, error) {
	if len(options.Pairs) == 0 {
		return nil, errors.New("TLS needs a certificate and its key")
	}
	if options.RequireClientCert && options.ClientCAFile == "" {
		return nil, errors.New("client certificates can be required only with a client CA")
	}
	c := &Certificates{options: options, log: log, tickets: loadTicketKeys(options.TicketKeyFile, log)}
	if err := c.Reload(); err != nil {
		return nil, err
	}
	return c, nil
}

// Reload reads the files again, for later handshakes. If one of them is invalid,
// the previous configuration stays in effect.
func (c *Certificates) Reload() error {
	var preferred, rsaPairs []tls.Certificate
	for _, files := range c.options.Pairs {
		pair, err := files.load()
		if err != nil {
			return fmt.Errorf("load the certificate %s with the key %s: %w", files.CertFile, files.KeyFile, err)
		}
		if _, isRSA := pair.PrivateKey.(*rsa.PrivateKey); isRSA {
			rsaPairs = append(rsaPairs, pair)
		} else {
			preferred = append(preferred, pair)
		}
	}
	pairs := append(preferred, rsaPairs...)
	modern := &tls.Config{
		MinVersion:                  tls.VersionTLS12,
		CipherSuites:                modernSuites,
		GetCertificate:              newCertificateSelector(pairs),
		DynamicRecordSizingDisabled: true,
	}
	verifier, err := c.configureClientAuth(modern, pairs)
	if err != nil {
		return fmt.Errorf("load the client CA %s: %w", c.options.ClientCAFile, err)
	}
	legacy := modern.Clone()
	legacy.CipherSuites = legacySuites

	c.mu.Lock()
	defer c.mu.Unlock()
	c.modern, c.legacy = modern, legacy
	c.pairs = pairs
	c.verifier.Store(verifier)
	c.tickets.rotate()
	c.applyTicketKeys()
	return nil
}

// configureClientAuth returns a nil verifier if no client CA is set. The start of
// the server's own certificates is a time that has passed, whatever the clock says.
func (c *Certificates) configureClientAuth(config *tls.Config, pairs []tls.Certificate) (*clientVerifier, error) {
	if c.options.ClientCAFile == "" {
		return nil, nil
	}
	oldest := slices.MinFunc(pairs, func(a, b tls.Certificate) int { return a.Leaf.NotBefore.Compare(b.Leaf.NotBefore) })
	verifier, err := loadClientVerifier(c.options.ClientCAFile, oldest.Leaf.NotBefore, c.log)
	if err != nil {
		return nil, err
	}
	// A handshake that began before a reload gets the new revocation lists.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return cmp.Or(c.verifier.Load().checkRevocation(state.PeerCertificates), verifier.verifyConnection(state))
	}
	config.ClientCAs = verifier.roots // named in the certificate request
	config.ClientAuth = tls.RequestClientCert
	if c.options.RequireClientCert {
		config.ClientAuth = tls.RequireAnyClientCert
	}
	return verifier, nil
}

// selectConfig is called by handshake workers and never by an event loop, since it
// may write the ticket key file.
func (c *Certificates) selectConfig(legacy bool) *tls.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tickets.rotate() {
		c.applyTicketKeys()
	}
	if legacy {
		return c.legacy
	}
	return c.modern
}

// applyTicketKeys binds the tickets to the set of client authorities, so that no
// session resumes after the authority that verified it has been removed.
func (c *Certificates) applyTicketKeys() {
	keys := slices.Clone(c.tickets.Keys)
	if verifier := c.verifier.Load(); verifier != nil {
		for i := range keys {
			keys[i] = sha256.Sum256(slices.Concat(keys[i][:], verifier.digest[:]))
		}
	}
	c.modern.SetSessionTicketKeys(keys)
	c.legacy.SetSessionTicketKeys(keys)
}

// newCertificateSelector prefers a pair for the server name that the client
// requested, and otherwise selects one whose algorithms the client supports.
func newCertificateSelector(pairs []tls.Certificate) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		nameless := *hello
		nameless.ServerName = ""
		for _, asked := range []*tls.ClientHelloInfo{hello, &nameless} {
			for i := range pairs {
				if asked.SupportsCertificate(&pairs[i]) == nil {
					return &pairs[i], nil
				}
			}
		}
		return &pairs[len(pairs)-1], nil
	}
}

func (p KeyPair) load() (tls.Certificate, error) {
	chain, chainErr := textfile.ReadPEM(p.CertFile)
	key, keyErr := textfile.ReadPEM(p.KeyFile)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(chain, key)
}
