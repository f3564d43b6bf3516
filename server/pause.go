package server

import (
	"context"
	"time"

	"github.com/wrenmq/wrenmq/internal/clock"
)

// startPauseDetector supplies the heartbeat by which the clock detects that the
// process was paused.
func (s *Server) startPauseDetector() error {
	ctx, cancel := context.WithCancel(context.Background())
	s.onStop(cancel)
	go func() {
		for tick := time.Tick(clock.HeartbeatInterval); ; {
			if pause := s.Store.Clock().Heartbeat(); pause > 0 {
				s.Monitor.Log.Warn().Stringer("duration", pause).Msg("the process was paused; timeouts of silent clients are postponed")
			}
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return nil
}
