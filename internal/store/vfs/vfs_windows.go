package vfs

import (
	"math"
	"syscall"

	"golang.org/x/sys/windows"
)

// ErrNoSpace is the system's error for a full disk.
const ErrNoSpace = windows.ERROR_DISK_FULL

// Windows never returns the POSIX numbers. They are listed for the simulated
// file systems of tests.
var (
	noSpaceErrors = []error{ErrNoSpace, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED, syscall.ENOSPC}
	mediaErrors   = []error{
		windows.ERROR_CRC, windows.ERROR_SECTOR_NOT_FOUND, windows.ERROR_READ_FAULT, windows.ERROR_WRITE_FAULT,
		windows.ERROR_IO_DEVICE, windows.ERROR_DEVICE_HARDWARE_ERROR, syscall.EIO,
	}
	resourceErrors = []error{
		windows.ERROR_WRITE_PROTECT, windows.ERROR_TOO_MANY_OPEN_FILES, windows.ERROR_SHARING_VIOLATION,
		windows.ERROR_NOT_ENOUGH_MEMORY, windows.ERROR_OUTOFMEMORY, windows.ERROR_NO_SYSTEM_RESOURCES,
		windows.ERROR_COMMITMENT_LIMIT,
	}
)

// DiskSpace returns the space of the file system that holds d.
func (d Dir) DiskSpace() (Space, error) {
	path, err := windows.UTF16PtrFromString(string(d))
	if err != nil {
		return Space{}, err
	}
	var free, total uint64
	err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	return Space{Total: int64(total), Free: int64(free), FreeInodes: math.MaxInt64}, err
}
