package durability

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

var (
	inCgroup            = flag.Bool("cgroup", false, "confine the broker in a memory control group, made below the test's own")
	offlineSessionCount = flag.Int("sleepers", 100_000, "how many sessions are offline during an outage")
	memoryLimit         = flag.Int("memory", 64_000_000, "the broker's memory limit in bytes during an outage")
)

const memoryAlarmText = "memory alarm raised"

// newMemoryLimitedStarter returns a function that starts a broker with a memory
// limit, which is set either in its settings or in its control group.
func newMemoryLimitedStarter(b *testing.B) func(dir string) *process {
	settings, wrapper := fmt.Sprintf("[storage]\nmemory_limit = %d\n", *memoryLimit), []string(nil)
	if *inCgroup {
		// A copy that is made inside the group has its code pages charged to the group.
		const script = `echo $$ >"$0" && copy=$1 && cp "$2" "$copy" && shift 2 && exec "$copy" "$@"`
		settings, wrapper = "", []string{"sh", "-c", script, filepath.Join(newCgroup(b), "cgroup.procs"), filepath.Join(b.TempDir(), "wrenmq")}
	}
	return func(dir string) *process {
		return startProcess(b, buildProgram(b, runtime.GOARCH), dir, settings, wrapper...)
	}
}

// newCgroup makes a group that lasts as long as the benchmark.
func newCgroup(b *testing.B) (dir string) {
	groups, err := os.ReadFile("/proc/self/cgroup")
	must.NoError(b, err)
	root, limit := "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
	_, own, found := strings.Cut(string(groups), ":memory:")
	if !found { // version 2
		root, limit = "/sys/fs/cgroup", "memory.max"
		_, own, _ = strings.Cut(string(groups), "0::")
	}
	own, _, _ = strings.Cut(own, "\n")
	dir, err = os.MkdirTemp(filepath.Join(root, own), "wrenmq-")
	must.NoError(b, err)
	b.Cleanup(func() { must.NoError(b, os.Remove(dir)) })
	must.NoError(b, os.WriteFile(filepath.Join(dir, limit), []byte(strconv.Itoa(*memoryLimit)), 0))
	return dir
}

// BenchmarkMemoryAlarm offers more retained topics than fit. The broker must block
// the publisher in time, and keep serving.
func BenchmarkMemoryAlarm(b *testing.B) {
	const topicSize = 1000
	p := newMemoryLimitedStarter(b)(b.TempDir())
	source, progress := p.connectClient(b, transientConnect("source")), make(chan struct{}, 1)
	go publishWindowed(source, *memoryLimit/topicSize*2, 1000, func(int) mqttcodec.Publish { //nolint:errcheck // the kill ends it
		select {
		case progress <- struct{}{}:
		default:
		}
		var topic []byte
		for len(topic) < topicSize {
			topic = append(topic, rand.Text()...)
		}
		return mqttcodec.Publish{Topic: topic, Payload: []byte("1"), Retain: true}
	})
	for stalled := false; !stalled; {
		select {
		case <-progress:
		case <-time.After(20 * time.Second):
			stalled = true
		}
	}
	must.NoError(b, p.connectClient(b, transientConnect("other")).ping())
	b.ReportMetric(p.readMegabytes(b, "VmHWM"), "MB-peak")
	p.kill()
	if !strings.Contains(p.log.String(), fmt.Sprintf(`"limit_bytes":%d`, *memoryLimit)) {
		b.Error("the log has no alarm with the memory limit")
	}
}
