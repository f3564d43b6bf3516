// Package server connects the components of the broker, and starts and stops
// them. End-to-end tests start it as the program does.
package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/rs/zerolog"

	"github.com/wrenmq/wrenmq/amqp"
	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/bridge/convert"
	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/mqtt"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/management"
)

// Options are the parameters of a server that are not settings.
type Options struct {
	Logger  zerolog.Logger
	Version string
	// Store holds the options that only tests set.
	Store store.Options
}

// Server is a running broker.
type Server struct {
	Store     *store.Store
	Monitor   *monitor.Monitor
	Users     *auth.Authority
	Core      *broker.Broker
	Bridges   *bridge.Registry
	Uplinks   *uplink.Set
	Transport *transport.Server
	MQTT      *mqtt.Server
	AMQP      *amqp.Server
	Admin     *management.API

	settings  *config.Config
	options   Options
	scheduler *clock.Scheduler
	// control serves the command line.
	control      *http.ServeMux
	certificates map[bool]*transport.Certificates // by whether a client certificate is required
	listeners    []boundListener
	// stopFuncs close every component but the store. They run in reverse order.
	stopFuncs []func()
}

// Start opens the data directory and the listeners.
func Start(settings *config.Config, o Options) (*Server, error) {
	s := &Server{settings: settings, options: o, Monitor: monitor.New(o.Logger), control: http.NewServeMux()}
	o.Store.Dir, o.Store.Logger = settings.DataDir, o.Logger
	o.Store.Quota, o.Store.SyncInterval = int64(settings.Storage.Quota), settings.Storage.SyncInterval.Duration
	var err error
	if s.Store, err = store.Open(o.Store); err != nil {
		return nil, err
	}
	for _, step := range []func() error{
		s.startPauseDetector,
		s.openUsers,
		s.addFirstUser,
		s.openBroker,
		s.startWatchdog,
		s.openAdmin,
		s.startUplinks,
		s.openListeners,
		s.openHTTP,
		s.openControl,
	} {
		if err := step(); err != nil {
			s.stopComponents()
			return nil, errors.Join(err, s.Store.Close())
		}
	}
	s.Users.PruneTombstones()
	s.logStartup()
	return s, nil
}

func (s *Server) onStop(stop func()) { s.stopFuncs = append(s.stopFuncs, stop) }

func (s *Server) openUsers() (err error) {
	c := s.settings
	o := auth.Options{
		Store: s.Store, Dir: c.DataDir, Monitor: s.Monitor,
		FailuresPerMinute: c.Limits.FailedLoginsPerMinute, MaxWaiting: c.Limits.MaxWaitingLogins,
	}
	if o.JWT, err = loadJWT(c.JWT); err != nil {
		return err
	}
	if s.Users, err = auth.Open(o); err == nil {
		s.onStop(s.Users.Close)
	}
	return err
}

// openBroker restores what was stored, and only then lets its timers run: a
// will or an expired message must find every destination.
func (s *Server) openBroker() (err error) {
	s.scheduler = clock.NewScheduler(s.Store.Clock())
	s.onStop(s.scheduler.Close)
	s.Core, err = broker.Open(broker.Options{
		Store: s.Store, Scheduler: s.scheduler, Monitor: s.Monitor, Users: s.Users, Formats: convert.Formats{},
	})
	if err != nil {
		return err
	}
	s.Uplinks, err = uplink.Open(uplink.Options{
		Store: s.Store, Scheduler: s.scheduler, Monitor: s.Monitor, MaxMessageSize: int(s.settings.Limits.MaxMessageSize),
	}, s.settings.UplinkSettings())
	if err != nil {
		return err
	}
	s.Bridges, err = bridge.Open(bridge.Options{
		Store: s.Store, Scheduler: s.scheduler, Monitor: s.Monitor, Users: s.Users, Broker: s.Core, Version: s.options.Version,
		Forwarders: s.Uplinks.Forwarders(),
	})
	if err != nil {
		return err
	}
	s.Monitor.Drop(monitor.DropPurged, "queues and sessions that had ended before this start", s.Store.DropUnopened())
	s.Core.Start()
	s.Bridges.Start()

	limits := &s.settings.Limits
	s.MQTT = mqtt.NewServer(s.Bridges, getMQTTLimits(limits))
	s.AMQP = amqp.NewServer(amqp.Options{
		Broker: s.Core, Version: s.options.Version, Limits: getAMQPLimits(limits, MemoryLimit(s.settings)),
	})
	s.Transport = transport.New(s.Store.Clock(), s.Monitor.Log, getTransportLimits(limits, MemoryLimit(s.settings)))
	s.Transport.Monitor, s.Transport.CountTableDescriptors = s.Monitor, s.Store.MaxDescriptors
	s.onStop(func() {
		if err := s.Transport.Shutdown(context.Background()); err != nil {
			s.Monitor.Log.Warn().Err(err).Msg("shutdown timeout exceeded; aborted the remaining connections")
		}
	})
	return nil
}

// startUplinks runs after the definitions file is imported, so that messages waiting
// upstream find its queues.
func (s *Server) startUplinks() error {
	s.Uplinks.Start(s.Bridges)
	s.onStop(s.Uplinks.Close)
	return nil
}

func (s *Server) logStartup() {
	log := s.Monitor.Log
	for _, l := range s.listeners {
		log.Info().Str("protocol", string(l.Protocol)).Stringer("address", l.address).Msg("listening")
	}
	if s.Users.SetupMode() {
		log.Info().Msg("setup mode: only clients on this machine get in, anonymously or as guest/guest, until `wrenmq user add`")
	}
	log.Info().Str("version", s.options.Version).Str("data_dir", s.settings.DataDir).Msg("ready")
}

// Close disconnects the clients, syncs the journal and writes a checkpoint.
func (s *Server) Close() error {
	s.Monitor.Log.Info().Msg("stopping")
	s.stopComponents()
	return s.Store.Close()
}

// Abandon simulates a crash for recovery tests: the server stops without further writes.
func (s *Server) Abandon() error {
	defer s.stopComponents()
	return s.Store.Abandon()
}

func (s *Server) stopComponents() {
	for _, stop := range slices.Backward(s.stopFuncs) {
		stop()
	}
}
