package upstream

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/wrenmq/wrenmq/internal/textfile"
	"github.com/wrenmq/wrenmq/internal/transport"
)

// AuthSettings say how an uplink and its upstream authenticate each other. The files
// are read for each connection, so they can be replaced while the broker runs.
type AuthSettings struct {
	// Username and the password apply if the URL has none.
	Username string
	// The password is given literally, in a file, or in an environment variable.
	Password, PasswordFile, PasswordEnv string
	// CAFile holds the certificate authorities to trust instead of the system's.
	CAFile string
	// CertFile and KeyFile hold a client certificate.
	CertFile, KeyFile string
}

// Validate checks the settings against each other and the endpoints. It reads no file.
func (a *AuthSettings) Validate(endpoints []Endpoint) error {
	passwordSources := slices.DeleteFunc([]string{a.Password, a.PasswordFile, a.PasswordEnv}, func(source string) bool { return source == "" })
	switch {
	case len(passwordSources) > 1:
		return errors.New("set only one of password, password_file and password_env")
	case (a.CertFile == "") != (a.KeyFile == ""):
		return errors.New("tls_cert and tls_key go together: set both")
	case a.CAFile+a.CertFile != "" && !slices.ContainsFunc(endpoints, func(e Endpoint) bool { return e.isTLS() }):
		return errors.New("it has TLS settings, but its URLs are not encrypted: use amqps, mqtts or wss")
	}
	return nil
}

// Credentials are AuthSettings resolved for one endpoint.
type Credentials struct {
	Username, Password string
	TLS                *tls.Config
}

// LoadCredentials reads the files and the environment variable that a names.
func (a *AuthSettings) LoadCredentials(endpoint *Endpoint) (Credentials, error) {
	password, err := a.readPassword()
	if err != nil {
		return Credentials{}, err
	}
	tlsConfig, err := a.loadTLSConfig(endpoint.url.Hostname())
	if err != nil {
		return Credentials{}, err
	}
	urlPassword, _ := endpoint.user.Password()
	return Credentials{Username: cmp.Or(endpoint.user.Username(), a.Username), Password: cmp.Or(urlPassword, password), TLS: tlsConfig}, nil
}

func (a *AuthSettings) loadTLSConfig(serverName string) (*tls.Config, error) {
	config := &tls.Config{ServerName: serverName}
	transport.TolerateClockBehind(config)
	if a.CAFile != "" {
		caPEM, err := textfile.ReadPEM(a.CAFile)
		if err != nil {
			return nil, fmt.Errorf("tls_ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(caPEM) {
			return nil, fmt.Errorf("tls_ca: %s holds no PEM certificate", a.CAFile)
		}
	}
	if a.CertFile != "" {
		certPEM, certErr := textfile.ReadPEM(a.CertFile)
		keyPEM, keyErr := textfile.ReadPEM(a.KeyFile)
		certificate, parseErr := tls.X509KeyPair(certPEM, keyPEM)
		if err := cmp.Or(certErr, keyErr, parseErr); err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (a *AuthSettings) readPassword() (string, error) {
	switch {
	case a.PasswordFile != "":
		content, err := os.ReadFile(a.PasswordFile)
		if err != nil {
			return "", fmt.Errorf("password_file: %w", err)
		}
		return textfile.Password(content), nil
	case a.PasswordEnv == "":
		return a.Password, nil
	case os.Getenv(a.PasswordEnv) == "":
		return "", fmt.Errorf("password_env: the environment has no variable %s", a.PasswordEnv)
	default:
		return os.Getenv(a.PasswordEnv), nil
	}
}
