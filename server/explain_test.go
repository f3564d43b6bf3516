package server_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// TestRouteExplanationMatchesRealPublishes asks the API where each random publish would
// go, makes the publish over MQTT, and compares the PUBACK and each queue's and session's
// length with the answer.
func TestRouteExplanationMatchesRealPublishes(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, root := newBackendSite(t)
			random := rand.New(rand.NewPCG(seed, 1))
			pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
			s.addUser("narrow", auth.RoleDevice, allowRule(auth.Write, "a/+"), allowRule(auth.Write, "%c/#"), newDenyRule("b/b/#"))
			s.addUser("reader", auth.RoleBackend, newDenyRule("a/a"))
			s.limitSessions(25)
			s.addOfflineSession("offline", pick("a/a", "b/+", "+/a.b"))
			must.NoError(t, root.ExchangeBind("amq.headers", pick("#", "a.#"), "amq.topic", false, nil))
			queues := []string{"q0", "q1", "q2", "q3", "q4", "q5"}
			for i, name := range queues {
				var arguments amqp091.Table
				if i == 0 {
					arguments = amqp091.Table{"x-max-length": 20, "x-overflow": "reject-publish"}
				}
				root.declareQueue(name, arguments)
				exchange, conditions := "amq.topic", amqp091.Table(nil)
				if i >= 4 {
					exchange = "amq.headers"
					conditions = []amqp091.Table{{"x-match": "all-with-x", "x-mqtt-client-id": "a"}, {"unit": "C"}}[i-4]
				}
				key := pick("a.*", "a.a.b", "*.b", "b.#", "*.*.*")
				must.NoError(t, s.connectAMQP(pick("root", "reader")).QueueBind(name, key, exchange, false, conditions))
			}
			listLengths := func() map[string]int {
				lengths := map[string]int{"offline": s.describeClient("offline").Queued}
				for _, name := range queues {
					lengths[name] = int(s.Core.FindVHost("/").Queue(name).Stats().Ready)
				}
				return lengths
			}

			users := map[string]string{"a": "narrow", "b": "narrow", "c": "root"}
			devices := map[string]*mqttClient{}
			for clientID, user := range users {
				devices[clientID] = s.connectMQTT(user, clientID)
			}
			seenCodes := map[byte]bool{}
			for range 250 {
				clientID, unit := pick("a", "b", "c"), pick("C", "F")
				topic := pick("a", "b", "c") + "/" + pick("a", "b", "a.b", "b.a", "a/b")
				query := url.Values{"topic": {topic}, "user": {users[clientID]}, "client_id": {clientID}, "property": {"unit=" + unit}}
				var route api.Route
				must.Equal(t, s.callAPI(http.MethodGet, "mqtt/route/%2F?"+query.Encode(), "", &route), http.StatusOK)
				expected := listLengths()
				for _, name := range route.Queues {
					expected[name]++
				}
				expected["offline"] += route.SubscriptionCount

				code := devices[clientID].publishForCode(topic, paho.UserProperty{Key: "unit", Value: unit})
				seenCodes[code] = true
				if actual := listLengths(); *route.MayPublish != (code < 0x80) || !maps.Equal(actual, expected) {
					t.Fatalf("%s: explained as %+v\nPUBACK %#x, lengths %v, expected %v", query.Encode(), route, code, actual, expected)
				}
			}
			must.Equal(t, seenCodes[0] && seenCodes[notAuthorized] && seenCodes[quotaExceeded], true)
		})
	}
}
