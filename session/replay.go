package session

import (
	"time"

	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/retained"
)

// retainedReplay sends the retained messages of one subscription. It has a position in
// the backlog's order: after the messages that were queued at SUBSCRIBE and before all
// later ones, so a subscriber never sees a topic revert to an older value.
type retainedReplay struct {
	source        *retained.Stream // nil once it is read to the end
	sub           *subscription    // nil for messages that are to be resent
	ready         []retainedMessage
	backlogOffset int64 // the consumedCount at which the replay starts
	sequence      uint64

	reading bool
}

type retainedMessage struct {
	message *message.Shared
	options deliveryOptions
}

func (s *Session) addReplay(source *retained.Stream, sub *subscription) ReplaySequence {
	s.reloadBacklog()
	ds := s.ensureDeliveryState()
	replay := &retainedReplay{source: source, sub: sub, backlogOffset: ds.consumedCount + ds.queuedCount(), sequence: s.registry.lastReplaySequence.Add(1)}
	ds.replays = append(ds.replays, replay)
	if s.isPersistent() && sub.qos > 0 {
		sub.flags |= retainedPending
	}
	return ReplaySequence(replay.sequence)
}

// appendForResend appends im, an in-flight retained message, to a replay that resends
// it after backlogOffset items of the backlog.
func appendForResend(replays []*retainedReplay, backlogOffset int64, im *inflightMessage) []*retainedReplay {
	if len(replays) == 0 || replays[len(replays)-1].backlogOffset != backlogOffset {
		replays = append(replays, &retainedReplay{backlogOffset: backlogOffset})
	}
	replay := replays[len(replays)-1]
	replay.ready = append(replay.ready, retainedMessage{im.retained, im.options})
	return replays
}

// StartReplays starts the retained replays up to and including sequence number t.
func (s *Session) StartReplays(t ReplaySequence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ds := s.delivery; ds != nil {
		ds.startedReplaySequence = max(ds.startedReplaySequence, uint64(t))
		(*backlogOwner)(s).Dispatch()
	}
}

// sendRetained advances the first replay by one step, and reports whether it made
// progress.
func (s *Session) sendRetained(c *deliveryContext) bool {
	ds := s.delivery
	replay := ds.replays[0]
	switch {
	case replay.sequence > ds.startedReplaySequence || replay.reading:
		return false
	case replay.sub != nil && replay.sub.flags&removed != 0, len(replay.ready) == 0 && replay.source == nil:
		replay.releaseMessages()
		ds.replays[0], ds.replays = nil, ds.replays[1:]
		if replay.sub != nil && replay.sub.flags&retainedPending != 0 {
			ds.completedReplays = append(ds.completedReplays, replay.sub)
		}
		return true
	case len(replay.ready) == 0:
		replay.reading = true
		s.registry.Store.Go(func() { s.readReplayBatch(replay) })
		return false
	}
	next := replay.ready[0]
	if !s.canStartDelivery(next.options) || next.options.qos() > 0 && ds.retainedBytes >= maxBufferedBytes {
		return false
	}
	replay.ready[0], replay.ready = retainedMessage{}, replay.ready[1:]
	s.startDelivery(c, outgoingMessage{message: next.message, sub: replay.sub, options: next.options, source: sourceReplay})
	return true
}

const readRetryDelay = time.Second

// readReplayBatch reads the next batch of replay. It runs on a store worker.
func (s *Session) readReplayBatch(replay *retainedReplay) {
	r := s.registry
	batch, err := replay.source.Next()
	if err != nil {
		r.Monitor.ClientLog.Error().Err(err).Msg("cannot read retained messages; trying again")
		time.AfterFunc(readRetryDelay, func() { r.Store.Go(func() { s.readReplayBatch(replay) }) })
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	replay.reading = false
	if len(batch) == 0 {
		replay.source = nil
	}
	for _, m := range batch {
		if replay.sub.accepts(&m.Message) {
			replay.ready = append(replay.ready, retainedMessage{m, newDeliveryOptions(min(m.QoS, replay.sub.qos), true)})
		} else {
			m.Release()
		}
	}
	(*backlogOwner)(s).Dispatch()
}

func (st *retainedReplay) releaseMessages() {
	for _, r := range st.ready {
		r.message.Release()
	}
	st.ready = nil
}

func (ds *deliveryState) releaseReplays() {
	for _, replay := range ds.replays {
		replay.releaseMessages()
	}
}

// saveCompletedReplays clears retainedPending in the stored subscriptions once all
// retained messages are acknowledged. Until then a restart replays them.
func (s *Session) saveCompletedReplays() {
	ds := s.delivery
	if len(ds.replays) > 0 || ds.retainedBytes > 0 {
		return
	}
	for _, sub := range ds.completedReplays {
		sub.flags &^= retainedPending
		if sub.flags&removed == 0 {
			s.saveSubscription(sub)
		}
	}
	ds.completedReplays = nil
}
