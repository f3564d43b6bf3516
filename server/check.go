package server

import (
	"fmt"
	"os"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/management"
)

// CheckFiles loads and validates the files that settings refer to, as Start does.
func CheckFiles(settings *config.Config) error {
	if _, err := loadJWT(settings.JWT); err != nil {
		return err
	}
	if o := getCertificateOptions(settings); o.Pairs != nil {
		if _, err := transport.LoadCertificates(o, zerolog.Nop()); err != nil {
			return err
		}
	}
	return withDefinitions(settings, management.CheckDefinitions)
}

// loadJWT returns nil if tokens are not in use.
func loadJWT(settings config.JWT) (*auth.JWT, error) {
	options := auth.JWTOptions{Algorithm: settings.Algorithm, Audience: settings.Audience, Issuer: settings.Issuer, Leeway: settings.Leeway.Duration}
	for _, path := range settings.AllKeyFiles() {
		key, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("jwt: %w", err)
		}
		options.Keys = append(options.Keys, key)
	}
	if options.Keys == nil {
		return nil, nil
	}
	verifier, err := auth.NewJWTWithOptions(options)
	if err != nil {
		return nil, fmt.Errorf("jwt: %w", err)
	}
	return verifier, nil
}

func getCertificateOptions(settings *config.Config) transport.CertificateOptions {
	o := transport.CertificateOptions{ClientCAFile: settings.TLSClientCA}
	for _, pair := range settings.KeyPairs() {
		o.Pairs = append(o.Pairs, transport.KeyPair{CertFile: pair.Cert, KeyFile: pair.Key})
	}
	return o
}

// withDefinitions calls use with the text of the definitions file, if there is one.
func withDefinitions(settings *config.Config, use func([]byte) error) error {
	if settings.Definitions == "" {
		return nil
	}
	text, err := os.ReadFile(settings.Definitions)
	if err == nil {
		err = use(text)
	}
	if err != nil {
		return fmt.Errorf("definitions file %s: %w", settings.Definitions, err)
	}
	return nil
}
