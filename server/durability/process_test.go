package durability

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

var (
	kills       = flag.Int("kills", 5, "how often the broker is killed")
	programPath = flag.String("program", "", "a broker to run, such as a release, instead of building one")
	otherArch   = flag.String("other-arch", "", "GOARCH of a second program that takes turns on the data directory")
)

// programDirectory holds the built brokers.
var programDirectory string

func TestMain(m *testing.M) {
	var err error
	if programDirectory, err = os.MkdirTemp("", "wrenmq-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(programDirectory)
	m.Run()
}

var buildMu sync.Mutex

// buildProgram builds the broker, once for each architecture.
func buildProgram(t testing.TB, arch string) string {
	if *programPath != "" && arch == runtime.GOARCH {
		return *programPath
	}
	buildMu.Lock()
	defer buildMu.Unlock()
	path := filepath.Join(programDirectory, arch+".exe")
	if _, err := os.Stat(path); err != nil {
		build := exec.Command("go", "build", "-o", path, "../../cmd/wrenmq")
		build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+arch)
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return path
}

// process is a running broker binary.
type process struct {
	brokerRun
	cmd *exec.Cmd
	log bytes.Buffer
	// kill ends it with SIGKILL, and waits.
	kill func()
	// exited is closed once it has ended.
	exited chan struct{}
	// startupTime is how long it took to accept a client.
	startupTime time.Duration
}

// startProcess starts a program on a data directory, with settings in TOML. wrapper is
// a command that executes the program in its own process.
func startProcess(t testing.TB, program, dir, settings string, wrapper ...string) *process {
	ctx, cancel := context.WithCancel(t.Context())
	p := &process{brokerRun: brokerRun{ctx: ctx, mqtt: transporttest.FreeAddress(t), amqp: transporttest.FreeAddress(t)}}
	file := filepath.Join(t.TempDir(), "wrenmq.toml")
	must.NoError(t, os.WriteFile(file, []byte(settings), 0o600))
	command := append(slices.Clone(wrapper), program, "serve", "--config", file, "--data-dir", dir,
		"--mqtt", p.mqtt, "--amqp", p.amqp, "--ws", "off", "--http", "off", "--metrics", "off")
	p.cmd = exec.Command(command[0], command[1:]...)
	p.cmd.Stderr = &p.log
	start := time.Now()
	must.NoError(t, p.cmd.Start())
	p.exited = make(chan struct{})
	go func() {
		_ = p.cmd.Wait() // it is killed
		close(p.exited)
	}()
	p.kill = func() {
		_ = p.cmd.Process.Kill() // it may have exited
		<-p.exited
		cancel()
	}
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Log(p.log.String())
		}
	})
	for {
		if c, err := connect(ctx, p.mqtt, transientConnect("probe")); err == nil {
			must.NoError(t, c.disconnect())
			if conn, err := dial(ctx, p.amqp); err == nil { // the listeners open in turn
				p.startupTime = time.Since(start)
				must.NoError(t, conn.Close())
				return p
			}
		}
		select {
		case <-p.exited:
			t.Fatal("the broker exited during start-up")
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func TestKills(t *testing.T) {
	dir, w := t.TempDir(), newWorkload(1)
	archs := [...]string{runtime.GOARCH, cmp.Or(*otherArch, runtime.GOARCH)}
	delays := rand.New(rand.NewPCG(1, 1))
	for boot := range *kills + 1 {
		p := startProcess(t, buildProgram(t, archs[boot%2]), dir, "")
		p.boot = int64(boot)
		if boot == 0 {
			must.NoError(t, w.setUp(&p.brokerRun))
		}
		must.NoError(t, w.verify(&p.brokerRun))
		if boot == *kills {
			must.NoError(t, w.drainAll(&p.brokerRun))
			break
		}
		time.AfterFunc(time.Duration(delays.IntN(200))*time.Millisecond, p.kill)
		must.NoError(t, w.runClients(&p.brokerRun, 2000, p.kill))
		if bytes.Contains(p.log.Bytes(), []byte("damaged")) {
			t.Fatal("a kill caused damage")
		}
	}
	t.Log(w)
}

func (w *workload) String() string {
	return fmt.Sprintf("acknowledged: %d at QoS 1, %d at QoS 2, %d confirms, %d commits",
		w.qos1.acknowledged, w.qos2.acknowledged, w.jobs.acknowledged, w.pairs.acknowledged)
}
