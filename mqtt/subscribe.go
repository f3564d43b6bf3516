package mqtt

import (
	"errors"
	"fmt"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/session"
)

func (c *conn) onSubscribe(b *batch, h mqttcodec.Header, body []byte) error {
	p := &b.subscribe
	if err := p.Decode(c.version, h, body); err != nil {
		return err
	}
	defer clear(p.Subscriptions)
	id, _ := p.Properties.Uint(mqttcodec.SubscriptionIdentifier)
	ack := mqttcodec.Suback{PacketID: p.PacketID, Codes: make([]mqttcodec.ReasonCode, len(p.Subscriptions))}
	var last subscribeResult
	for i, sub := range p.Subscriptions { // [MQTT-3.8.4-5] [MQTT-3.9.3-1]
		code, w, err := c.subscribeFilter(b, sub, id)
		if err != nil {
			return err
		}
		ack.Codes[i] = code
		last.syncPosition = max(last.syncPosition, w.syncPosition)
		last.replaySequence = max(last.replaySequence, w.replaySequence)
	}
	if err := c.sendSubscriptionAck(b, last.syncPosition, ack.Append); err != nil {
		return err
	}
	if c.replies != nil {
		b.pendingReplies.Value.replaySequence = max(b.pendingReplies.Value.replaySequence, last.replaySequence)
		return nil
	}
	c.flushReplies(b)
	if last.replaySequence != 0 {
		c.session.StartReplays(last.replaySequence)
	}
	return nil
}

// subscribeResult is what a SUBACK must wait for, and the replays that it then starts.
type subscribeResult struct {
	syncPosition   broker.Position
	replaySequence session.ReplaySequence
}

func (c *conn) subscribeFilter(b *batch, sub mqttcodec.Subscription, id uint32) (code mqttcodec.ReasonCode, w subscribeResult, err error) {
	refuse := func(code mqttcodec.ReasonCode, kind monitor.RefusalKind, reason string) (mqttcodec.ReasonCode, subscribeResult, error) {
		c.reportRefusal(kind, fmt.Sprintf("cannot subscribe to %q: %s", monitor.TruncateText(string(sub.Filter)), reason))
		return code, subscribeResult{}, nil
	}
	_, topicFilter, err := mqttcodec.SplitShared(sub.Filter)
	if err != nil {
		return refuse(mqttcodec.TopicFilterInvalid, monitor.RefusedProtocol, err.Error())
	}
	if problem := b.options.describeTopicLimitViolation(sub.Filter); problem != "" {
		return refuse(mqttcodec.TopicFilterInvalid, monitor.RefusedLimit, problem)
	}
	s := c.session
	filter := string(sub.Filter)
	limit := b.options.MaxSubscriptions
	if !s.User().MaySubscribe(c.bridge.VHost.Name(), s.ClientID(), filter[len(filter)-len(topicFilter):]) {
		return refuse(mqttcodec.NotAuthorized, monitor.RefusedPermission, "not authorized")
	}
	existed := s.HasSubscription(filter)
	switch err := s.CheckSubscriptionLimit(!existed, limit); {
	case errors.Is(err, session.ErrTooManySubscriptions):
		return refuse(mqttcodec.QuotaExceeded, monitor.RefusedLimit, fmt.Sprintf("a session may have %d subscriptions", limit))
	case err != nil: // clients connect again by themselves, but few repeat a refused SUBSCRIBE
		return 0, w, newProtocolError(mqttcodec.ServerBusy, "%v", err)
	}
	// [MQTT-3.3.1-9] [MQTT-3.3.1-10] [MQTT-3.3.1-11]
	sendRetained := sub.RetainHandling == mqttcodec.SendRetained || sub.RetainHandling == mqttcodec.SendRetainedIfNew && !existed
	w.syncPosition, w.replaySequence = s.Subscribe(session.Subscription{
		Filter: filter, ID: id, QoS: sub.QoS, NoLocal: sub.NoLocal, RetainAsPublished: sub.RetainAsPublished,
	}, sendRetained)
	c.bridge.OnSubscribe(topicFilter)
	return mqttcodec.ReasonCode(sub.QoS), w, nil
}

func (c *conn) onUnsubscribe(b *batch, h mqttcodec.Header, body []byte) error {
	var p mqttcodec.Unsubscribe
	if err := p.Decode(c.version, h, body); err != nil {
		return err
	}
	ack := mqttcodec.Unsuback{PacketID: p.PacketID, Codes: make([]mqttcodec.ReasonCode, len(p.Filters))}
	var last broker.Position
	for i, filter := range p.Filters { // [MQTT-3.10.4-6]
		at, existed := c.session.Unsubscribe(string(filter))
		last = max(last, at)
		if !existed {
			ack.Codes[i] = mqttcodec.NoSubscriptionExisted
		}
	}
	return c.sendSubscriptionAck(b, last, ack.Append)
}

// sendSubscriptionAck replies with a SUBACK or an UNSUBACK.
func (c *conn) sendSubscriptionAck(b *batch, at broker.Position, encode func([]byte, mqttcodec.Version) []byte) error {
	out := c.getReplyBuffer(b, at)
	extended := encode(*out, c.version)
	if !c.fitsPacketSize(len(extended) - len(*out)) {
		return newProtocolError(mqttcodec.PacketTooLarge, "an acknowledgement of %d bytes exceeds the client's maximum packet size of %d", len(extended)-len(*out), c.maxPacketSize)
	}
	*out = extended
	return nil
}
