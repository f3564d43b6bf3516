package server

import (
	"crypto/tls"
	"fmt"
	"path/filepath"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/auth/certs"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/config"
)

// servesHTTPS reports whether l is a management listener that must encrypt its
// users' passwords.
func (s *Server) servesHTTPS(l boundListener) bool {
	return l.Protocol == config.HTTP && !l.address.Addr().IsLoopback() && !l.Plaintext
}

// loadManagementTLS returns the configured certificates, or else a self-signed one.
func (s *Server) loadManagementTLS() (*tls.Config, error) {
	if len(s.settings.KeyPairs()) > 0 {
		certificates, err := s.loadCertificates(false)
		if err != nil {
			return nil, err
		}
		return certificates.ServerOnly(), nil
	}
	path := filepath.Join(s.settings.DataDir, store.ManagementKeyFile)
	pair, err := certs.LoadSelfSigned(path)
	if err != nil {
		if pair, err = certs.NewSelfSigned(); err != nil {
			return nil, fmt.Errorf("create a self-signed certificate: %w", err)
		}
		if err := certs.SaveSelfSigned(path, pair); err != nil { // a full disk must not stop the start
			s.Monitor.Log.Warn().Err(err).Msg("cannot save the management listener's certificate, so the next start creates another")
		}
	}
	s.Monitor.Log.Info().Str("sha256_fingerprint", auth.Fingerprint(pair.Leaf)).
		Msg("the management listener is not on loopback and tls_cert is not set, so it serves HTTPS with a self-signed certificate")
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}, nil
}
