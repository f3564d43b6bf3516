package server

import "github.com/wrenmq/wrenmq/server/config"

// Reload reloads the certificates and token keys, and applies the MQTT and AMQP limits.
// The caller applies the log level. It returns the keys of other changed settings, which
// take effect at the next start.
func (s *Server) Reload(settings *config.Config) (unapplied []string, err error) {
	tokenVerifier, err := loadJWT(settings.JWT)
	if err != nil {
		return nil, err
	}
	for _, c := range s.certificates {
		if err := c.Reload(); err != nil {
			return nil, err
		}
	}
	s.Transport.CloseRevokedConnections()
	s.Users.SetJWT(tokenVerifier)
	s.MQTT.SetOptions(getMQTTLimits(&settings.Limits))
	s.AMQP.SetLimits(getAMQPLimits(&settings.Limits, MemoryLimit(s.settings)))

	running, requested := *s.settings, *settings
	running.LogLevel = requested.LogLevel
	running.Limits.MQTT, running.Limits.AMQP = requested.Limits.MQTT, requested.Limits.AMQP
	running.JWT = requested.JWT
	for _, l := range []*config.Limits{&running.Limits, &requested.Limits} { // a larger message can raise the budget
		l.BufferBudget = config.Size(getTransportLimits(l, MemoryLimit(s.settings)).BufferBudget)
	}
	if len(running.Uplinks) == 0 { // uplinks keep the limit that they started with
		running.Limits.MaxMessageSize = requested.Limits.MaxMessageSize
	}
	return running.Changes(&requested), nil
}
