package management

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// describeMessage converts m, whose complete payload has size bytes, and truncates the
// payload to limit bytes.
func (a *API) describeMessage(m *message.Message, size, limit int) *api.Message {
	description := &api.Message{
		Topic: string(m.Topic), Payload: api.TruncatedPayload(m.Payload[:min(len(m.Payload), limit)], size), PayloadBytes: size,
		QoS: m.QoS, Retain: m.Retain, Time: time.Unix(m.Timestamp, 0).UTC(), ClientID: string(m.ClientID),
	}
	if m.Expires != 0 {
		description.Expiry = new(uint32(max(math.Ceil(a.Store.Clock().Until(m.Expires).Seconds()), 0)))
	}
	for p := range mqttcodec.Properties(m.Properties).All() {
		switch p.ID {
		case mqttcodec.ContentType:
			description.ContentType = string(p.Value)
		case mqttcodec.ResponseTopic:
			description.ResponseTopic = string(p.Value)
		case mqttcodec.CorrelationData:
			description.CorrelationData = slices.Clone(p.Value)
		case mqttcodec.UserProperty:
			description.UserProperties = append(description.UserProperties, [2]string{string(p.Name), string(p.Value)})
		}
	}
	return description
}

func encodeMQTTProperties(m *api.Message) (block mqttcodec.Properties, err error) {
	add := func(name string, id mqttcodec.PropertyID, value []byte) {
		if len(value) > 0 && !block.AddBytes(id, value) {
			err = fmt.Errorf("%s %.40q is not a valid MQTT property value of at most %d bytes", name, value, math.MaxUint16)
		}
	}
	add("content_type", mqttcodec.ContentType, []byte(m.ContentType))
	add("response_topic", mqttcodec.ResponseTopic, []byte(m.ResponseTopic))
	add("correlation_data", mqttcodec.CorrelationData, m.CorrelationData)
	for _, p := range m.UserProperties {
		if !block.AddUser([]byte(p[0]), []byte(p[1])) {
			err = fmt.Errorf("the name and value of user property %.40q must be valid MQTT strings of at most %d bytes", p[0], math.MaxUint16)
		}
	}
	if textErr := block.CheckText(); textErr != nil {
		err = textErr
	}
	if len(block) > math.MaxUint16 {
		err = newTooLargeError("the set of properties", math.MaxUint16)
	}
	return block, err
}

// checkTopic applies MQTT's rules for a topic or a filter, and the broker's limits.
func (c *requestContext) checkTopic(topic string, checkSyntax func([]byte) error) error {
	if err := cmp.Or(c.MQTT.CheckTopicLimits([]byte(topic)), checkSyntax([]byte(topic))); err != nil {
		return fmt.Errorf("%.80q: %w", topic, err)
	}
	return nil
}

func (c *requestContext) checkFilter(filter string) error {
	if strings.HasPrefix(filter, "$share/") {
		return errors.New("only an MQTT client can join a shared subscription: omit $share/NAME/")
	}
	return c.checkTopic(filter, mqttcodec.CheckTopicFilter)
}

// checkReadableFilter is checkFilter, and also rejects a filter that matches no topic
// that the caller may read.
func (c *requestContext) checkReadableFilter(filter string) error {
	err := c.checkFilter(filter)
	if err == nil && !c.user.MaySubscribe(c.vhost.Name(), "", filter) {
		return newNotAuthorisedError(fmt.Sprintf("user %q may not read %q", c.user.Name(), filter))
	}
	return err
}
