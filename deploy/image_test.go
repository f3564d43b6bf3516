//go:build interop

package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// readInstruction returns the rest of the Dockerfile's line that starts with name.
func readInstruction(t *testing.T, name string) string {
	t.Helper()
	_, rest, found := strings.Cut(readFile(t, "container/Dockerfile"), "\n"+name+" ")
	if !found {
		t.Fatalf("the Dockerfile has no %s instruction", name)
	}
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// readInstructionArguments returns the JSON array at the end of the Dockerfile instruction name.
func readInstructionArguments(t *testing.T, name string) (args []string) {
	t.Helper()
	_, list, _ := strings.Cut(readInstruction(t, name), "[")
	must.NoError(t, json.Unmarshal([]byte("["+list), &args))
	return args
}

// A chroot replaces the container engine, with the user, environment and commands of the
// Dockerfile.
func TestContainerImageInChroot(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	must.NoError(t, os.Chmod(root, 0o755))
	harness.Run(t, harness.Command(t, "tar", "-xf", findReleaseArtifact(t, "image/amd64.tar"), "-C", root))
	must.NoError(t, os.MkdirAll(filepath.Join(root, "run/secrets"), 0o755))
	must.NoError(t, os.WriteFile(filepath.Join(root, "run/secrets/password"), []byte(password+"\n"), 0o644))
	if strings.HasPrefix(readInstruction(t, "USER"), "0") {
		t.Error("the image runs as root")
	}
	newChrootCommand := func(args ...string) *exec.Cmd {
		cmd := harness.Command(t, "chroot", append([]string{"--userspec=" + readInstruction(t, "USER"), root}, args...)...)
		cmd.Env = append(strings.Fields(readInstruction(t, "ENV")), "WRENMQ_FIRST_USER="+user, "WRENMQ_FIRST_PASSWORD_FILE=/run/secrets/password")
		return cmd
	}
	newEntrypointCommand := func(args ...string) *exec.Cmd {
		return newChrootCommand(slices.Concat(readInstructionArguments(t, "ENTRYPOINT"), args)...)
	}
	broker := &installation{
		newServeCommand: func() *exec.Cmd { return newEntrypointCommand(readInstructionArguments(t, "CMD")...) },
		newCLICommand:   newEntrypointCommand,
	}

	broker.runSmokeTest(t)
	if status := harness.Start(t, newChrootCommand(readInstructionArguments(t, "HEALTHCHECK")...)).WaitForExit(t); status != 1 {
		t.Errorf("the health check of a stopped broker exited with status %d, expected 1", status)
	}
	broker.start(t)
	harness.Run(t, newChrootCommand(readInstructionArguments(t, "HEALTHCHECK")...))
}
