//go:build interop

package harness

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

const installHint = "run .ci/install-interop"

// FindTool returns the path of name, such as "node/node_modules", in the tools cache that
// .ci/install-interop populates. WRENMQ_CI_TOOLS overrides the cache directory.
func FindTool(t testing.TB, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must.NoError(t, err)
	return RequireFile(t, filepath.Join(cmp.Or(os.Getenv("WRENMQ_CI_TOOLS"), filepath.Join(cache, "wrenmq-ci")), name))
}

// RequireFile returns path, and fails the test if it does not exist.
func RequireFile(t testing.TB, path string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: %s", err, installHint)
	}
	return path
}

// Command is exec.Command for a program that must be installed.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		t.Fatalf("%v: %s", err, installHint)
	}
	return exec.Command(path, args...)
}

// PythonCommand returns a command for /usr/bin/python3, since another interpreter on PATH may not see
// Debian's packages. It fails the test if module is not installed.
func PythonCommand(t testing.TB, module string, args ...string) *exec.Cmd {
	t.Helper()
	RequireFile(t, "/usr/lib/python3/dist-packages/"+module)
	return Command(t, "/usr/bin/python3", append([]string{"-B", "-u"}, args...)...)
}

// WriteFile writes content to a new file in dir and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
