//go:build interop

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// overlayRoot is the root directory of a temporary overlay of the host's file system. It is mounted
// in a private mount namespace, so no change outlives the test. Its /run is empty, so the package
// scripts detect no running systemd and start no service.
type overlayRoot string

func mountOverlayRoot(t *testing.T) overlayRoot {
	const script = `mount -t tmpfs tmpfs "$1"; cd "$1"; mkdir upper work root
		mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
		mount -t tmpfs tmpfs root/run; mount --rbind /dev root/dev; mount --rbind /proc root/proc
		echo mounted; exec sleep infinity`
	dir := t.TempDir()
	namespaceProcess := harness.Start(t, harness.Command(t, "unshare", "--mount", "sh", "-ec", script, "sh", dir))
	namespaceProcess.WaitForOutput(t, "mounted\n")
	return overlayRoot(fmt.Sprintf("/proc/%d/root%s/root", namespaceProcess.PID(), dir))
}

func (m overlayRoot) resolvePath(name string) string { return filepath.Join(string(m), name) }

func (m overlayRoot) newCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := harness.Command(t, "chroot", append([]string{string(m)}, args...)...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	return cmd
}

func (m overlayRoot) runShell(t *testing.T, script string) string {
	t.Helper()
	return harness.Run(t, m.newCommand(t, "sh", "-exc", script))
}

func TestDebianPackage(t *testing.T) {
	t.Parallel()
	root := mountOverlayRoot(t)
	harness.Run(t, harness.Command(t, "cp", findReleaseArtifact(t, "wrenmq_*_amd64.deb"), root.resolvePath("run/wrenmq.deb")))
	root.runShell(t, `dpkg --install /run/wrenmq.deb
		test "$(stat -c '%U:%G %a' /etc/wrenmq/wrenmq.toml)" = 'root:wrenmq 640'
		test -L /etc/systemd/system/multi-user.target.wants/wrenmq.service
		bash -n /usr/share/bash-completion/completions/wrenmq`)
	if warnings := harness.Run(t, root.newCommand(t, "systemd-analyze", "verify", "/lib/systemd/system/wrenmq.service")); strings.Contains(warnings, "wrenmq") {
		t.Error(warnings)
	}

	unit := readFile(t, root.resolvePath("lib/systemd/system/wrenmq.service"))
	getUnitSetting := func(key string) string {
		return regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(unit)[1]
	}
	broker := &installation{
		newServeCommand: func() *exec.Cmd {
			setprivArgs := []string{
				"setpriv", "--reuid", getUnitSetting("User"), "--regid", getUnitSetting("Group"), "--clear-groups",
				"--pdeathsig", "keep", "env", "-C", getUnitSetting("WorkingDirectory"),
			}
			cmd := root.newCommand(t, append(setprivArgs, strings.Fields(getUnitSetting("ExecStart"))...)...)
			cmd.Env = append(cmd.Env, makeFirstUserEnv()...)
			return cmd
		},
		newCLICommand: func(args ...string) *exec.Cmd { return root.newCommand(t, append([]string{"wrenmq"}, args...)...) },
	}
	broker.runSmokeTest(t)

	// Simulate an upgrade that ships a new wrenmq.toml after the operator has edited the installed
	// one.
	const editedConfig = "data_dir = \"/var/lib/wrenmq\"\nlog_level = \"debug\"\n"
	must.NoError(t, os.WriteFile(root.resolvePath("etc/wrenmq/wrenmq.toml"), []byte(editedConfig), 0))
	root.runShell(t, `cd /run; dpkg-deb --raw-extract wrenmq.deb next
		sed -i 's/^Version: /&1:/' next/DEBIAN/control
		echo '## A new setting.' >>next/etc/wrenmq/wrenmq.toml
		dpkg-deb -Znone --build next; dpkg --force-confdef --install next.deb`)
	if actual := readFile(t, root.resolvePath("etc/wrenmq/wrenmq.toml")); actual != editedConfig {
		t.Errorf("wrenmq.toml after the upgrade:\n%s\nexpected:\n%s", actual, editedConfig)
	}

	root.runShell(t, `dpkg --remove wrenmq; test ! -e /usr/bin/wrenmq; test -e /etc/wrenmq/wrenmq.toml
		dpkg --purge wrenmq; test ! -e /etc/wrenmq; test ! -L /etc/systemd/system/multi-user.target.wants/wrenmq.service
		dpkg --install /run/wrenmq.deb`)
	broker.start(t)
	if _, err := broker.openAMQPChannel(t).QueueDeclarePassive("readings", true, false, false, false, nil); err != nil {
		t.Errorf("queue readings is missing after purge and reinstall: %v", err)
	}
}
