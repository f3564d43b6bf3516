package metrics

import "github.com/wrenmq/wrenmq/bridge/uplink"

func (s metricWriter) writeUplink(u uplink.Status) {
	labels := []string{"uplink", u.Name}
	for _, state := range []uplink.State{uplink.Connecting, uplink.Connected, uplink.Stalled, uplink.Removed} {
		s.writeBoolGauge("uplink_state", "Whether the uplink is in this state.", u.State == state, "uplink", u.Name, "state", string(state))
	}
	s.writeGauge("uplink_backlog_messages", "Messages that the upstream has yet to accept.", u.Backlog, labels...)
	s.writeGauge("uplink_backlog_bytes", "Payload that the upstream has yet to accept.", u.BacklogBytes, labels...)
	s.writeGauge("uplink_oldest_message_age_seconds", "How long the first message of the backlog has waited.", int64(u.OldestSeconds), labels...)
	s.writeGauge("uplink_parked_messages", "Messages that wait for the operator.", u.Parked, labels...)
	s.writeCounter("uplink_messages_sent_total", "Messages that the upstream has accepted.", u.Sent, labels...)
	s.writeCounter("uplink_messages_received_total", "Messages from the upstream that were published here.", u.Received, labels...)
	s.writeGauge("uplink_deferred_messages", "Messages that wait upstream for a subscriber here.", u.Deferred, labels...)
	s.writeCounter("uplink_sessions_lost_total", "Times that the upstream had lost the uplink's session or queue.", u.SessionsLost, labels...)
	if !u.LastErrorAt.IsZero() {
		s.writeGauge("uplink_last_error_timestamp_seconds", "When the uplink last had an error.", u.LastErrorAt.Unix(), labels...)
	}
}
