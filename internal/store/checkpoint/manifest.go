package checkpoint

import (
	"fmt"

	"github.com/wrenmq/wrenmq/internal/store/journal"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// Manifest describes a checkpoint, and is the last value that it writes. It is
// unrelated to Badger's MANIFEST file, which this package calls the table list.
type Manifest struct {
	// Position is the end of the journal prefix that the checkpoint includes. It is
	// zero if there is no checkpoint.
	Position journal.Position
	// IsCleanShutdown is set on the checkpoint that Close writes.
	IsCleanShutdown bool
	// CrashPosition is where the journal ended at the last unclean stop.
	CrashPosition journal.Position
	Salt          journal.Salt
	Clock         journal.ClockReading
	// DamagedSegments has the starts of at most MaxDamagedSegments segments to quarantine.
	DamagedSegments []journal.Position

	// digest is the sum of the checksums of all other values. It reveals keys that
	// Badger loses without an error.
	digest uint64
}

// MaxDamagedSegments keeps a Manifest smaller than a block.
const MaxDamagedSegments = 1024

func (m *Manifest) append(dst []byte) []byte {
	var cleanShutdown uint64
	if m.IsCleanShutdown {
		cleanShutdown = 1
	}
	dst = varint.Append(dst, uint64(m.Position), m.digest, cleanShutdown, uint64(m.CrashPosition), uint64(m.Salt))
	dst = m.Clock.Append(dst)
	for _, start := range m.DamagedSegments {
		dst = varint.Append(dst, uint64(start))
	}
	return dst
}

// decodeManifest reads DamagedSegments up to the end of data or up to a zero, after
// which a later version may add fields.
func decodeManifest(data []byte) (Manifest, error) {
	r := varint.NewReader(data)
	m := Manifest{
		Position:        journal.Position(r.Uint()),
		digest:          r.Uint(),
		IsCleanShutdown: r.Uint() == 1,
		CrashPosition:   journal.Position(r.Uint()),
		Salt:            journal.Salt(r.Uint()),
		Clock:           journal.DecodeClockReading(&r),
	}
	for start := r.OptionalUint(); start != 0; start = r.OptionalUint() {
		m.DamagedSegments = append(m.DamagedSegments, journal.Position(start))
	}
	if !r.Valid() {
		return Manifest{}, fmt.Errorf("%w: its manifest of %d bytes is truncated", ErrDamaged, len(data))
	}
	return m, nil
}
