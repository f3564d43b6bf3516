package watchdog

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// memoryStatus is MEMORYSTATUSEX.
type memoryStatus struct {
	length        uint32
	_             uint32
	totalPhysical uint64
	_             [6]uint64
}

// readPhysicalMemory returns the machine's memory in bytes, or zero if it is unknown.
func readPhysicalMemory() int64 {
	status := memoryStatus{length: uint32(unsafe.Sizeof(memoryStatus{}))}
	getStatus := windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")
	_, _, _ = getStatus.Call(uintptr(unsafe.Pointer(&status))) // totalPhysical stays zero on error
	return int64(status.totalPhysical)
}
