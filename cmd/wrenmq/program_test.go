package main

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// asProgram in the environment makes the test binary be wrenmq.
const asProgram = "RUN_AS_WRENMQ"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	return cmd
}

func serveArgs(dataDir string, flags ...string) []string {
	const anyPort = "127.0.0.1:0"
	return append([]string{"serve", "--data-dir", dataDir, "--mqtt", anyPort, "--amqp", anyPort, "--ws", "off", "--http", "off", "--metrics", "off"}, flags...)
}

// brokerProcess is a running `wrenmq serve`.
type brokerProcess struct {
	*exec.Cmd
	t         *testing.T
	log       chan string
	addresses map[string]string // by protocol
}

func startProcess(t *testing.T, dataDir string, flags ...string) *brokerProcess {
	t.Helper()
	p := &brokerProcess{Cmd: program(t, serveArgs(dataDir, flags...)...), t: t, log: make(chan string, 10_000), addresses: map[string]string{}}
	read, write, err := os.Pipe()
	if err == nil {
		p.Stderr = write
		err = p.Start()
		write.Close()
	}
	must.NoError(t, err)
	t.Cleanup(p.kill)
	go func() {
		defer read.Close()
		defer close(p.log)
		for lines := bufio.NewScanner(read); lines.Scan(); {
			p.log <- lines.Text()
		}
	}()
	p.waitForLogLine("ready")
	return p
}

// waitForLogLine reads the log up to a line whose message starts so, and returns it.
func (p *brokerProcess) waitForLogLine(message string) string {
	p.t.Helper()
	for line := range p.log {
		var event struct{ Message, Protocol, Address string }
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			p.t.Fatalf("a log line is not JSON: %s", line)
		}
		if event.Message == "listening" {
			p.addresses[event.Protocol] = event.Address
		}
		if strings.HasPrefix(event.Message, message) {
			return line
		}
	}
	p.t.Fatalf("the broker ended without logging %q", message)
	return ""
}

func (p *brokerProcess) kill() {
	_ = p.Process.Kill() // it may have ended already
	_ = p.Wait()
}
