package session

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
)

func (s *Session) openBacklog() *deliveryState {
	ds := s.ensureDeliveryState()
	if ds.backlog == nil {
		ds.backlog = s.registry.Store.OpenBacklog(s.id, (*backlogOwner)(s))
		ds.resending, s.backlogUnloaded = ds.resending || s.backlogUnloaded, false
		s.loadLimits()
		if s.started {
			ds.backlog.Peek() // so that new messages stay in memory for it
		}
		if s.link != nil {
			s.scheduleMaintenance()
		}
	}
	return ds
}

// maxUnloadedMessages is the longest backlog that is unloaded. The fixed memory of a
// longer one is negligible, and the time to find its head again grows with its length.
const maxUnloadedMessages = 1024

// unloadBacklog closes the backlog of an offline session, because memory cannot hold
// an open backlog for every offline client. The offline timer takes over the next
// sweep.
func (s *Session) unloadBacklog() {
	ds := s.delivery
	queued := ds.backlog.Len()
	if queued > maxUnloadedMessages || ds.isRemovingExpired || ds.purging || len(ds.replays) > 0 || !ds.backlog.Unload() {
		return
	}
	ds.backlog = nil
	ds.limits = nil
	s.backlogUnloaded = queued > 0
	if at := ds.maintenanceAt; at != 0 {
		s.cancelMaintenance()
		if s.backlogUnloaded {
			s.scheduleOfflineSweep(at)
		}
	}
}

// reloadBacklog reopens an unloaded backlog.
func (s *Session) reloadBacklog() {
	if s.backlogUnloaded {
		s.openBacklog()
	}
}

// trimBacklog drops messages from the head of the backlog while it exceeds its limits
// and, during a sweep, while they are expired.
func (s *Session) trimBacklog(c *deliveryContext) {
	ds := s.delivery
	if ds.purging && !s.purgeBacklog(c) {
		return
	}
	for ds.queuedCount() > 0 {
		isOverLimit := ds.limits.requiresHeadDrop(ds.backlog)
		if !isOverLimit && !ds.isRemovingExpired {
			break
		}
		it := ds.backlog.Peek()
		if it == nil {
			return
		}
		reason := monitor.DropLimit
		if !isOverLimit {
			if s.endSweepUnlessExpired(ds.getDeadline(&it.Message().Message, deliveryOptions(it.Mark))) {
				break
			}
			reason = monitor.DropExpired
		}
		s.discardOutgoing(c, s.takeFromBacklog(), reason)
		s.scheduleMaintenance()
	}
	ds.isRemovingExpired = false
	if !s.started && ds.backlog != nil {
		ds.backlog.ReleaseCache()
	}
}

// purgeBacklog discards the backlog, and reports false if it must first wait for a
// disk read. The messages that have a packet id come first and are discarded one
// by one, because the client may still hold a QoS 2 id and needs a PUBREL for it.
func (s *Session) purgeBacklog(c *deliveryContext) bool {
	ds := s.delivery
	for ds.queuedCount() > 0 {
		it := ds.backlog.Peek()
		if it == nil {
			return false
		}
		if deliveryOptions(it.Mark).packetID() == 0 {
			count, _ := ds.backlog.Purge()
			ds.consumedCount += count
			s.countDrops(monitor.DropAbandoned, count)
			break
		}
		s.discardOutgoing(c, s.takeFromBacklog(), monitor.DropAbandoned)
	}
	ds.purging = false
	return true
}

// endSweepUnlessExpired ends a sweep unless the first message, with this deadline, has expired.
func (s *Session) endSweepUnlessExpired(deadline clock.Time) bool {
	now := s.registry.Scheduler.Now()
	if deadline != 0 && now > deadline {
		return false
	}
	if deadline != 0 {
		s.scheduleMaintenanceBy(max(deadline+1, now.Add(maintenanceDelay)))
	}
	return true
}

// maintenanceDelay is how long an idle backlog stays open, and the least time between
// two sweeps.
const maintenanceDelay = 5 * time.Second

func (s *Session) scheduleMaintenance() {
	if ds := s.delivery; !ds.maintenanceScheduled {
		ds.maintenanceScheduled = true
		s.scheduleMaintenanceBy(s.registry.Scheduler.Now().Add(maintenanceDelay))
	}
}

func (s *Session) scheduleMaintenanceBy(at clock.Time) {
	if ds := s.delivery; ds.maintenanceAt == 0 || at < ds.maintenanceAt {
		ds.maintenanceAt = at
		s.registry.Scheduler.Set(&ds.timer, at, (*maintenanceTimeoutHandler)(s))
	}
}

func (s *Session) cancelMaintenance() {
	ds := s.delivery
	s.registry.Scheduler.Stop(&ds.timer)
	ds.maintenanceAt, ds.maintenanceScheduled = 0, false
}

// maintenanceTimeoutHandler closes the backlog if it is idle, and otherwise removes
// its expired messages.
type maintenanceTimeoutHandler Session

func (t *maintenanceTimeoutHandler) Timeout(clock.Time) {
	s := (*Session)(t)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maintainBacklog()
}

func (s *Session) maintainBacklog() {
	ds := s.delivery
	if ds == nil || ds.backlog == nil {
		return
	}
	s.cancelMaintenance()
	if ds.window.count == 0 {
		ds.window.slots = nil
	}
	ds.isRemovingExpired = !ds.backlog.Idle()
	if !ds.isRemovingExpired {
		ds.backlog.Close()
		ds.backlog, ds.limits = nil, nil
	}
	(*backlogOwner)(s).Dispatch()
}

// startupSweepSeconds is the period over which startupSweep spreads its disk reads.
const startupSweepSeconds = 600

// startupSweep removes expired messages from the backlogs that were loaded at
// start-up. It uses one timer, because there may be a very large number of sessions.
type startupSweep struct {
	scheduler *clock.Scheduler
	timer     clock.Timer
	sessions  []*Session
	perSecond int
}

func (u *startupSweep) start(scheduler *clock.Scheduler) {
	if len(u.sessions) > 0 {
		u.scheduler, u.perSecond = scheduler, len(u.sessions)/startupSweepSeconds+1
		scheduler.Set(&u.timer, scheduler.Now().Add(maintenanceDelay), u)
	}
}

func (u *startupSweep) Timeout(now clock.Time) {
	due := u.sessions[:min(u.perSecond, len(u.sessions))]
	for _, s := range due {
		s.mu.Lock()
		if s.offline != nil && !s.ended { // a connected session schedules its own maintenance
			s.scheduleOfflineSweep(now)
		}
		s.mu.Unlock()
	}
	clear(due)
	u.sessions = u.sessions[len(due):]
	if len(u.sessions) == 0 {
		u.sessions = nil
		return
	}
	u.scheduler.Set(&u.timer, now.Add(time.Second), u)
}
