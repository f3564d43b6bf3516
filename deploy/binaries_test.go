//go:build interop

package deploy

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// findReleaseArtifact returns the one path in dist that matches a pattern.
func findReleaseArtifact(t *testing.T, pattern string) string {
	t.Helper()
	dist, err := filepath.Abs("../dist")
	must.NoError(t, err)
	paths, err := filepath.Glob(filepath.Join(dist, pattern))
	if len(paths) != 1 {
		t.Fatalf("%d paths in dist match %s (glob error: %v), expected 1: run deploy/release", len(paths), pattern, err)
	}
	return paths[0]
}

func setWorkingDirectory(dir string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = dir
	return cmd
}

// newLocalInstallation runs program in an empty working directory, with the default data directory.
func newLocalInstallation(t *testing.T, program string, leadingArgs ...string) *installation {
	dir := t.TempDir()
	newCommand := func(args ...string) *exec.Cmd {
		cmd := setWorkingDirectory(dir, harness.Command(t, program, append(leadingArgs, args...)...))
		cmd.Env = makeFirstUserEnv()
		return cmd
	}
	return &installation{newServeCommand: func() *exec.Cmd { return newCommand("serve") }, newCLICommand: newCommand}
}

func TestChecksums(t *testing.T) {
	t.Parallel()
	harness.Run(t, setWorkingDirectory(findReleaseArtifact(t, "."), harness.Command(t, "sha256sum", "--check", "--strict", "SHA256SUMS")))
}

func TestARMArchivesUnderQEMU(t *testing.T) {
	t.Parallel()
	for target, emulator := range map[string][]string{
		"linux-arm64": {"qemu-aarch64-static", "-cpu", "cortex-a53"},
		"linux-armv7": {"qemu-arm-static", "-cpu", "cortex-a7"},
		"linux-armv6": {"qemu-arm-static", "-cpu", "arm1176"},
	} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			archive, dir := findReleaseArtifact(t, "wrenmq-*-"+target+".tar.gz"), t.TempDir()
			harness.Run(t, harness.Command(t, "tar", "-xf", archive, "-C", dir, "--strip-components=1"))
			program := filepath.Join(dir, "wrenmq")
			binary, err := elf.Open(program)
			must.NoError(t, err)
			defer binary.Close()
			if binary.Section(".interp") != nil || binary.Section(".symtab") != nil {
				t.Error("the binary has an .interp or .symtab section, expected it to be static and stripped")
			}
			if !strings.Contains(readFile(t, filepath.Join(dir, "THIRD-PARTY-NOTICES.txt")), "github.com/dgraph-io/badger") {
				t.Error("THIRD-PARTY-NOTICES.txt does not list Badger")
			}

			broker := newLocalInstallation(t, emulator[0], append(emulator[1:], program)...)
			version := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(archive), "wrenmq-"), "-"+target+".tar.gz")
			if actual := harness.Run(t, broker.newCLICommand("--version")); actual != "wrenmq version "+version+"\n" {
				t.Errorf("--version of %s printed %q, expected version %s", archive, actual, version)
			}
			broker.runSmokeTest(t)
		})
	}
}

// The clone contains only committed files.
func TestInstallFromClone(t *testing.T) {
	t.Parallel()
	repository, err := filepath.Abs("..")
	must.NoError(t, err)
	clone, bin := t.TempDir(), t.TempDir()
	harness.Run(t, harness.Command(t, "git", "clone", "--quiet", "--depth=1", "file://"+repository, clone))
	install := setWorkingDirectory(clone, harness.Command(t, "go", "install", "./cmd/wrenmq"))
	install.Env = append(os.Environ(), "GOBIN="+bin)
	output, err := install.CombinedOutput() // With a cold build cache, the build exceeds the timeout of harness.Run.
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	must.NoError(t, os.RemoveAll(clone))
	newLocalInstallation(t, filepath.Join(bin, "wrenmq")).runSmokeTest(t)
}
