package cli

import (
	"path/filepath"
	"testing"
)

func TestRecreatedUserRequiresNewCertificate(t *testing.T) {
	s, directory := startBroker(t), t.TempDir()
	s.expectOutput("cert ca --dir " + directory)
	s.expectOutput("cert device s7 s8 --dir " + directory)
	file := filepath.Join(directory, "devices", "s7.crt")
	s.expectOutput("user add s7 --no-password")
	s.expectOutput("user show s7", "Certificate any with this common name")
	s.expectOutput("user delete s7")

	s.expectOutput("user add s7 --no-password", "Next: wrenmq user certificate s7 FILE")
	s.expectError("user certificate s7", "give either")
	s.expectError("user certificate s7 --any", "stay revoked")
	s.expectError("user certificate s7 "+filepath.Join(directory, "devices", "s8.crt"), `common name "s8"`)
	s.expectError("user certificate s7 "+filepath.Join(directory, "devices", "s7.key"), "no PEM certificate")
	s.expectOutput("user certificate s7 "+file, "only SHA-256")
	s.expectOutput("user delete s7")
	s.expectError("user add s7 --no-password --certificate "+file, "belonged to a deleted user")

	s.withStdin("secret").expectOutput("user add s8 --password-stdin --certificate " + filepath.Join(directory, "devices", "s8.crt"))
	s.expectOutput("user show s8", "Certificate only SHA-256")
	s.expectOutput("user certificate s8 --none")
	s.expectOutput("user show s8", "Certificate none")
}
