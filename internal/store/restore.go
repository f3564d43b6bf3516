package store

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/store/checkpoint"
	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// restoreDirectoryName is where an archive is unpacked and verified.
const restoreDirectoryName = "restoring"

// Restore fills the data directory at path from a backup of any format so far, and
// returns what Check finds in it. It refuses a directory that has a store already, and
// an incomplete archive.
func Restore(ctx context.Context, path string, archive io.Reader) (Report, error) {
	dataDir := vfs.Dir(path)
	if err := os.MkdirAll(path, vfs.DirectoryMode); err != nil {
		return Report{}, err
	}
	lock, err := lockDataDirectory(dataDir)
	if err != nil {
		return Report{}, fmt.Errorf("data directory %s: %w", path, err)
	}
	defer lock.Close()
	for _, name := range []string{journal.DirectoryName, checkpoint.DirectoryName, checkpoint.CompactedDirectoryName} {
		if _, err := os.Stat(dataDir.Path(name)); err == nil {
			return Report{}, fmt.Errorf("data directory %s has a store already: move it away, or name an empty directory", path)
		}
	}
	tempPath := dataDir.Path(restoreDirectoryName)
	if err := os.RemoveAll(tempPath); err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(tempPath)
	if err := unpackArchive(ctx, vfs.Dir(tempPath), tar.NewReader(archive)); err != nil {
		return Report{}, fmt.Errorf("cannot read the backup: %w", err)
	}
	report, err := recoverAndInspect(Options{Dir: tempPath}, true)
	if err != nil {
		return report, err
	}
	return report, moveRestoredFiles(vfs.Dir(tempPath), dataDir)
}

// moveRestoredFiles moves the journal last, since a directory with one counts as a store.
func moveRestoredFiles(source, target vfs.Dir) error {
	entries, err := os.ReadDir(string(source))
	if err != nil {
		return err
	}
	lastNames := []string{checkpoint.DirectoryName, journal.DirectoryName}
	var names []string
	for _, entry := range entries {
		if entry.Name() != lockFileName && !slices.Contains(lastNames, entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	for _, name := range append(names, lastNames...) {
		if err := os.Rename(source.Path(name), target.Path(name)); err != nil {
			return err
		}
	}
	return target.Sync()
}

func unpackArchive(ctx context.Context, target vfs.Dir, archive *tar.Reader) error {
	for isComplete := false; ; {
		header, err := archive.Next()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, io.EOF) && isComplete:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("the archive is truncated, or is not a wrenmq backup")
		case err != nil:
			return err
		case header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name):
			return fmt.Errorf("the entry %q is not a regular file inside the data directory", header.Name)
		case isTicketKeyFile(header.Name): // backups of format 1 have them
			continue
		}
		parent, name := filepath.Split(target.Path(header.Name))
		if err := os.MkdirAll(parent, vfs.DirectoryMode); err != nil {
			return err
		}
		err = vfs.ReplaceFile(vfs.Dir(parent), name, func(w io.Writer) error {
			_, err := io.Copy(w, archive)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", header.Name, err)
		}
		isComplete = strings.HasSuffix(header.Name, journal.WatermarkSuffix)
	}
}
