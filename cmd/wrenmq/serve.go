package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/watchdog"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or Ctrl-C. SIGHUP reloads the certificates, the log
level and the limits of MQTT and AMQP, and logs the changes that need a restart.

Each flag is also a key in the --config file (data_dir) and an environment
variable (WRENMQ_DATA_DIR).`,
		Example: `  wrenmq serve
  wrenmq serve --mqtt 127.0.0.1:1883 --ws off --data-dir /var/lib/wrenmq
  wrenmq serve --config wrenmq.toml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd) },
	}
	config.AddFlags(cmd.Flags())
	return cmd
}

func serve(cmd *cobra.Command) error {
	settings, err := config.Load(cmd.Flags())
	if err != nil {
		return err
	}
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	zerolog.SetGlobalLevel(settings.Level())
	signal.Ignore(syscall.SIGPIPE) // or a write to a closed standard error would end the process
	stderr := &monitor.AsyncWriter{Destination: os.Stderr}
	cmd.SetErr(stderr) // main flushes it
	log := newLogger(stderr)
	stderr.OnDropped = func(lineCount int) {
		log.Warn().Int("lines", lineCount).Msg("dropped log lines because standard error was stalled or not writable")
	}

	watchdog.LimitHeap(server.MemoryLimit(settings))
	stopping := cmd.Context().Done()
	go server.RunHeapTrimmer(stopping)
	broker, err := server.Start(settings, server.Options{Logger: log, Version: programVersion()})
	if err != nil {
		return err
	}
	go reportToSystemd(cmd.Context(), log, broker.Probe)
	for {
		select {
		case <-stopping:
			return closeWithTimeout(broker.Close)
		case <-reload:
		}
		var unapplied []string
		if settings, err = config.Load(cmd.Flags()); err == nil {
			unapplied, err = broker.Reload(settings)
		}
		if err != nil {
			log.Error().Err(err).Msg("not reloaded: the current settings remain in effect")
			continue
		}
		zerolog.SetGlobalLevel(settings.Level())
		log.Info().Msg("reloaded the certificates, the log level and the limits of MQTT and AMQP")
		if len(unapplied) > 0 {
			log.Warn().Strs("keys", unapplied).Msg("these settings have changed, and need a restart")
		}
	}
}

// shutdownTimeout is below the 90 s after which systemd sends SIGKILL.
const shutdownTimeout = 30 * time.Second

// closeWithTimeout returns the result of closeBroker, or an error if a failed disk
// blocks it for shutdownTimeout. Exiting then is as safe as a crash: every
// acknowledged message is in the journal.
func closeWithTimeout(closeBroker func() error) error {
	result := make(chan error, 1)
	go func() { result <- closeBroker() }()
	select {
	case err := <-result:
		return err
	case <-time.After(shutdownTimeout):
		return fmt.Errorf("shutdown timeout of %v exceeded; the next start recovers from the journal", shutdownTimeout)
	}
}

// newLogger returns a logger that writes human-readable lines to a terminal, and JSON
// lines otherwise.
func newLogger(stderr io.Writer) zerolog.Logger {
	log := zerolog.New(stderr)
	if term.IsTerminal(int(os.Stderr.Fd())) {
		log = log.Output(zerolog.ConsoleWriter{Out: stderr, TimeFormat: time.TimeOnly})
	}
	return log.With().Timestamp().Logger()
}
