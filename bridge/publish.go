package bridge

import (
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/session"
)

// publishOnce publishes a message that nobody could be asked to send again, so a
// destination at its limit is skipped.
func (b *Bridge) publishOnce(m *message.Message, user *auth.User, addChanges func(*store.Tx)) (err error) {
	options := broker.PublishOptions{AllowSystem: user == auth.Operator(), SkipForbidden: true}
	broker.WithBatch(func(batch *broker.Batch) {
		_, err = b.VHost.Client(user).PublishWith(batch, m, options, addChanges)
	})
	return err
}

// publishSystem publishes one of the broker's own messages under $SYS.
func (b *Bridge) publishSystem(m *message.Message) {
	_ = b.publishOnce(m, auth.Operator(), nil) // the operator is never refused
}

// PublishWill implements session.Host.
func (h *sessionHost) PublishWill(m *message.Message, user *auth.User, addChanges func(*store.Tx)) bool {
	b, now := (*Bridge)(h), h.registry.Scheduler.Now()
	if m.Expires != 0 {
		m.Expires += now - m.Arrived
	}
	m.Arrived = now
	err := b.publishOnce(m, user, addChanges)
	if err != nil {
		b.registry.Monitor.Refuse(monitor.Refusal{
			Kind: monitor.RefusedPermission, Protocol: "mqtt", ClientID: string(m.ClientID), User: user.Name(),
			Reason: "its will is not published, since it " + err.Error(),
		})
	}
	return err == nil
}

// Explanation is where an MQTT publish would go now.
type Explanation struct {
	// IsRejected says that a destination at its limit would refuse the message.
	IsRejected    bool
	Subscriptions []session.Match
	// Queues and DelayedExchanges are names.
	Queues, DelayedExchanges []string
}

// Explain runs the authorise, match and admit steps of a publish. It returns the error
// that the publish would.
func (b *Bridge) Explain(m *message.Message, user *auth.User) (Explanation, error) {
	var batch broker.Batch
	defer batch.End()
	preview, err := b.VHost.Client(user).Preview(&batch, m, broker.PublishOptions{SkipForbidden: m.QoS == 0})
	if err != nil {
		return Explanation{}, err
	}
	explanation := Explanation{
		IsRejected:    preview.Outcome == broker.Rejected,
		Subscriptions: batch.Destination().(*destination).primary.sessions.Matches(),
	}
	for _, q := range preview.Queues {
		if q.Admit(m) { // QoS 0 skips a full queue
			explanation.Queues = append(explanation.Queues, q.Name)
		}
	}
	for _, x := range preview.DelayedExchanges {
		explanation.DelayedExchanges = append(explanation.DelayedExchanges, x.Name)
	}
	return explanation, nil
}
