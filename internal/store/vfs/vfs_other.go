//go:build !linux

package vfs

// Allocate creates a file that occupies size bytes.
func Allocate(path string, size int64) error { return writeZeros(path, size) }
