// Package vfs is the store's access to the file system: an interface that tests
// replace, atomic file replacement, free space, and each system's error numbers.
package vfs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

// FS is one flat directory. Tests substitute one that fails, or that loses
// unsynced data at a simulated power cut.
type FS interface {
	// Open opens a file with the flags of os.OpenFile.
	Open(name string, flag int) (File, error)
	// List returns the size of each file, by name.
	List() (map[string]int64, error)
	Rename(from, to string) error
	Remove(name string) error
	// Sync makes the directory entries durable.
	Sync() error
}

// File is an open file of an FS.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Sync makes the contents and the size durable.
	Sync() error
}

// Everything in the data directory is private to its owner.
const (
	FileMode      = 0o600
	DirectoryMode = 0o700
)

// Dir is the FS of the real directory with this path.
type Dir string

type osFile struct{ *os.File }

// Path returns the path of the entry name.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// Open implements FS.
func (d Dir) Open(name string, flag int) (File, error) {
	file, err := os.OpenFile(d.Path(name), flag, FileMode)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

// List implements FS.
func (d Dir) List() (map[string]int64, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	sizes := make(map[string]int64, len(entries))
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, os.ErrNotExist) {
			continue // deleted since ReadDir
		}
		if err != nil {
			return nil, err
		}
		sizes[entry.Name()] = info.Size()
	}
	return sizes, nil
}

// Rename implements FS.
func (d Dir) Rename(from, to string) error { return os.Rename(d.Path(from), d.Path(to)) }

// Remove implements FS.
func (d Dir) Remove(name string) error { return os.Remove(d.Path(name)) }

// Sync implements FS.
func (d Dir) Sync() error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot fsync a directory
	}
	file, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// WriteFile creates or truncates the file name, fills it with write and fsyncs it.
// After a failure it removes the file, which frees its space on a full disk.
func WriteFile(fs FS, name string, write func(io.Writer) error) error {
	file, err := fs.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	err = write(io.NewOffsetWriter(file, 0))
	if err == nil {
		err = file.Sync()
	}
	_ = file.Close() // the contents are either fsynced or discarded
	if err != nil {
		_ = fs.Remove(name)
	}
	return err
}

// ReplaceFile atomically and durably gives the file name the contents that write produces.
func ReplaceFile(fs FS, name string, write func(io.Writer) error) error {
	tempName := name + ".new"
	if err := WriteFile(fs, tempName, write); err != nil {
		return err
	}
	if err := fs.Rename(tempName, name); err != nil {
		return err
	}
	return fs.Sync()
}

// Contents returns the write argument of WriteFile and ReplaceFile for fixed data.
func Contents(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

func writeZeros(path string, size int64) error {
	return os.WriteFile(path, make([]byte, size), FileMode)
}

// Space is the capacity and the free space of a file system, in bytes and inodes.
type Space struct {
	Total, Free int64
	FreeInodes  int64
}

// CheckDescriptors returns an error unless the process can open count more files.
// It opens the directory itself, since a container may have no other file.
func (d Dir) CheckDescriptors(count int) error {
	for opened := range count {
		file, err := os.Open(string(d))
		if err != nil {
			return fmt.Errorf("%d free file descriptors are required, %d are available: %w", count, opened, err)
		}
		defer file.Close()
	}
	return nil
}

// IsNoSpace reports whether err means that the disk or the user's disk quota is full.
func IsNoSpace(err error) bool { return isAnyOf(err, noSpaceErrors) }

// IsMediaError reports whether err means that the device could not read or write a sector.
func IsMediaError(err error) bool { return isAnyOf(err, mediaErrors) }

// IsEnvironmental reports whether err is caused by permissions or exhausted
// resources, and so says nothing about the contents of a file.
func IsEnvironmental(err error) bool {
	return errors.Is(err, os.ErrPermission) || IsNoSpace(err) || isAnyOf(err, resourceErrors)
}

func isAnyOf(err error, targets []error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
