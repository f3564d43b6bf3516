package watchdog

import (
	"testing"
	"testing/fstest"
)

func TestMemoryLimit(t *testing.T) {
	const machine = "MemTotal:        1048576 kB\nMemFree: 1 kB\n"
	for name, c := range map[string]struct {
		files    map[string]string
		expected int64
	}{
		"not Linux": {nil, readPhysicalMemory()},
		"no limit": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n",
		}, 1 << 30},
		"a slice's limit": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "0::/a.slice/b.service\n",
			"sys/fs/cgroup/a.slice/b.service/memory.max": "max\n", "sys/fs/cgroup/a.slice/memory.high": "67108864\n",
		}, 64 << 20},
		"a container on version 1": {map[string]string{
			"proc/meminfo": machine, "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/abc\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "67108864\n",
		}, 64 << 20},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if actual := MemoryLimit(root); actual != c.expected {
			t.Errorf("%s: %d, expected %d", name, actual, c.expected)
		}
	}
}
