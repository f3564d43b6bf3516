package durability

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/store/powercut"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

var (
	seeds     = flag.Uint64("seeds", 8, "how many seeds of power cuts to run")
	firstSeed = flag.Uint64("first-seed", 0, "the first of them")
)

func newLoopbackConfig(dir string) *config.Config {
	settings := config.Default()
	settings.DataDir, settings.MQTT, settings.AMQP = dir, "127.0.0.1:0", "127.0.0.1:0"
	settings.WS, settings.HTTP, settings.Metrics = config.Off, config.Off, config.Off
	return settings
}

func newBrokerRun(ctx context.Context, s *server.Server) *brokerRun {
	return &brokerRun{ctx: ctx, mqtt: s.Address(config.MQTT).String(), amqp: s.Address(config.AMQP).String()}
}

// simulation takes a workload through power cuts. The seed decides what the
// clients do, where the power fails and what survives; how the goroutines
// interleave is not controlled.
type simulation struct {
	*workload
	machine  *powercut.Machine
	rand     *rand.Rand
	settings *config.Config
	options  store.Options
	boots    int64
}

// cutsPerSeed happen while clients run. More happen during recovery.
const cutsPerSeed = 3

func simulate(ctx context.Context, seed uint64, adjust func(*powercut.Machine)) error {
	dir, err := os.MkdirTemp("", "wrenmq-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	sim := &simulation{workload: newWorkload(seed), machine: powercut.New(dir, seed), rand: rand.New(rand.NewPCG(seed, 2)), settings: newLoopbackConfig(dir)}
	// So small that checkpoints, snapshots, compactions and relocations happen constantly.
	sim.options = store.Options{SegmentSize: 1 << (10 + sim.rand.IntN(3)), MaxDirtyBytes: 1 << (11 + sim.rand.IntN(4)), CompactEvery: 7 * sim.rand.Uint64N(3)}
	adjust(sim.machine)
	for cut := 0; cut <= cutsPerSeed; cut++ {
		for sim.rand.IntN(3) == 0 && err == nil {
			err = sim.cutDuringRecovery()
		}
		if err == nil {
			err = sim.runBoot(ctx, cut == 0, cut == cutsPerSeed)
		}
		if err != nil {
			return fmt.Errorf("seed %d, after %d cuts: %w", seed, cut, err)
		}
	}
	return nil
}

func (sim *simulation) scheduleCut(operations, steps int) {
	if sim.rand.IntN(3) == 0 {
		sim.machine.CutAtStep(sim.rand.IntN(steps))
	} else {
		sim.machine.CutAtOperation(sim.rand.IntN(operations))
	}
}

func (sim *simulation) cutDuringRecovery() error {
	options, err := sim.machine.Boot(sim.options)
	if err != nil {
		return err
	}
	sim.scheduleCut(12, 4)
	s, err := server.Start(sim.settings, server.Options{Store: options})
	sim.machine.Cut()
	if err == nil {
		_ = s.Close() // it fails with ErrCut
	} else if !errors.Is(err, powercut.ErrCut) {
		return err
	}
	return nil
}

func (sim *simulation) runBoot(ctx context.Context, isFirst, isLast bool) error {
	options, err := sim.machine.Boot(sim.options)
	if err != nil {
		return err
	}
	s, err := server.Start(sim.settings, server.Options{Store: options})
	if err != nil {
		return err
	}
	defer s.Close()
	defer sim.machine.Cut()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func(off <-chan struct{}) {
		<-off
		cancel()
	}(sim.machine.Off())

	r := newBrokerRun(ctx, s)
	sim.boots++
	r.boot = sim.boots
	if isFirst {
		err = sim.setUp(r)
	}
	if err = errors.Join(err, sim.verify(r)); err != nil {
		return err
	}
	if isLast {
		err = sim.drainAll(r)
	} else {
		sim.scheduleCut(250, 24)
		err = sim.runClients(r, 50, sim.machine.Cut)
	}
	// A cut may lose the directory entry of a checkpoint file, which causes a rebuild.
	for _, d := range s.Store.Stats().Damage {
		if d.File != "state" {
			err = errors.Join(err, newViolation("a cut caused damage: %v", d))
		}
	}
	return err
}

func TestPowerCuts(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			must.NoError(t, simulate(t.Context(), seed, func(*powercut.Machine) {}))
		})
	}
}

func TestPowerCutsDetectMissingFsync(t *testing.T) {
	for name, disableFsync := range map[string]func(*powercut.Machine){
		"of segments":     func(m *powercut.Machine) { m.SkipSyncsOf = ".seg" },
		"of the snapshot": func(m *powercut.Machine) { m.SkipSyncsOf = ".snapshot" },
		"of directories":  func(m *powercut.Machine) { m.SkipDirectorySyncs = true },
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				if err, ok := errors.AsType[violation](simulate(t.Context(), seed, disableFsync)); ok {
					t.Log(err)
					return
				}
			}
			t.Error("none of 20 seeds detected the missing fsync")
		})
	}
}
