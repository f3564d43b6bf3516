package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

// Broker is a broker to measure.
type Broker struct {
	Name      string
	Endpoints []endpoint.Endpoint
	// PID identifies the process to measure if the broker is already running. Otherwise it is 0.
	PID int
	// Start, if set, starts the broker with its data in dir. Each run then uses a new process and
	// an empty directory.
	Start func(dir string) (*Process, error)
}

// Process is a broker that [Broker.Start] has started.
type Process struct {
	PID    int          // 0 if it cannot be measured
	Exited <-chan error // receives the cause when the process exits
	Kill   func()       // kills the process and waits for it to exit
}

// ParseBroker parses "NAME,URL,...", optionally followed by ",pid=N" or ",start=COMMAND". COMMAND
// is split at spaces and run without a shell, with {dir} replaced by the data directory.
func ParseBroker(spec string, access endpoint.ConnectOptions) (Broker, error) {
	spec, command, hasCommand := strings.Cut(spec, ",start=")
	fields := strings.Split(spec, ",")
	b := Broker{Name: fields[0]}
	if b.Name == "" || strings.ContainsAny(b.Name, ":=") {
		return Broker{}, errors.New("a --broker value begins with its name, as in wrenmq,mqtt://127.0.0.1:1883,pid=1234")
	}
	for _, field := range fields[1:] {
		if err := b.parseField(strings.TrimSpace(field), access); err != nil {
			return Broker{}, fmt.Errorf("broker %s: %w", b.Name, err)
		}
	}
	commandArgs := strings.Fields(command)
	switch {
	case len(b.Endpoints) == 0:
		return Broker{}, fmt.Errorf("broker %s has no URL", b.Name)
	case hasCommand && (len(commandArgs) == 0 || b.PID != 0):
		return Broker{}, fmt.Errorf("broker %s: start= needs a command, and excludes pid=", b.Name)
	case hasCommand:
		b.Start = func(dir string) (*Process, error) { return startCommand(commandArgs, dir) }
	}
	return b, nil
}

func (b *Broker) parseField(field string, access endpoint.ConnectOptions) (err error) {
	if pid, ok := strings.CutPrefix(field, "pid="); ok {
		if b.PID, err = strconv.Atoi(pid); err != nil || b.PID <= 0 {
			return fmt.Errorf("%q is not a process id", pid)
		}
		return nil
	}
	e, err := endpoint.Parse(field, access)
	b.Endpoints = append(b.Endpoints, e)
	return err
}

func (b *Broker) findEndpoint(p Protocol, t Transport) (endpoint.Endpoint, error) {
	for _, e := range b.Endpoints {
		if e.Scheme() == schemes[p][t] {
			return e, nil
		}
	}
	return endpoint.Endpoint{}, fmt.Errorf("no %s:// URL was given", schemes[p][t])
}

func startCommand(commandArgs []string, dir string) (*Process, error) {
	dataDir := filepath.Join(dir, "data")
	args := make([]string, len(commandArgs))
	for i, arg := range commandArgs {
		args[i] = strings.ReplaceAll(arg, "{dir}", dataDir)
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	// Output goes to a file, because reading a pipe would cost generator CPU time, and the broker's
	// children would keep the pipe open.
	output, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited, reaped := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(reaped)
		_ = cmd.Wait() // ProcessState holds the exit status.
		const outputTailBytes = 300
		captured, _ := os.ReadFile(output.Name())
		exited <- fmt.Errorf("the broker exited (%v); its last output: %q", cmd.ProcessState, captured[max(len(captured)-outputTailBytes, 0):])
	}()
	p := &Process{Exited: exited, Kill: func() {
		_ = cmd.Process.Kill() // It fails only if the process has already exited.
		<-reaped
	}}
	if hasProcFS {
		p.PID = cmd.Process.Pid
	}
	return p, nil
}
