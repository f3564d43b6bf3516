package vfs

import (
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestDiskSpaceIsScaledByFragmentSize(t *testing.T) {
	dockerDesktop := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 1000, Bavail: 10, Files: 50, Ffree: 5}
	must.Equal(t, convertStatfs(&dockerDesktop), Space{Total: 4_096_000, Free: 40_960, FreeInodes: 5})
	withoutFrsize := unix.Statfs_t{Bsize: 512, Blocks: 4, Bavail: 2}
	must.Equal(t, convertStatfs(&withoutFrsize), Space{Total: 2048, Free: 1024, FreeInodes: math.MaxInt64})
}
