package cli

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/textfile"
	"github.com/wrenmq/wrenmq/server/management/api"
)

func newUserCertificateCommand() *cobra.Command {
	cmd := newUserSubcommand("certificate USER [FILE...]", `Choose which client certificates log in as a user.
Name their PEM files, or give --any or --none. Each must be from tls_client_ca and
have the user's name as its common name. If a certificate that could log in no
longer can, the user's connections close.`, `wrenmq user certificate sensor-7 certs/devices/sensor-7.crt
wrenmq user certificate sensor-7 --any
wrenmq user certificate alice --none`, setUserCertificates)
	cmd.Flags().Bool("any", false, "accept every certificate with the user's name")
	cmd.Flags().Bool("none", false, "accept no certificate")
	cmd.MarkFlagsMutuallyExclusive("any", "none")
	return cmd
}

func setUserCertificates(r invocation, userPath string) error {
	name, files := r.args[0], r.args[1:]
	if hasFlag := r.getBoolFlag("any") || r.getBoolFlag("none"); hasFlag == (len(files) > 0) {
		return errors.New("give either certificate files, --any or --none")
	}
	fingerprints, err := r.readFingerprints(name, files)
	if err != nil {
		return err
	}
	user := api.User{CertificateLogin: !r.getBoolFlag("none"), CertificateFingerprints: fingerprints}
	change := api.UserChange{CertificateLogin: &user.CertificateLogin, CertificateFingerprints: &fingerprints}
	return r.applyChange(newRequest(http.MethodPatch, userPath, change), "Certificate login of %s: %s.", name, describeCertificateLogin(user))
}

// readFingerprints returns the fingerprint of the first certificate in each file.
// The result is not nil, so that JSON encodes it as a list.
func (r invocation) readFingerprints(user string, files []string) ([]string, error) {
	fingerprints := []string{}
	for _, file := range files {
		content, err := r.readFile(file)
		if err != nil {
			return nil, err
		}
		certificate, err := parseFirstCertificate(textfile.Decode(content))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if commonName := certificate.Subject.CommonName; commonName != user {
			return nil, fmt.Errorf("%s has the common name %q, so it cannot log in as %q", file, commonName, user)
		}
		fingerprints = append(fingerprints, auth.Fingerprint(certificate))
	}
	return fingerprints, nil
}

func parseFirstCertificate(text []byte) (*x509.Certificate, error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("the file holds no PEM certificate")
}

func describeCertificateLogin(user api.User) string {
	switch {
	case !user.CertificateLogin:
		return "none"
	case len(user.CertificateFingerprints) == 0:
		return "any with this common name"
	}
	return "only SHA-256 " + joinNames(user.CertificateFingerprints)
}

// warnIfNoCertificateLogin prints a notice if --no-password left a user who cannot log
// in by certificate either.
func (r invocation) warnIfNoCertificateLogin(name string) {
	var user api.User
	if r.getBoolFlag("no-password") && r.fetchJSON(newGetRequest(buildPath("users", name)), &user) == nil && !user.CertificateLogin {
		r.printNotice("No certificate logs in as %s, since the name has had a password or a deleted user. Next: wrenmq user certificate %s FILE", name, name)
	}
}
