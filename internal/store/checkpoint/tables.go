package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// The table list is Badger's MANIFEST file: tableListHeader, then change sets. Each
// change set is its length, its CRC-32C and a pb.ManifestChangeSet, and applies
// atomically.
const (
	tableListHeader     = "Bdgr\x00\x00\x00\x08"
	changeSetHeaderSize = 8
)

// footerSize covers a table's index and last block, which Badger reads when it opens it.
const footerSize = 48 << 10

// tableFile is a table whose contents have been verified.
type tableFile struct {
	id             uint64
	level          uint32
	size           int64
	footerChecksum uint32
}

func newTableFile(id uint64, level uint32, data []byte) tableFile {
	footer := data[max(len(data)-footerSize, 0):]
	return tableFile{id, level, int64(len(data)), crc32.Checksum(footer, castagnoli)}
}

func (t tableFile) getName() string { return table.IDToFilename(t.id) }

// tableSet is the committed contents of a Badger directory.
type tableSet struct {
	directory vfs.Dir
	files     []tableFile // by ascending id
	listSize  int64       // the length of the table list
}

// createTableSet makes directory an empty Badger database.
func createTableSet(directory vfs.Dir) (tableSet, error) {
	err := os.MkdirAll(string(directory), vfs.DirectoryMode)
	if err == nil {
		err = vfs.ReplaceFile(directory, badger.ManifestFilename, vfs.Contents([]byte(tableListHeader)))
	}
	return tableSet{directory: directory, listSize: int64(len(tableListHeader))}, err
}

// loadTableSet reads the table list, and verifies every block of every table. It
// creates the database if directory has neither a table list nor tables.
func loadTableSet(directory vfs.Dir) (tableSet, error) {
	list, err := os.OpenFile(directory.Path(badger.ManifestFilename), os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		if sizes, _ := directory.List(); !slices.ContainsFunc(slices.Collect(maps.Keys(sizes)), isTableName) {
			return createTableSet(directory)
		}
	}
	if err != nil {
		return tableSet{}, err
	}
	defer list.Close()
	if err := truncateTornChangeSet(list); err != nil {
		return tableSet{}, err
	}
	manifest, listSize, err := badger.ReplayManifestFile(list, 0, newBadgerOptions(string(directory), zerolog.Nop()))
	if err != nil {
		return tableSet{}, err
	}
	set := tableSet{directory: directory, listSize: listSize}
	for _, id := range slices.Sorted(maps.Keys(manifest.Tables)) {
		t, err := readTable(directory, id)
		if err != nil {
			return tableSet{}, err
		}
		set.files = append(set.files, newTableFile(id, uint32(manifest.Tables[id].Level), t.Data))
	}
	return set, nil
}

func isTableName(name string) bool { return filepath.Ext(name) == ".sst" }

// truncateTornChangeSet ends the table list before its first invalid change set,
// which Badger would refuse. The earlier ones describe a complete checkpoint.
func truncateTornChangeSet(list *os.File) error {
	data, err := os.ReadFile(list.Name())
	if err != nil {
		return err
	}
	rest := data[min(len(tableListHeader), len(data)):]
	for len(rest) >= changeSetHeaderSize {
		length, body := binary.BigEndian.Uint32(rest), rest[changeSetHeaderSize:]
		if int64(length) > int64(len(body)) || crc32.Checksum(body[:length], castagnoli) != binary.BigEndian.Uint32(rest[4:]) {
			break
		}
		rest = body[length:]
	}
	if len(rest) == 0 {
		return nil
	}
	return list.Truncate(int64(len(data) - len(rest)))
}

// readTable reads a table into memory, and verifies it.
func readTable(directory vfs.Dir, id uint64) (*table.Table, error) {
	name := table.IDToFilename(id)
	data, err := os.ReadFile(directory.Path(name))
	if err != nil {
		return nil, err
	}
	t, err := parseTable(data, id)
	if err != nil { // Badger's error has the table's bytes in it
		return nil, fmt.Errorf("table %s is malformed or fails its checksum", name)
	}
	return t, nil
}

func parseTable(data []byte, id uint64) (t *table.Table, err error) {
	defer recoverTablePanic(&err, new(false))
	t, err = table.OpenInMemoryTable(slices.Clip(data), id, &table.Options{BlockSize: blockSize})
	if err != nil {
		return nil, err
	}
	return t, t.VerifyChecksum()
}

// checkFooters verifies that the bytes which Badger reads at open are unchanged, and
// brings them into the page cache. Badger reads them on goroutines of its own, where
// a malformed or unreadable table would end the process.
func (set *tableSet) checkFooters() error {
	buffer := make([]byte, footerSize+1) // one more byte reveals a file that has grown
	for _, t := range set.files {
		file, err := set.directory.Open(t.getName(), os.O_RDONLY)
		if err != nil {
			return err
		}
		n, err := file.ReadAt(buffer, max(t.size-footerSize, 0))
		_ = file.Close() // only read
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if crc32.Checksum(buffer[:n], castagnoli) != t.footerChecksum {
			return fmt.Errorf("table %s has changed since it was written", t.getName())
		}
	}
	return nil
}

// appendChangeSet commits changes to the table list. beforeFsync is a step between
// the write and the fsync. After a failure the list is as it was.
func (set *tableSet) appendChangeSet(changes []*pb.ManifestChange, beforeFsync func() error) error {
	body, err := proto.Marshal(&pb.ManifestChangeSet{Changes: changes})
	if err != nil {
		return err
	}
	data := binary.BigEndian.AppendUint32(nil, uint32(len(body)))
	data = append(binary.BigEndian.AppendUint32(data, crc32.Checksum(body, castagnoli)), body...)
	list, err := set.directory.Open(badger.ManifestFilename, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer list.Close()
	_, err = list.WriteAt(data, set.listSize)
	if err == nil {
		err = beforeFsync()
	}
	if err == nil {
		err = list.Sync()
	}
	if err != nil {
		return errors.Join(err, list.Truncate(set.listSize))
	}
	set.listSize += int64(len(data))
	return nil
}
