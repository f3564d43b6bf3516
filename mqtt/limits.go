package mqtt

import "errors"

// MaxMessageSize returns the largest payload that a client may publish now.
func (s *Server) MaxMessageSize() int { return s.options.Load().MaxMessageSize }

// CheckTopicLimits reports whether a topic or filter is too long or too deep.
func (s *Server) CheckTopicLimits(topic []byte) error {
	if problem := s.options.Load().describeTopicLimitViolation(topic); problem != "" {
		return errors.New(problem)
	}
	return nil
}
