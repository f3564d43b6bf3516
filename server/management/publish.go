package management

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// readPublishRequest decodes request and returns its payload. It waits during
// transient backpressure, and fails during an alarm.
func (c *requestContext) readPublishRequest(request any, payload *api.Payload) ([]byte, error) {
	limit := c.MQTT.MaxMessageSize() // the same setting limits AMQP messages
	if err := c.readJSONWithLimit(2*limit+maxBodyBytes, request); err != nil {
		return nil, err
	}
	body, err := payload.Bytes()
	if err != nil {
		return nil, err
	}
	if len(body) > limit {
		return nil, newTooLargeError("the payload", limit)
	}
	for {
		switch backpressureChanged := make(store.Signal); {
		case c.Store.AwaitBackpressureChange(store.BackpressureTransient, backpressureChanged):
			select {
			case <-backpressureChanged:
			case <-c.r.Context().Done():
				return nil, errStopping
			}
		case c.Store.Backpressure() == store.BackpressureAlarm:
			return nil, newUnavailableError("publishers must wait during an alarm: " + strings.Join(c.activeAlarms(), ", "))
		default:
			return body, nil
		}
	}
}

// publishMessage publishes m, counts it in traffic, and responds once it is durable.
func (c *requestContext) publishMessage(m *message.Message, options broker.PublishOptions, traffic *monitor.Traffic) error {
	var result broker.PublishResult
	var err error
	broker.WithBatch(func(b *broker.Batch) { result, err = c.newBrokerClient().Publish(b, m, options) })
	if err != nil {
		return err
	}
	if result.Outcome == broker.Rejected {
		return errDestinationFull
	}
	traffic.Received.Add(1)
	traffic.ReceivedBytes.Add(uint64(len(m.Payload)))
	if err := c.waitForSync(result.Position); err != nil {
		return err
	}
	return c.sendJSON(api.Routed{Routed: result.Outcome == broker.Routed})
}

var errDestinationFull = errors.New("a queue or session at its limit refuses new messages")

func (c *requestContext) publishAMQP() error {
	var request struct {
		api.Payload
		RoutingKey string    `json:"routing_key"`
		Properties api.Table `json:"properties"`
	}
	body, err := c.readPublishRequest(&request, &request.Payload)
	if err != nil {
		return err
	}
	if len(request.RoutingKey) > fieldtable.MaxShortString {
		return fmt.Errorf("routing_key has %d bytes; the limit is %d", len(request.RoutingKey), fieldtable.MaxShortString)
	}
	m := &message.Message{
		Format: message.AMQP, Exchange: []byte(c.params["exchange"]), Topic: []byte(request.RoutingKey), Payload: body,
		Arrived: c.Store.Clock().Now(),
	}
	if m.Properties, err = encodeProperties(request.Properties); err != nil {
		return err
	}
	return c.publishMessage(m, broker.PublishOptions{}, &c.Monitor.AMQP)
}

func (c *requestContext) publishMQTT() error {
	var request api.Message
	body, err := c.readPublishRequest(&request, &request.Payload)
	if err != nil {
		return err
	}
	m, err := c.newMQTTMessage(&request, body, c.user)
	if err != nil {
		return err
	}
	return c.publishMessage(m, broker.PublishOptions{AllOrNothing: m.QoS > 0}, &c.Monitor.MQTT)
}

// newMQTTMessage validates a request, and returns the message that publisher would send.
func (c *requestContext) newMQTTMessage(request *api.Message, body []byte, publisher *auth.User) (*message.Message, error) {
	properties, err := encodeMQTTProperties(request)
	if err := cmp.Or(c.checkTopic(request.Topic, mqttcodec.CheckTopicName), err); err != nil {
		return nil, err
	}
	if request.QoS > 2 {
		return nil, fmt.Errorf("qos must be 0, 1 or 2, not %d", request.QoS)
	}
	m := &message.Message{
		QoS: request.QoS, Retain: request.Retain, Arrived: c.Store.Clock().Now(),
		Topic: []byte(request.Topic), Username: []byte(publisher.Name()), Properties: properties, Payload: body,
	}
	if request.Expiry != nil {
		m.SetTTL(time.Duration(*request.Expiry) * time.Second)
	}
	return m, nil
}
