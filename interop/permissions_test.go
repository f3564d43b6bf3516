//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/interop/harness"
)

// Both brokers import the same users, and must grant the same subscriptions.
func TestSubscriptionNeedsSamePermissionsAsInRabbitMQ(t *testing.T) {
	t.Parallel()
	const queueAndExchange = `^(amq\.topic|mqtt-subscription-s7qos[01])$`
	tests := []struct {
		configure, write, read string
		expected               bool
	}{
		{"", "", ".*", false},
		{"", ".*", ".*", false},
		{".*", "", ".*", false},
		{".*", ".*", `^amq\.topic$`, false},
		{".*", ".*", "^mqtt-subscription-", false},
		{"^mqtt-subscription-s8", ".*", ".*", false},
		{"^mqtt-subscription-s7", "^mqtt-subscription-s7", queueAndExchange, true},
		{".*", ".*", ".*", true},
	}
	var users, permissions []map[string]string
	for i, test := range tests {
		name := fmt.Sprint("user", i)
		users = append(users, map[string]string{"name": name, "password": name, "tags": ""})
		permissions = append(permissions, map[string]string{"user": name, "vhost": "/", "configure": test.configure, "write": test.write, "read": test.read})
	}
	definitions := must.Get(json.Marshal(map[string]any{"users": users, "permissions": permissions}))

	for name, broker := range map[string]harness.Broker{"RabbitMQ": harness.StartRabbitMQ(t).Broker, "WrenMQ": harness.StartWrenMQ(t).Broker} {
		response, err := http.Post("http://guest:guest@"+string(broker.HTTP)+"/api/definitions", "application/json", bytes.NewReader(definitions))
		must.NoError(t, err)
		must.NoError(t, response.Body.Close())
		must.Equal(t, response.StatusCode, http.StatusNoContent)
		for i, test := range tests {
			for qos := range byte(2) {
				if actual := isSubscriptionGranted(t, broker.MQTT, users[i]["name"], qos); actual != test.expected {
					t.Errorf("%s, %+v, QoS %d: granted is %v", name, test, qos, actual)
				}
			}
		}
	}
}

// isSubscriptionGranted subscribes to # with the client id s7. RabbitMQ closes the
// connection after a refusal, possibly before the SUBACK is read.
func isSubscriptionGranted(t *testing.T, address harness.Address, user string, qos byte) bool {
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + string(address)).SetProtocolVersion(4).
		SetClientID("s7").SetUsername(user).SetPassword(user).SetAutoReconnect(false))
	connected := client.Connect()
	must.Receive(t, connected.Done())
	must.NoError(t, connected.Error())
	defer client.Disconnect(1000)
	subscribed := client.Subscribe("#", qos, nil).(*paho.SubscribeToken)
	must.Receive(t, subscribed.Done())
	return subscribed.Error() == nil && subscribed.Result()["#"] == qos
}
