package vfs

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Sync uses fdatasync, since the file's timestamps would cost a write of their own.
func (f osFile) Sync() error {
	for {
		if err := unix.Fdatasync(int(f.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}

// Allocate creates a file that occupies size bytes. It writes no data, and so
// causes no flash wear, if the file system supports fallocate.
func Allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, FileMode)
	if err != nil {
		return err
	}
	defer file.Close()
	err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	if errors.Is(err, errors.ErrUnsupported) {
		return writeZeros(path, size)
	}
	return err
}

// getBlockSize returns the unit of the block counts in stat. On Linux that is Frsize:
// Bsize is the preferred I/O size, which is 256 times larger on Docker Desktop.
func getBlockSize(stat *unix.Statfs_t) int64 {
	return int64(cmp.Or(stat.Frsize, stat.Bsize)) //nolint:unconvert // the type varies by architecture
}
