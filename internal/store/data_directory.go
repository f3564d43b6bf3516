package store

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/store/vfs"
)

// FormatVersion is the data format that this program writes. Every byte of an earlier
// format is valid in it, so migration only has to update the format file, before
// anything that an older program would misread is written.
const FormatVersion = 2

const (
	formatFileName       = "format"
	formatFileText       = "wrenmq data format %d\n"
	lockFileName         = "lock"
	reserveDirectoryName = "reserve"

	// TicketKeyFilePrefix starts the name of each file of TLS session ticket keys in the
	// data directory. Backups omit those files, since whoever has the keys can decrypt
	// recorded TLS 1.2 sessions and forge tickets.
	TicketKeyFilePrefix = "tls-tickets"
	// ManagementKeyFile holds the management listener's self-signed certificate and its
	// private key. Backups omit it too.
	ManagementKeyFile = "tls-management.pem"
)

// ErrLocked is returned when another process has the data directory open.
var ErrLocked = errors.New("in use by another wrenmq process")

// SyncDirectory makes the entries of the directory at path durable.
func SyncDirectory(path string) error { return vfs.Dir(path).Sync() }

func encodeFormatFile(version int) []byte { return fmt.Appendf(nil, formatFileText, version) }

// countDifferentBits returns -1 if the lengths of a and b differ.
func countDifferentBits(a, b []byte) (count int) {
	if len(a) != len(b) {
		return -1
	}
	for i := range a {
		count += bits.OnesCount8(a[i] ^ b[i])
	}
	return count
}

// readFormatVersion returns zero if the format file is missing or damaged, and an error
// for a newer format. A file that differs from a known one by a single bit is damaged,
// so the file of a later format must differ from all earlier ones by more.
func readFormatVersion(dataDir vfs.Dir) (int, error) {
	text, _ := os.ReadFile(dataDir.Path(formatFileName)) // an unreadable file is written again
	hasFlippedBit := false
	for version := 1; version <= FormatVersion; version++ {
		switch countDifferentBits(text, encodeFormatFile(version)) {
		case 0:
			return version, nil
		case 1:
			hasFlippedBit = true
		}
	}
	var version int
	_, _ = fmt.Sscanf(string(text), formatFileText, &version)
	if version > FormatVersion && !hasFlippedBit {
		return 0, fmt.Errorf("it has format %d, and this wrenmq supports formats up to %d: run a newer version", version, FormatVersion)
	}
	return 0, nil
}

// writeFormatFile durably sets the format to FormatVersion.
func writeFormatFile(dataDir vfs.Dir) error {
	text := encodeFormatFile(FormatVersion)
	err := vfs.ReplaceFile(dataDir, formatFileName, vfs.Contents(text))
	if !vfs.IsNoSpace(err) {
		return err
	}
	// Overwriting needs no space, and a torn write leaves a damaged file, which the next
	// start writes again.
	file, openErr := dataDir.Open(formatFileName, os.O_WRONLY)
	if openErr != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(text, 0)
	return errors.Join(err, file.Truncate(int64(len(text))), file.Sync())
}

func lockDataDirectory(dataDir vfs.Dir) (*flock.Flock, error) {
	lock := flock.New(dataDir.Path(lockFileName))
	isLocked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !isLocked {
		return nil, ErrLocked
	}
	return lock, nil
}

// restrictIfEmpty makes an empty directory private to its owner. One with other contents,
// such as /tmp, keeps its mode, and so does a volume that this user does not own. The
// store's own files are private in any case.
func restrictIfEmpty(dataDir vfs.Dir) {
	entries, err := os.ReadDir(string(dataDir))
	if err == nil && (len(entries) == 0 || len(entries) == 1 && entries[0].Name() == "lost+found") {
		_ = os.Chmod(string(dataDir), vfs.DirectoryMode)
	}
}

// claimDataDirectory creates dataDir if necessary, locks it, and migrates it to
// FormatVersion. A newer format is refused before anything is modified.
func claimDataDirectory(dataDir vfs.Dir, logger zerolog.Logger) (*flock.Flock, error) {
	version, err := readFormatVersion(dataDir)
	if err != nil {
		return nil, err
	}
	restrictIfEmpty(dataDir)
	if err := os.MkdirAll(dataDir.Path(journal.DirectoryName), vfs.DirectoryMode); err != nil {
		return nil, err
	}
	lock, err := lockDataDirectory(dataDir)
	if err != nil || version == FormatVersion {
		return lock, err
	}
	err = writeFormatFile(dataDir)
	if err == nil {
		err = SyncDirectory(filepath.Dir(filepath.Clean(string(dataDir)))) // dataDir itself may be new
		if errors.Is(err, os.ErrPermission) {
			err = nil // then this process did not create it
		}
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	if version > 0 {
		logger.Info().Int("from_format", version).Int("to_format", FormatVersion).
			Msg("migrated the data directory; older versions of wrenmq can no longer open it")
	}
	return lock, nil
}
