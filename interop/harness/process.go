//go:build interop

package harness

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

const (
	// waitTimeout bounds every wait for a process. Starting three RabbitMQ nodes on two busy cores
	// takes most of it.
	waitTimeout = 2 * time.Minute
	// loggedTailBytes is the length of the output tail that a failed test logs.
	loggedTailBytes = 4000
)

// Process is a child process whose stdout and stderr are captured in one buffer.
type Process struct {
	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
}

// Start runs cmd in the background. Test cleanup kills its process group and, if the test failed,
// logs the tail of its output.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	// Pdeathsig covers a test binary that panics or times out, when no cleanup runs.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	must.NoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // ProcessState holds the exit status.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			output := p.Output()
			t.Logf("output of %s:\n%s", p.programName(), output[max(0, len(output)-loggedTailBytes):])
		}
	})
	return p
}

// Run runs cmd, requires exit status 0, and returns the output.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	return Start(t, cmd).Wait(t)
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns the output captured so far.
func (p *Process) Output() string { return p.output.String() }

// Signal sends sig to the process group, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) {
	if !p.hasExited() {
		_ = syscall.Kill(-p.PID(), sig) // It fails only if the group has just exited.
	}
}

// Kill sends SIGKILL to the process group and waits for the process to exit.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM to the process but not its children, and requires exit status 0.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	must.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.Wait(t)
}

// Wait waits for the process to exit, requires exit status 0, and returns the output.
func (p *Process) Wait(t testing.TB) string {
	t.Helper()
	if status := p.WaitForExit(t); status != 0 {
		t.Fatalf("%s exited with status %d, expected 0", p.programName(), status)
	}
	return p.Output()
}

// WaitForExit waits for the process to exit, and returns its exit status.
func (p *Process) WaitForExit(t testing.TB) int {
	t.Helper()
	p.waitUntil(t, "exit", p.hasExited)
	return p.cmd.ProcessState.ExitCode()
}

// WaitForOutput waits until the output contains text.
func (p *Process) WaitForOutput(t testing.TB, text string) {
	t.Helper()
	p.waitUntil(t, "write "+text, func() bool { return strings.Contains(p.Output(), text) })
}

// waitUntil polls condition, and fails the test if the process exits first or waitTimeout passes.
// description completes "waiting for the program to".
func (p *Process) waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	var hasExited, isSatisfied bool
	must.Poll(waitTimeout, 10*time.Millisecond, func() bool {
		hasExited = p.hasExited() // Read first: the process may satisfy the condition just before it exits.
		isSatisfied = condition()
		return isSatisfied || hasExited
	})
	switch {
	case isSatisfied:
	case hasExited:
		t.Fatalf("%s exited (%v), expected it to %s", p.programName(), p.cmd.ProcessState, description)
	default:
		t.Fatalf("timeout after %v waiting for %s to %s", waitTimeout, p.programName(), description)
	}
}

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *Process) programName() string { return filepath.Base(p.cmd.Path) }

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
