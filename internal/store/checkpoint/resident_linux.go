package checkpoint

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// unmapPages removes the pages of a read-only file mapping from resident memory.
// They stay in the page cache, and the next access maps them again.
func unmapPages(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_DONTNEED) }

// readResidentFileBytes returns the resident size of all of the process's mapped
// files, or zero if /proc is unavailable.
func readResidentFileBytes() int64 {
	var totalPages, residentPages, sharedPages int64
	text, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(text), &totalPages, &residentPages, &sharedPages)
	return sharedPages * int64(os.Getpagesize())
}
