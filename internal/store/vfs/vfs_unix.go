//go:build unix

package vfs

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// ErrNoSpace is the system's error for a full disk.
const ErrNoSpace = unix.ENOSPC

var (
	noSpaceErrors  = []error{ErrNoSpace, unix.EDQUOT}
	mediaErrors    = []error{unix.EIO}
	resourceErrors = []error{unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM}
)

// DiskSpace returns the space of the file system that holds d.
func (d Dir) DiskSpace() (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(string(d), &stat); err != nil {
		return Space{}, os.NewSyscallError("statfs", err)
	}
	return convertStatfs(&stat), nil
}

func convertStatfs(stat *unix.Statfs_t) Space {
	blockSize := getBlockSize(stat)
	space := Space{
		Total:      int64(stat.Blocks) * blockSize,
		Free:       int64(stat.Bavail) * blockSize,
		FreeInodes: int64(min(stat.Ffree, math.MaxInt64)),
	}
	// A file system with no limit on blocks or on inodes reports zeros.
	if stat.Blocks == 0 {
		space.Total, space.Free = math.MaxInt64, math.MaxInt64
	}
	if stat.Files == 0 {
		space.FreeInodes = math.MaxInt64
	}
	return space
}
