// Package powercut simulates a machine that loses power, for tests. A kill
// leaves the page cache intact, whereas a power cut loses, tears and reorders
// whatever was not fsynced, including directory entries.
//
// The journal's directory is in memory. The checkpoint's files are real: a cut
// saves an image of them, and the next boot restores it.
package powercut

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// ErrCut is what every operation returns once the power is off.
var ErrCut = errors.New("the power is off")

// Machine holds one data directory through many boots.
type Machine struct {
	// These ignore the fsyncs of files with SkipSyncsOf in their names, or of the
	// directory, to show that a test detects a missing fsync.
	SkipSyncsOf        string
	SkipDirectorySyncs bool

	dir string

	mu         sync.Mutex
	rand       *rand.Rand
	directory  directory
	checkpoint checkpointFiles
	current    *boot
}

// boot lasts until the power fails.
type boot struct {
	*Machine
	// The number of journal writes, and of checkpoint steps, that will still succeed.
	// A negative number means no limit.
	remainingOperations, remainingSteps int
	off                                 chan struct{}
}

// New returns a machine that is switched off, for the data directory dir. Files that
// are in its journal already count as durable.
func New(dir string, seed uint64) *Machine {
	m := &Machine{
		dir: dir, rand: rand.New(rand.NewPCG(seed, 0)),
		directory:  directory{names: map[string]*inode{}, durable: map[string]*inode{}},
		checkpoint: checkpointFiles{dir: dir},
	}
	paths, _ := filepath.Glob(filepath.Join(dir, journal.DirectoryName, "*")) // the pattern is valid
	for _, path := range paths {
		data := must.Get(os.ReadFile(path))
		m.directory.names[filepath.Base(path)] = &inode{data: data, durable: slices.Clone(data)}
	}
	m.directory.durable = maps.Clone(m.directory.names)
	m.checkpoint.recordSyncedSizes()
	return m
}

// Boot switches the power on, once the last store has closed, and returns
// options with the machine's disk.
func (m *Machine) Boot(options store.Options) (store.Options, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current = &boot{Machine: m, remainingOperations: -1, remainingSteps: -1, off: make(chan struct{})}
	options.Dir = m.dir
	options.Journal, options.Step = m.current, m.current.runStep
	return options, m.checkpoint.restoreImage()
}

// CutAtOperation cuts the power once count more changes to the journal's directory
// have succeeded.
func (m *Machine) CutAtOperation(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current.remainingOperations = count
}

// CutAtStep cuts the power once count more steps of checkpoints have succeeded.
func (m *Machine) CutAtStep(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current.remainingSteps = count
}

// Cut cuts the power now, unless it is off.
func (m *Machine) Cut() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.current.isPoweredOn() {
		m.current.cutPower(false)
	}
}

// Off is closed when this boot's power has failed.
func (m *Machine) Off() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current.off
}

func (b *boot) isPoweredOn() bool {
	select {
	case <-b.off:
		return false
	default:
		return true
	}
}

func (b *boot) cutPower(inCheckpoint bool) {
	b.directory.crash(b.rand)
	b.checkpoint.captureImage(b.rand, inCheckpoint)
	close(b.off)
}

func (b *boot) runRead(action func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isPoweredOn() {
		return ErrCut
	}
	return action()
}

func (b *boot) runWrite(action func() error) error {
	return b.runRead(func() error {
		b.remainingOperations--
		if b.remainingOperations == -1 {
			b.cutPower(false)
			return ErrCut
		}
		return action()
	})
}

func (b *boot) runStep() error {
	return b.runRead(func() error {
		b.remainingSteps--
		if b.remainingSteps == -1 {
			b.cutPower(true)
			return ErrCut
		}
		b.checkpoint.recordSyncedSizes()
		return nil
	})
}
