//go:build !darwin && !windows

package watchdog

// readPhysicalMemory returns zero: here the machine's memory is in /proc/meminfo.
func readPhysicalMemory() int64 { return 0 }
