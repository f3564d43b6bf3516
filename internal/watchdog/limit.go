package watchdog

import (
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
)

// MemoryLimit returns the bytes that this process may use: the least of its
// control groups' limits and the machine's memory, or zero if neither is known.
// root is the root of the file system.
func MemoryLimit(root fs.FS) int64 {
	readFile := func(name string) string {
		text, _ := fs.ReadFile(root, name) // most of them do not exist
		return string(text)
	}
	limit := int64(math.MaxInt64)
	if physical := readPhysicalMemory(); physical > 0 {
		limit = physical
	}
	applyLimit := func(number string, unit int64) {
		if n, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64); err == nil && n > 0 { // else "max"
			limit = min(limit, n*unit)
		}
	}
	if fields := strings.Fields(readFile("proc/meminfo")); len(fields) > 1 && fields[0] == "MemTotal:" {
		applyLimit(fields[1], 1<<10)
	}
	for line := range strings.Lines(readFile("proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		var files []string
		switch controllers {
		case "": // version 2
			files = []string{"memory.max", "memory.high"}
		case "memory":
			files = []string{"memory.limit_in_bytes"}
		}
		// A parent's limit counts too, and a container sees its own as the root.
		for dir := path.Clean("/" + group); ; dir = path.Dir(dir) {
			for _, file := range files {
				applyLimit(readFile(path.Join("sys/fs/cgroup", controllers, dir, file)), 1)
			}
			if dir == "/" {
				break
			}
		}
	}
	if limit >= math.MaxInt64/2 { // version 1 writes "none" as a huge number
		return 0
	}
	if strconv.IntSize == 32 {
		return min(limit, maxAddressable)
	}
	return limit
}

// maxAddressable is the address space that a 32-bit process can rely on.
const maxAddressable = 2 << 30
