package powercut

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// checkpointDirectoryNames are the checkpoint and the two names of a compacted copy.
var checkpointDirectoryNames = []string{"state", "state.new", "state.next"}

// checkpointFiles simulates power cuts on real files, because Badger maps them. File
// names are relative to the data directory.
type checkpointFiles struct {
	dir string
	// syncedSizes has the length of each file at the last step of a checkpoint.
	syncedSizes map[string]int64
	image       map[string][]byte // the files as the last cut left them
}

func (d *checkpointFiles) listSizes() map[string]int64 {
	sizes := map[string]int64{}
	for _, directory := range checkpointDirectoryNames {
		entries, _ := os.ReadDir(filepath.Join(d.dir, directory)) // it may not exist
		for _, e := range entries {
			if info, err := e.Info(); err == nil {
				sizes[filepath.Join(directory, e.Name())] = info.Size()
			}
		}
	}
	return sizes
}

// readFiles returns the files at one moment, although a checkpoint may be running.
func (d *checkpointFiles) readFiles() map[string][]byte {
	for {
		before, files := d.listSizes(), map[string][]byte{}
		for name := range before {
			files[name], _ = os.ReadFile(filepath.Join(d.dir, name)) // a deletion changes the sizes
		}
		if maps.Equal(before, d.listSizes()) {
			return files
		}
	}
}

func (d *checkpointFiles) recordSyncedSizes() {
	d.syncedSizes = d.listSizes()
}

// captureImage saves the files. A cut inside a checkpoint may tear what was written
// since the last step, and lose the name of a file that was created since then.
func (d *checkpointFiles) captureImage(r *rand.Rand, inCheckpoint bool) {
	d.image = d.readFiles()
	if !inCheckpoint {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(d.image)) {
		data := d.image[name]
		syncedSize, existed := d.syncedSizes[name]
		switch {
		case len(d.syncedSizes) > 0 && !d.existedAtLastStep(filepath.Dir(name)): // it was renamed, with all its files
		case !existed && r.IntN(4) == 0:
			delete(d.image, name)
		case syncedSize < int64(len(data)) && r.IntN(2) == 0:
			file := inode{data: data, durable: slices.Clone(data[:syncedSize])}
			file.crash(r)
			d.image[name] = file.data
		}
	}
}

// existedAtLastStep reports whether directory had a database at the last step.
func (d *checkpointFiles) existedAtLastStep(directory string) bool {
	_, existed := d.syncedSizes[filepath.Join(directory, "MANIFEST")]
	return existed
}

// restoreImage undoes what the store wrote between the cut and its Close.
func (d *checkpointFiles) restoreImage() error {
	if d.image == nil {
		return nil
	}
	var err error
	for _, directory := range checkpointDirectoryNames {
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.dir, directory)))
	}
	for name, data := range d.image {
		path := filepath.Join(d.dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	d.image = nil
	d.recordSyncedSizes()
	return err
}
