//go:build unix && !linux

package vfs

import "golang.org/x/sys/unix"

// getBlockSize returns the unit of the block counts in stat.
func getBlockSize(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
