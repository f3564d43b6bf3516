package server

import (
	"cmp"
	"os"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/watchdog"
	"github.com/wrenmq/wrenmq/server/config"
)

// MemoryLimit returns the bytes that the broker may use, or zero if that is
// unknown.
func MemoryLimit(settings *config.Config) int64 {
	return cmp.Or(int64(settings.Storage.MemoryLimit), watchdog.MemoryLimit(os.DirFS("/")))
}

func (s *Server) startWatchdog() error {
	s.onStop(watchdog.Start(watchdog.Options{
		Store: s.Store, Log: s.Monitor.Log, Backlogs: s.iterateBacklogs,
		MemoryLimit: MemoryLimit(s.settings), AbandonAfter: s.settings.Storage.AbandonAfter.Duration,
	}).Stop)
	return nil
}

// iterateBacklogs yields the iterateBacklogs of all uplinks, queues, shared groups and sessions.
func (s *Server) iterateBacklogs(yield func(watchdog.Backlog) bool) {
	for _, u := range s.Uplinks.Statuses() {
		if !yield(watchdog.Backlog{Kind: "uplink", VirtualHost: u.VirtualHost, Name: u.Name, Messages: u.Backlog + u.Parked, Bytes: u.BacklogBytes}) {
			return
		}
	}
	for _, v := range s.Core.ListVHosts() {
		for _, q := range v.Queues() {
			stats := q.Stats()
			waiting := stats.Ready + stats.Unacknowledged + stats.Delayed
			if !yield(watchdog.Backlog{Kind: "queue", VirtualHost: v.Name(), Name: q.Name, Messages: waiting, Bytes: stats.ReadyBytes}) {
				return
			}
		}
		bridge := s.Bridges.Get(v.Name())
		if bridge == nil { // the virtual host has just been deleted
			continue
		}
		for _, g := range bridge.Sessions.Groups() {
			if !yield(watchdog.Backlog{Kind: "group", VirtualHost: v.Name(), Name: g.Filter, Messages: g.Queued, Bytes: g.QueuedBytes}) {
				return
			}
		}
		for _, id := range bridge.Sessions.ClientIDs() {
			info, exists := bridge.Sessions.Info(id)
			b := watchdog.Backlog{Kind: "session", VirtualHost: v.Name(), Name: id, Messages: info.Queued + int64(info.InFlight), Bytes: info.QueuedBytes}
			if info.Peer == nil {
				b.OfflineSince = info.OfflineSince
				b.Discard = func(before clock.Time) bool { return bridge.Sessions.DiscardAbandonedBacklog(id, before) }
			}
			if exists && !yield(b) {
				return
			}
		}
	}
}
