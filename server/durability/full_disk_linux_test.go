//go:build interop

package durability

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// The tests in this file fill a real file system. docs/storage.md has their command.

var (
	smallDiskPath  = flag.String("small-disk", "", "an empty file system of about 64 MB to fill, instead of a new tmpfs")
	fullDiskRounds = flag.Int("full-disk-rounds", 8, "how often another program takes the whole disk during checkpoints")
)

// smallDisk is a file system with the broker's data directory and another program's files.
type smallDisk struct{ dataDir, otherDir string }

func mountSmallDisk(t *testing.T) smallDisk {
	root := *smallDiskPath
	if root == "" {
		t.Parallel()
		root = t.TempDir()
		if err := syscall.Mount("tmpfs", root, "tmpfs", 0, "size=64m,nr_inodes=2000"); err != nil {
			t.Fatalf("cannot mount a tmpfs; run with -exec 'unshare --map-root-user --mount': %v", err)
		}
		t.Cleanup(func() { must.NoError(t, syscall.Unmount(root, 0)) })
	}
	disk := smallDisk{filepath.Join(root, "data"), filepath.Join(root, "other")}
	must.NoError(t, os.Mkdir(disk.otherDir, 0o700))
	t.Cleanup(func() { must.NoError(t, errors.Join(os.RemoveAll(disk.dataDir), os.RemoveAll(disk.otherDir))) })
	return disk
}

func (d smallDisk) startBroker(t *testing.T) *process {
	return startProcess(t, buildProgram(t, runtime.GOARCH), d.dataDir, "")
}

func (d smallDisk) waitForReserve(t *testing.T) {
	must.WaitUntilEqual(t, func() int {
		entries, _ := os.ReadDir(filepath.Join(d.dataDir, "reserve")) // it may not exist yet
		return len(entries)
	}, 32)
}

// fillDisk takes every free byte, or every free inode, and repeats that until stop is called.
func (d smallDisk) fillDisk(t *testing.T, takesInodes bool) (stop func()) {
	fileCount, contents := 0, make([]byte, 1<<20)
	if takesInodes {
		contents = nil
	}
	createFiles := func() {
		var err error
		for ; err == nil; fileCount++ {
			err = os.WriteFile(filepath.Join(d.otherDir, fmt.Sprint(fileCount)), contents, 0o600)
		}
		if !errors.Is(err, syscall.ENOSPC) {
			t.Error(err)
		}
	}
	createFiles()
	done := make(chan struct{})
	var filler sync.WaitGroup
	filler.Go(func() {
		for {
			select {
			case <-time.After(100 * time.Millisecond):
				createFiles()
			case <-done:
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		filler.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// allocateFreeSpace takes all free bytes with one system call, and appends them to a file.
func (d smallDisk) allocateFreeSpace() error {
	file, err := os.OpenFile(filepath.Join(d.otherDir, "all"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		space, err := vfs.Dir(d.otherDir).DiskSpace()
		if err != nil || space.Free == 0 {
			return err
		}
		err = syscall.Fallocate(int(file.Fd()), 0, must.Get(file.Stat()).Size(), space.Free)
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// checkLog fails the test if the process, which has exited, crashed or found damage.
func (p *process) checkLog(t *testing.T) {
	t.Helper()
	for _, text := range []string{"SIGBUS", "panic", "damaged"} {
		if strings.Contains(p.log.String(), text) {
			t.Errorf("the broker's log contains %q", text)
		}
	}
}

func TestFullDiskWithoutReserveDoesNotBlockShutdown(t *testing.T) {
	for _, resource := range []string{"bytes", "inodes"} {
		t.Run(resource, func(t *testing.T) {
			disk := mountSmallDisk(t)
			p := disk.startBroker(t)
			p.createOfflineSessions(t, 1, func(int) string { return "data" })
			must.NoError(t, p.connectClient(t, transientConnect("source")).sendAndExpect(newPublish("data", string(makePayload(0, 8)), 1), mqttcodec.PUBACK))
			disk.waitForReserve(t)
			disk.fillDisk(t, resource == "inodes")
			must.NoError(t, os.RemoveAll(filepath.Join(disk.dataDir, "reserve")))
			must.WaitUntil(t, "the reserve's space is taken too", func() bool {
				space := must.Get(vfs.Dir(disk.otherDir).DiskSpace())
				return space.Free == 0 || space.FreeInodes == 0
			})
			must.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
			must.Receive(t, p.exited)
			p.checkLog(t)
			disk.startBroker(t).drainOfflineSessions(t, 1, 1, 8)
		})
	}
}

// Another program repeatedly takes the whole disk in one call, while checkpoints run.
func TestFullDiskDuringCheckpointDoesNotCrash(t *testing.T) {
	const window, payloadSize = 1000, 8
	for round := range *fullDiskRounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			disk := mountSmallDisk(t)
			p := disk.startBroker(t)
			p.createOfflineSessions(t, 1, func(int) string { return "data/#" })
			source, acknowledgedCount := p.connectClient(t, transientConnect("source")), 0
			var filler sync.WaitGroup
			filler.Go(func() {
				defer p.kill()
				time.Sleep(time.Duration(100+round%20*10) * time.Millisecond)
				for range 50 {
					must.Do(disk.allocateFreeSpace())
					time.Sleep(10 * time.Millisecond)
				}
				if _, err := connect(p.ctx, p.mqtt, transientConnect("probe")); errors.Is(err, syscall.ECONNREFUSED) {
					t.Error("the broker exited on the full disk")
				}
			})
			for publishWindowed(source, window, window, func(n int) mqttcodec.Publish {
				n += acknowledgedCount
				return mqttcodec.Publish{Topic: fmt.Append(nil, "data/", n), Payload: makePayload(n, payloadSize), Retain: true}
			}) == nil {
				acknowledgedCount += window
			}
			filler.Wait()
			p.checkLog(t)
			must.NoError(t, os.RemoveAll(disk.otherDir))
			p = disk.startBroker(t)
			p.drainOfflineSessions(t, 1, acknowledgedCount, payloadSize)
			p.kill()
			p.checkLog(t)
		})
	}
}

// The broker fills the disk up to its alarm, and another program takes the rest. After a
// kill the broker must start there, deliver everything, and recover once space is free.
func TestFullDiskAllowsRestartAndDrain(t *testing.T) {
	const window, payloadSize = 100, 1000
	for _, name := range []string{"bytes", "inodes", "bytes continuously"} {
		t.Run(name, func(t *testing.T) {
			disk := mountSmallDisk(t)
			p := disk.startBroker(t)
			p.createOfflineSessions(t, 1, func(int) string { return "data" })
			disk.waitForReserve(t)

			// The fill ends when the acknowledgements stop.
			source, acknowledgedCount := p.connectClient(t, transientConnect("source")), 0
			stallTimer := time.AfterFunc(time.Minute, func() { _ = source.conn.Close() })
			for publishWindowed(source, window, window, func(n int) mqttcodec.Publish {
				return mqttcodec.Publish{Topic: []byte("data"), Payload: makePayload(acknowledgedCount+n, payloadSize)}
			}) == nil {
				acknowledgedCount += window
				stallTimer.Reset(2 * time.Second)
			}

			stopFilling := disk.fillDisk(t, name == "inodes")
			time.Sleep(2 * time.Second) // the broker checks the disk each second
			must.NoError(t, p.connectClient(t, transientConnect("probe")).ping())
			p.kill()
			p.checkLog(t)
			if name != "bytes continuously" {
				stopFilling()
			}
			p = disk.startBroker(t)
			p.drainOfflineSessions(t, 1, acknowledgedCount, payloadSize)
			stopFilling()
			must.NoError(t, os.RemoveAll(disk.otherDir))
			must.NoError(t, p.connectClient(t, transientConnect("source")).publishRetained("state", "space is free again"))
			p.kill()
			p.checkLog(t)
		})
	}
}
