package watchdog

import "golang.org/x/sys/unix"

// readPhysicalMemory returns the machine's memory in bytes, or zero if it is unknown.
func readPhysicalMemory() int64 {
	bytes, _ := unix.SysctlUint64("hw.memsize") // zero on error
	return int64(bytes)
}
