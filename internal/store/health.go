package store

import (
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/internal/store/journal"
)

// Damage describes a corrupt or missing part of the data directory.
type Damage struct {
	File   string
	Detail string
}

// Stats is the store's condition, and its work since start-up.
type Stats struct {
	// JournalBytes is the size of the segments on disk.
	JournalBytes int64
	// Writes counts the journal's batches, and WriteTime is their total duration,
	// including the fsyncs.
	Writes    uint64
	WriteTime time.Duration
	// LostMessages could not be read back intact.
	LostMessages uint64
	Damage       []Damage
}

// maxDamageReports are kept and logged. One fault can cause thousands.
const maxDamageReports = 100

// health collects Stats, and is safe for concurrent use.
type health struct {
	logger zerolog.Logger

	mu    sync.Mutex
	stats Stats
}

// Stats returns the current values.
func (s *Store) Stats() Stats {
	s.health.mu.Lock()
	stats := s.health.stats
	stats.Damage = slices.Clone(stats.Damage)
	s.health.mu.Unlock()
	stats.JournalBytes = s.files.Size()
	return stats
}

func (h *health) hasDamage() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.stats.Damage) > 0
}

// reportDamage records and logs each distinct damage once.
func (h *health) reportDamage(file, detail string) {
	damage := Damage{file, detail}
	h.mu.Lock()
	isNew := len(h.stats.Damage) < maxDamageReports && !slices.Contains(h.stats.Damage, damage)
	if isNew {
		h.stats.Damage = append(h.stats.Damage, damage)
	}
	h.mu.Unlock()
	if isNew {
		h.logger.Error().Str("file", file).Str("detail", detail).Msg("the store is damaged")
	}
}

func (h *health) reportMissingMessages() {
	h.reportDamage(journal.DirectoryName, "messages in a missing part of the journal are dropped")
}

func (h *health) recordWrite(duration time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stats.Writes++
	h.stats.WriteTime += duration
}

// reportLostMessage records that the message at position cannot be read back.
func (s *Store) reportLostMessage(position Position) {
	s.health.mu.Lock()
	s.health.stats.LostMessages++
	s.health.mu.Unlock()
	segment, found := s.files.FindSegment(position)
	if !found {
		s.health.reportMissingMessages()
		return
	}
	s.files.MarkDamaged(segment.Start)
	s.health.reportDamage(s.files.SegmentName(segment), "messages in this segment fail their checksum and are dropped")
}
