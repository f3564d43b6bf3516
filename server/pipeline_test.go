package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
)

const quotaExceeded = 0x97

// newBackendSite starts a broker with the user root, who may use every topic and queue.
func newBackendSite(t *testing.T) (fixture, amqpClient) {
	t.Parallel()
	s := newFixture(t)
	s.addUser("root", auth.RoleBackend)
	return s, s.connectAMQP("root")
}

// callAPI makes a management request as the operator, and decodes the response into
// result unless that is nil.
func (s fixture) callAPI(method, path, body string, result any) (status int) {
	s.t.Helper()
	request := must.Get(http.NewRequestWithContext(s.t.Context(), method, control.URL+"/api/"+path, strings.NewReader(body)))
	request.Close = true
	response := must.Get(control.Client(s.Settings.DataDir).Do(request))
	defer response.Body.Close()
	if result != nil {
		must.NoError(s.t, json.NewDecoder(response.Body).Decode(result))
	}
	return response.StatusCode
}

// limitSessions makes each session reject publishes at maxLength messages.
func (s fixture) limitSessions(maxLength int) {
	policy := fmt.Sprintf(`{"pattern":"^mqtt-subscription-","definition":{"max-length":%d,"overflow":"reject-publish"}}`, maxLength)
	must.Equal(s.t, s.callAPI(http.MethodPut, "policies/%2F/sessions", policy, nil), http.StatusCreated)
}

// addOfflineSession leaves a persistent session with a QoS 1 subscription.
func (s fixture) addOfflineSession(clientID, filter string) {
	must.NoError(s.t, s.connectMQTT("root", clientID, filter).Disconnect(&paho.Disconnect{}))
	must.WaitUntil(s.t, clientID+" is offline", func() bool { return !s.describeClient(clientID).Connected })
}

type clientState struct {
	Connected bool
	Queued    int
}

func (s fixture) describeClient(clientID string) (state clientState) {
	s.callAPI(http.MethodGet, "mqtt/clients/%2F/"+clientID, "", &state)
	return state
}

// publishForCode returns the reason code of the PUBACK.
func (d *mqttClient) publishForCode(topic string, properties ...paho.UserProperty) byte {
	ack, err := d.Publish(d.t.Context(), &paho.Publish{
		Topic: topic, QoS: 1, Payload: []byte("x"), Properties: &paho.PublishProperties{User: properties},
	})
	if ack == nil {
		panic(err)
	}
	return ack.ReasonCode
}

func (b amqpClient) getMessage(queue string) amqp091.Delivery {
	b.t.Helper()
	var delivery amqp091.Delivery
	must.WaitUntil(b.t, queue+" has a message", func() (found bool) {
		var err error
		delivery, found, err = b.Get(queue, false)
		return must.Get(found, err)
	})
	return delivery
}

func TestFullSessionRejectsEveryKindOfPublisher(t *testing.T) {
	s, root := newBackendSite(t)
	s.limitSessions(1)
	s.addOfflineSession("valve", "commands/#")
	must.Equal(t, root.tryPublish("amq.topic", "commands.1", nil), true)

	expectRejections := func() {
		root = s.connectAMQP("root")
		must.Equal(t, root.tryPublish("amq.topic", "commands.2", nil), false)
		must.Equal(t, root.tryPublish("amq.topic", "other", amqp091.Table{"CC": []any{"commands.3"}}), false)
		must.Equal(t, s.connectMQTT("root", "sender").publishForCode("commands/4"), quotaExceeded)
		must.Equal(t, s.callAPI(http.MethodPost, "exchanges/%2F/amq.topic/publish",
			`{"routing_key":"commands.5","payload":"x","payload_encoding":"string","properties":{}}`, nil), http.StatusBadRequest)
	}
	expectRejections()
	s.Kill()
	s.Restart()
	expectRejections()

	valve := s.connectMQTT("root", "valve")
	valve.expectTopics("commands/1")
	must.WaitUntil(t, "the session has capacity", func() bool { return root.tryPublish("amq.topic", "commands.end", nil) })
	valve.expectTopics("commands/end")
}

func TestAtLeastOnceDeadLetterWaitsForFullSession(t *testing.T) {
	s, root := newBackendSite(t)
	s.limitSessions(0)
	s.addOfflineSession("valve", "commands/#")
	root.declareQueue("source", amqp091.Table{
		"x-queue-type": "quorum", "x-message-ttl": 0, "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
		"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "commands.dead",
	})
	must.Equal(t, root.tryPublish("", "source", nil), true)
	must.WaitUntilEqual(t, func() int64 { return s.Core.FindVHost("/").Queue("source").Stats().Delayed }, 1)
}

func TestRacingPublishersFillExactlyTheFreeSlots(t *testing.T) {
	const publisherCount, roundCount = 4, 50
	s, root := newBackendSite(t)
	s.limitSessions(1)
	var publishers []*mqttClient
	for i := range publisherCount {
		publishers = append(publishers, s.connectMQTT("root", fmt.Sprint("publisher-", i)))
	}
	for round := range roundCount {
		name := fmt.Sprint("slot-", round)
		if round%2 == 0 {
			s.addOfflineSession(name, name)
		} else {
			root.declareQueue(name, amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			must.NoError(t, root.QueueBind(name, name, "amq.topic", false, nil))
		}
		var acceptedCount atomic.Int32
		var group sync.WaitGroup
		for _, publisher := range publishers {
			group.Go(func() {
				if publisher.publishForCode(name) == 0 {
					acceptedCount.Add(1)
				}
			})
		}
		group.Wait()
		must.Equal(t, acceptedCount.Load(), 1)
		if round%2 == 0 {
			must.Equal(t, s.describeClient(name).Queued, 1)
		} else {
			root.expectQueueKeys(name, name)
		}
	}
}

// A crash can only separate changes that are in different journal records, so the test
// cuts the journal at every byte of the commit.
func TestTransactionWithRetainedPublishIsAtomic(t *testing.T) {
	s, root := newBackendSite(t)
	root.bindQueue("audit", "state.#")
	channel := must.Get(must.Get(openAMQP(s.dial(config.AMQP), newPlainAuth("root", getPassword("root")))).Channel())
	must.NoError(t, channel.Tx())
	before := s.Store.LastDurablePosition()
	for _, headers := range []amqp091.Table{{"x-mqtt-retain": true}, nil} {
		must.NoError(t, channel.Publish("amq.topic", "state.valve", false, false,
			amqp091.Publishing{Headers: headers, Body: []byte("open"), DeliveryMode: amqp091.Persistent}))
	}
	must.NoError(t, channel.TxCommit())
	commitSize := int(s.Store.LastDurablePosition() - before)
	s.Kill()

	segments := must.Get(filepath.Glob(filepath.Join(s.Settings.DataDir, "journal", "*.seg")))
	must.Equal(t, len(segments), 1)
	original := s.Settings.DataDir
	journal := must.Get(os.ReadFile(segments[0]))
	end := len(bytes.TrimRight(journal, "\x00"))
	outcomes := map[[2]int]bool{}
	for cutSize := 0; cutSize < commitSize+16; cutSize += 16 {
		s.Settings.DataDir = t.TempDir()
		must.NoError(t, os.CopyFS(filepath.Join(s.Settings.DataDir, "journal"), os.DirFS(filepath.Join(original, "journal"))))
		cut := slices.Clone(journal)
		clear(cut[end-min(cutSize, commitSize-8) : end])
		must.NoError(t, os.WriteFile(filepath.Join(s.Settings.DataDir, "journal", filepath.Base(segments[0])), cut, 0o600))
		s.Restart()
		outcomes[[2]int{s.Bridges.Get("/").Retained.Len(), int(s.Core.FindVHost("/").Queue("audit").Stats().Ready)}] = true
		s.Kill()
	}
	must.Equal(t, outcomes, map[[2]int]bool{{1, 2}: true, {0, 0}: true})
}

func TestSubscriberEndsOnTheRetainedValue(t *testing.T) {
	const publisherCount, roundCount = 3, 40
	s, _ := newBackendSite(t)
	payloads := make(chan string, publisherCount)
	subscriber := s.connectMQTT("root", "subscriber", "state")
	subscriber.AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
		<-subscriber.topics
		payloads <- string(p.Packet.Payload)
		return true, nil
	})
	var publishers []amqpClient
	for range publisherCount {
		publishers = append(publishers, s.connectAMQP("root"))
	}
	for range roundCount {
		var group sync.WaitGroup
		for i, publisher := range publishers {
			group.Go(func() {
				must.Get(publisher.PublishWithDeferredConfirm("amq.topic", "state", false, false, amqp091.Publishing{
					Headers: amqp091.Table{"x-mqtt-retain": true}, Body: fmt.Append(nil, i), DeliveryMode: amqp091.Persistent,
				})).Wait()
			})
		}
		group.Wait()
		var last string
		for range publisherCount {
			last = must.Receive(t, payloads)
		}
		stored := must.Get(s.Bridges.Get("/").Retained.Browse("state", nil).Next())
		must.Equal(t, last, string(stored[0].Payload))
	}
}

func TestCommandWithoutDeliveryModeUsesSubscriptionQoS(t *testing.T) {
	s, root := newBackendSite(t)
	levels := make(chan byte, 3)
	s.connectMQTT("root", "valve", "commands").AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
		levels <- p.Packet.QoS
		return true, nil
	})
	for mode, expectedQoS := range map[uint8]byte{0: 1, amqp091.Transient: 0, amqp091.Persistent: 1} {
		must.NoError(t, root.Publish("amq.topic", "commands", false, false, amqp091.Publishing{DeliveryMode: mode}))
		must.Equal(t, must.Receive(t, levels), expectedQoS)
	}
}

func TestUnroutableMessageIsCounted(t *testing.T) {
	s, _ := newBackendSite(t)
	sensor := s.connectMQTT("root", "sensor")
	for _, publish := range []*paho.Publish{{Topic: "qos0"}, {Topic: "retained", QoS: 1, Retain: true}, {Topic: "lost", QoS: 1}} {
		must.Get(sensor.Publish(s.newContext(), publish))
	}
	must.Equal(t, maps.Collect(s.Monitor.Drops())[monitor.DropUnroutable], 1)
	must.Equal(t, s.Monitor.UnroutableTopics(), []string{"lost"})
}

func TestControlCharactersFromAMQPDoNotReachSubscribers(t *testing.T) {
	s, root := newBackendSite(t)
	received := make(chan *paho.Publish, 2)
	s.connectMQTT("root", "subscriber", "#").AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
		received <- p.Packet
		return true, nil
	})
	root.tryPublish("amq.topic", "line\nfeed", amqp091.Table{"x-mqtt-retain": true})
	root.tryPublish("amq.topic", "plain", amqp091.Table{"trace": "line\nfeed", "unit": "C"})
	publish := must.Receive(t, received)
	must.Equal(t, publish.Topic, "plain")
	must.Equal(t, publish.Properties.User, paho.UserProperties{{Key: "unit", Value: "C"}})
	must.Equal(t, s.Bridges.Get("/").Retained.Len(), 0)
}

func TestDeadLetterKeepsItsMQTTProperties(t *testing.T) {
	s, root := newBackendSite(t)
	root.declareQueue("second", amqp091.Table{"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "dead.twice"})
	root.declareQueue("first", amqp091.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "second"})
	must.NoError(t, root.QueueBind("first", "site.#", "amq.topic", false, nil))
	root.bindQueue("third", "dead.#")
	subscriber := s.connectMQTT("root", "subscriber", "dead/#")
	must.Get(s.connectMQTT("root", "sensor").Publish(s.newContext(), &paho.Publish{Topic: "site/a.b", QoS: 1, Payload: []byte("x"), Properties: &paho.PublishProperties{
		ContentType: "text/plain", MessageExpiry: new(uint32(600)), User: paho.UserProperties{{Key: "unit", Value: "C"}},
	}}))
	original := root.getMessage("first")
	must.NoError(t, original.Reject(false))
	must.NoError(t, root.getMessage("second").Reject(false))
	subscriber.expectTopics("dead/twice")
	s.Stop()
	s.Restart()

	letter := s.connectAMQP("root").getMessage("third")
	must.Equal(t, []any{letter.Exchange, letter.RoutingKey, letter.Expiration}, []any{"amq.topic", "dead.twice", ""})
	must.Equal(t, []any{letter.MessageId, letter.Timestamp, letter.ContentType}, []any{original.MessageId, original.Timestamp, "text/plain"})
	for name, value := range original.Headers {
		must.Equal(t, letter.Headers[name], value)
	}
	deaths := letter.Headers["x-death"].([]any)
	must.Equal(t, len(deaths), 2)
	must.Equal(t, deaths[1].(amqp091.Table)["original-expiration"], any("600000"))
	must.Equal(t, []any{letter.Headers["x-first-death-queue"], letter.Headers["x-last-death-queue"]}, []any{"first", "second"})
}

func TestCopiesCannotExceedSessionLimit(t *testing.T) {
	s, root := newBackendSite(t)
	s.limitSessions(1)
	s.addOfflineSession("valve", "commands/#")
	must.Equal(t, root.tryPublish("amq.topic", "commands.1", amqp091.Table{"CC": []any{"commands.2", "commands.3"}}), false)
	must.Equal(t, s.describeClient("valve").Queued, 1)
}

func TestRouteCacheFollowsSubscriptionOptions(t *testing.T) {
	s, _ := newBackendSite(t)
	client := s.connectMQTT("root", "client")
	must.Get(client.Subscribe(s.newContext(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "t", NoLocal: true}}}))
	must.Equal(t, client.publishForCode("t"), 0x10) // no matching subscribers

	// One write makes the three packets one batch.
	const publish, subscribe = "\x30\x04\x00\x01t\x00", "\x82\x07\x7f\xff\x00\x00\x01t\x00"
	must.Get(client.conn.Write([]byte(publish + subscribe + publish)))
	client.expectTopics("t")
}
