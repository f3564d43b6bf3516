package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/wrenmq/wrenmq/internal/store"
)

// CheckOutputPath returns an error if path is not a regular file, or exists while force is false.
func CheckOutputPath(path string, force bool) error {
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file: name a file, or - for standard output", path)
		}
		if !force {
			return fmt.Errorf("%s exists: name another file, or replace it with --force", path)
		}
	}
	return nil
}

// WriteFileAtomically atomically writes contents to path with mode 0600, and fsyncs the file and
// its directory.
func WriteFileAtomically(path string, contents io.Reader) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = io.Copy(f, contents)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return store.SyncDirectory(filepath.Dir(path))
}
