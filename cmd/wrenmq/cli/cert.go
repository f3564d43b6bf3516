package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/internal/auth/certs"
)

func newCertCommand() *cobra.Command {
	var dir string
	var days uint16
	// newIssueCommand returns a command that creates certificates and prints the next step.
	newIssueCommand := func(use, help, example string, create func(invocation, time.Duration) ([]certs.Pair, error), describeNextStep func(certs.Pair) string) *cobra.Command {
		cmd := withJSONFlag(newCommand(use, help, example, func(r invocation) error {
			if _, err := os.Stat(filepath.Join(dir, "ca.crt")); err != nil && r.Name() != "ca" {
				return fmt.Errorf("%s has no certificate authority: create one with `wrenmq cert ca`, or name its directory with --dir", dir)
			}
			pairs, err := create(r, time.Duration(days)*24*time.Hour)
			if r.getBoolFlag("json") && err == nil {
				return writeJSON(r.OutOrStdout(), pairs)
			}
			for _, p := range pairs {
				r.printResult("Wrote %s and %s, valid until %s.", p.CertFile, p.KeyFile, p.Expires.Format(time.DateOnly))
			}
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%w: move or delete the old certificate and key first", err)
			} else if err == nil {
				r.printNotice("%s", describeNextStep(pairs[0]))
			}
			return err
		}))
		cmd.Flags().StringVar(&dir, "dir", "certs", "`directory` of the certificate authority and its certificates")
		cmd.Flags().Uint16Var(&days, "days", 0, "validity period in `days`")
		return cmd
	}
	getCAPath := func() string { return filepath.Join(dir, "ca.crt") }
	return newCommandGroup("cert", "Create certificates for TLS.\nThese commands need no running broker, and overwrite no file.",
		"wrenmq cert ca\nwrenmq cert server gateway.example.com 192.168.1.10\nwrenmq cert device sensor-7",
		newIssueCommand("ca", "Create a certificate authority, by default for 30 years.", "wrenmq cert ca",
			func(_ invocation, lifetime time.Duration) ([]certs.Pair, error) {
				return toPairList(certs.CreateCA(dir, lifetime))
			},
			func(certs.Pair) string {
				return "Give clients " + getCAPath() + " to trust. Next: wrenmq cert server HOST"
			}),
		newIssueCommand("server HOST...", "Create the broker's certificate, by default for 824 days.\nName each host name and address by which clients reach it.",
			"wrenmq cert server gateway.example.com 192.168.1.10",
			func(r invocation, lifetime time.Duration) ([]certs.Pair, error) {
				return toPairList(certs.CreateServer(dir, r.args, lifetime))
			},
			func(p certs.Pair) string {
				return fmt.Sprintf("Next: wrenmq serve --tls-cert %s --tls-key %s --tls-client-ca %s", p.CertFile, p.KeyFile, getCAPath())
			}),
		newIssueCommand("device USER...", "Create a certificate that logs in as a user, by default for 20 years.", "wrenmq cert device sensor-7 sensor-8",
			func(r invocation, lifetime time.Duration) (pairs []certs.Pair, err error) {
				for _, user := range r.args {
					p, err := certs.CreateDevice(dir, user, lifetime)
					if err != nil {
						return pairs, err
					}
					pairs = append(pairs, p)
				}
				return pairs, nil
			},
			func(certs.Pair) string {
				return "Each needs its user: wrenmq user add USER --role device --no-password --certificate " + filepath.Join(dir, "devices", "USER.crt")
			}),
	)
}

func toPairList(p certs.Pair, err error) ([]certs.Pair, error) {
	if err != nil {
		return nil, err
	}
	return []certs.Pair{p}, nil
}
