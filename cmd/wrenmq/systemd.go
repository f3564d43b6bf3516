package main

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"
)

// reportToSystemd sends READY=1, and then WATCHDOG=1 after each successful probe, until
// ctx ends. Outside systemd it does nothing.
func reportToSystemd(ctx context.Context, log zerolog.Logger, probe func(context.Context) error) {
	notify := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			log.Warn().Err(err).Str("state", state).Msg("cannot notify systemd")
		}
	}
	notify(daemon.SdNotifyReady)
	defer notify(daemon.SdNotifyStopping)

	watchdogTimeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn().Err(err).Msg("cannot read systemd's watchdog timeout")
	}
	interval := watchdogTimeout / 4 // so that one slow probe does not cause a restart
	// Without a watchdog the interval is zero, and never ticks.
	for tick := time.Tick(interval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		attempt, cancel := context.WithTimeout(ctx, 2*interval)
		err := probe(attempt)
		cancel()
		if err == nil {
			notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			log.Error().Err(err).Msg("liveness probe failed; systemd restarts the broker if probes keep failing")
		}
	}
}
