package durability

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/store/powercut"
	"github.com/wrenmq/wrenmq/server"
)

// A traffic fixture is a compressed tar archive that a released program produced under
// the workload, and a JSON file with the state of the workload's clients at that moment.
const (
	killedFixture = "testdata/format-1-killed"
	backupFixture = "testdata/format-1-backup"
)

var writeTrafficFixtures = flag.Bool("write-traffic-fixtures", false, "record the killed and backup fixtures of format 1; -program must be a release that writes it")

// listClientState returns pointers to all that the clients of w remember.
func (w *workload) listClientState() map[string]any {
	state := map[string]any{
		"qos2 received": &w.qos2.received, "jobs done": &w.jobsDone.highest,
		"retained confirmed": &w.retained.confirmed, "retained pending": &w.retained.pending,
		"filters confirmed": &w.filters.confirmed, "filters pending": &w.filters.pending,
		"online qos1": &w.online.checkers[1].highest, "online qos2": &w.online.checkers[2].highest,
		"online packet ids": &w.online.received,
	}
	for _, s := range []*sequence{&w.qos1.sequence, &w.qos2.sequence, &w.jobs, &w.pairs} {
		state[s.name+" acknowledged"] = &s.acknowledged
		state[s.name+" sent"] = (*sentCount)(s)
	}
	return state
}

// sentCount is the atomic field of a sequence, for encoding/json.
type sentCount sequence

func (c *sentCount) MarshalJSON() ([]byte, error) { return json.Marshal(c.sent.Load()) }

func (c *sentCount) UnmarshalJSON(data []byte) error {
	var count int64
	err := json.Unmarshal(data, &count)
	c.sent.Store(count)
	return err
}

func saveTrafficFixture(t *testing.T, name string, w *workload, archive []byte) {
	var compressed bytes.Buffer
	compressor := must.Get(gzip.NewWriterLevel(&compressed, gzip.BestCompression))
	must.Get(compressor.Write(archive))
	must.NoError(t, compressor.Close())
	must.NoError(t, os.WriteFile(name+".tar.gz", compressed.Bytes(), 0o644))
	must.NoError(t, os.WriteFile(name+".json", must.Get(json.MarshalIndent(w.listClientState(), "", "\t")), 0o644))
}

func loadTrafficFixture(t *testing.T, name string) (w *workload, archive io.Reader) {
	w = newWorkload(1)
	var saved map[string]json.RawMessage
	must.NoError(t, json.Unmarshal(must.Get(os.ReadFile(name+".json")), &saved))
	for key, target := range w.listClientState() {
		must.NoError(t, json.Unmarshal(saved[key], target))
	}
	return w, must.Get(gzip.NewReader(bytes.NewReader(must.Get(os.ReadFile(name + ".tar.gz")))))
}

// recordTrafficFixtures kills the program twice, so that the directory has a table and a
// write-ahead log of Badger's, and a journal tail.
func recordTrafficFixtures(t *testing.T) {
	dir, program, w := t.TempDir(), buildProgram(t, runtime.GOARCH), newWorkload(3)
	p := startProcess(t, program, dir, "")
	must.Equal(t, readFormatFile(dir), "wrenmq data format 1\n")
	must.NoError(t, w.setUp(&p.brokerRun))
	clients := p.brokerRun
	var stopClients context.CancelFunc
	clients.ctx, stopClients = context.WithCancel(p.ctx)
	must.NoError(t, w.runClients(&clients, 100, stopClients))
	must.NoError(t, os.WriteFile(filepath.Join(dir, "tls-tickets"), []byte("{}"), 0o600))
	saveTrafficFixture(t, backupFixture, w, must.Get(exec.Command(program, "backup", "-", "--data-dir", dir).Output()))
	p.kill()

	for boot := range int64(2) {
		p = startProcess(t, program, dir, "")
		p.boot = 1 + boot
		must.NoError(t, w.verify(&p.brokerRun))
		time.AfterFunc(100*time.Millisecond, p.kill)
		must.NoError(t, w.runClients(&p.brokerRun, 2000, p.kill))
	}
	must.NoError(t, errors.Join(os.RemoveAll(filepath.Join(dir, "reserve")), os.RemoveAll(filepath.Join(dir, "control"))))
	var archive bytes.Buffer
	archiver := tar.NewWriter(&archive)
	must.NoError(t, errors.Join(archiver.AddFS(os.DirFS(dir)), archiver.Close()))
	saveTrafficFixture(t, killedFixture, w, archive.Bytes())
}

func unpackKilledFixture(t *testing.T) (w *workload, dir string) {
	w, archive := loadTrafficFixture(t, killedFixture)
	dir = t.TempDir()
	files := tar.NewReader(archive)
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return w, dir
		}
		must.NoError(t, err)
		if path := filepath.Join(dir, header.Name); header.Typeflag == tar.TypeDir {
			must.NoError(t, os.Mkdir(path, 0o700))
		} else {
			must.NoError(t, os.WriteFile(path, must.Get(io.ReadAll(files)), 0o600))
		}
	}
}

func readFormatFile(dir string) string {
	return string(must.Get(os.ReadFile(filepath.Join(dir, "format"))))
}

// verifyMigrated starts a broker on dir, and checks everything that was acknowledged to w.
func verifyMigrated(t *testing.T, w *workload, dir string, options store.Options) {
	s, r := startServer(t, newLoopbackConfig(dir), options)
	r.boot = 100 // differs from those of the recording
	must.NoError(t, w.verify(r))
	must.NoError(t, w.drainAll(r))
	must.Equal(t, s.Store.Stats().Damage, nil)
	must.Equal(t, readFormatFile(dir), fmt.Sprintf("wrenmq data format %d\n", store.FormatVersion))
}

func TestMigrationOfKilledFormat1Directory(t *testing.T) {
	if *writeTrafficFixtures {
		recordTrafficFixtures(t)
	}
	w, dir := unpackKilledFixture(t)
	report, err := store.Check(dir)
	must.NoError(t, err)
	must.Equal(t, report.Damage, nil)
	must.Equal(t, report.Messages > w.pairs.acknowledged, true)
	must.Equal(t, readFormatFile(dir), "wrenmq data format 1\n")
	verifyMigrated(t, w, dir, store.Options{})
}

func TestMigrationOfFormat1Backup(t *testing.T) {
	w, archive := loadTrafficFixture(t, backupFixture)
	dir := t.TempDir()
	report, err := store.Restore(t.Context(), dir, archive)
	must.NoError(t, err)
	must.Equal(t, report.Damage, nil)
	must.Equal(t, must.Get(filepath.Glob(filepath.Join(dir, "tls-tickets*"))), nil)
	verifyMigrated(t, w, dir, store.Options{})
}

// The power fails at each journal operation, and at each checkpoint step, of the first start.
func TestMigrationSurvivesPowerCutAtAnyPoint(t *testing.T) {
	for name, scheduleCut := range map[string]func(*powercut.Machine, int){
		"operation": (*powercut.Machine).CutAtOperation, "step": (*powercut.Machine).CutAtStep,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cutCount := 0
			for wasCut := true; wasCut; cutCount++ {
				wasCut = false
				t.Run(fmt.Sprint(cutCount), func(t *testing.T) {
					w, dir := unpackKilledFixture(t)
					machine := powercut.New(dir, uint64(cutCount))
					options := must.Get(machine.Boot(store.Options{}))
					scheduleCut(machine, cutCount)
					s, err := server.Start(newLoopbackConfig(dir), server.Options{Store: options})
					machine.Cut()
					if err == nil {
						_ = s.Close() // it fails with ErrCut
					} else {
						must.Equal(t, strings.Contains(err.Error(), powercut.ErrCut.Error()), true)
						wasCut = true
					}
					verifyMigrated(t, w, dir, must.Get(machine.Boot(store.Options{})))
				})
			}
			must.Equal(t, cutCount > 2, true)
		})
	}
}
