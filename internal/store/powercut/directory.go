package powercut

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/internal/store"
)

// directory has the entries that a program sees, and those that are durable.
type directory struct {
	names, durable map[string]*inode
	pending        []link
}

// link is one change to the entries. A rename has both from and to, and is atomic.
type link struct {
	from, to string
	file     *inode
}

func (l link) apply(names map[string]*inode) {
	if names[l.from] == l.file {
		delete(names, l.from)
	}
	if l.to != "" {
		names[l.to] = l.file
	}
}

func (d *directory) addLink(l link) {
	l.apply(d.names)
	d.pending = append(d.pending, l)
}

func (d *directory) crash(r *rand.Rand) {
	for _, l := range d.pending {
		if r.IntN(2) == 0 {
			l.apply(d.durable)
		}
	}
	d.names, d.pending = maps.Clone(d.durable), nil
	for _, name := range slices.Sorted(maps.Keys(d.names)) {
		d.names[name].crash(r)
	}
}

// inode has the contents that a program sees, and those that are durable.
type inode struct{ data, durable []byte }

// sectorSize bytes are written atomically. Real sectors are larger, and would tear fewer
// of a small test's records.
const sectorSize = 64

func resizeBytes(data []byte, size int) []byte {
	return append(data[:min(size, len(data))], make([]byte, max(size-len(data), 0))...)
}

// crash gives the file any size between its old and its new one, and any subset
// of its new sectors. Where neither the old nor the new bytes are, there are
// zeros or random bytes.
func (f *inode) crash(r *rand.Rand) {
	durableSize, size := len(f.durable), len(f.data)
	if low, high := min(durableSize, size), max(durableSize, size); r.IntN(2) == 0 {
		size = low + r.IntN(high-low+1)
	}
	f.durable = resizeBytes(f.durable, size)
	if r.IntN(2) == 0 {
		for i := durableSize; i < size; i++ {
			f.durable[i] = byte(r.Uint32())
		}
	}
	survivalProbability := []float64{0, 0.5, 0.95, 1}[r.IntN(4)]
	for offset := 0; offset < min(size, len(f.data)); offset += sectorSize {
		if r.Float64() < survivalProbability {
			copy(f.durable[offset:min(offset+sectorSize, size)], f.data[offset:])
		}
	}
	f.data = slices.Clone(f.durable)
}

func (b *boot) Open(name string, flag int) (f store.File, err error) {
	open := func() error {
		node := b.directory.names[name]
		if node == nil {
			if flag&os.O_CREATE == 0 {
				return os.ErrNotExist
			}
			node = new(inode)
			b.directory.addLink(link{to: name, file: node})
		}
		if flag&os.O_TRUNC != 0 {
			node.data = nil
		}
		f = file{b, node, b.SkipSyncsOf != "" && strings.Contains(name, b.SkipSyncsOf)}
		return nil
	}
	if flag&os.O_CREATE != 0 {
		err = b.runWrite(open)
	} else {
		err = b.runRead(open)
	}
	return f, err
}

func (b *boot) List() (map[string]int64, error) {
	sizes := map[string]int64{}
	return sizes, b.runRead(func() error {
		for name, f := range b.directory.names {
			sizes[name] = int64(len(f.data))
		}
		return nil
	})
}

func (b *boot) Rename(from, to string) error {
	return b.runWrite(func() error {
		f := b.directory.names[from]
		if f == nil {
			return os.ErrNotExist
		}
		b.directory.addLink(link{from, to, f})
		return nil
	})
}

func (b *boot) Remove(name string) error { return b.Rename(name, "") }

func (b *boot) Sync() error {
	return b.runWrite(func() error {
		if !b.SkipDirectorySyncs {
			b.directory.durable, b.directory.pending = maps.Clone(b.directory.names), nil
		}
		return nil
	})
}

type file struct {
	boot *boot
	*inode
	skipsSyncs bool
}

func (f file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.boot.runRead(func() (err error) {
		n, err = bytes.NewReader(f.data).ReadAt(p, offset)
		return err
	})
	return n, err
}

func (f file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.boot.runWrite(func() error {
		f.data = resizeBytes(f.data, max(len(f.data), int(offset)+len(p)))
		n = copy(f.data[offset:], p)
		return nil
	})
	return n, err
}

func (f file) Truncate(size int64) error {
	return f.boot.runWrite(func() error {
		f.data = resizeBytes(f.data, int(size))
		return nil
	})
}

func (f file) Sync() error {
	return f.boot.runWrite(func() error {
		if !f.skipsSyncs {
			f.durable = append(f.durable[:0], f.data...)
		}
		return nil
	})
}

func (file) Close() error { return nil }
