package server

import (
	"time"

	"github.com/wrenmq/wrenmq/server/management"
)

// openAdmin runs before the listeners open, so that the queues of the definitions
// file exist for the first message.
func (s *Server) openAdmin() (err error) {
	s.Admin, err = management.New(management.Options{
		Store: s.Store, Monitor: s.Monitor, Users: s.Users, Broker: s.Core, MQTT: s.MQTT, Uplinks: s.Uplinks,
		Version: s.options.Version, MemoryLimit: MemoryLimit(s.settings), Listeners: s.describeListeners, CertificateExpiry: s.certificateExpiry,
	})
	if err != nil {
		return err
	}
	s.onStop(s.Admin.Close)
	s.control.Handle("/api/", s.Admin.ForOperator())
	s.control.Handle("/debug/pprof/", s.Admin.ForOperator())
	return withDefinitions(s.settings, s.importDefinitions)
}

func (s *Server) importDefinitions(text []byte) error {
	report, err := s.Admin.Import(text)
	for _, o := range report.LeftOut {
		s.Monitor.Log.Warn().Str("file", s.settings.Definitions).Str("what", o.What).Str("reason", o.Reason).Msg("left out of the definitions")
	}
	return err
}

func (s *Server) describeListeners() (all []management.Listener) {
	for _, l := range s.listeners {
		all = append(all, management.Listener{Protocol: l.Protocol, Address: l.address, TLS: l.Protocol.TLS() || s.servesHTTPS(l)})
	}
	return all
}

func (s *Server) certificateExpiry() time.Time {
	for _, c := range s.certificates { // every set has the same server certificates
		return c.Expires()
	}
	return time.Time{}
}
