package management_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
	"github.com/wrenmq/wrenmq/server/servertest"
)

// testClient sends requests as the operator, or as a user whose password equals its name.
type testClient struct {
	*servertest.Broker
	t       *testing.T
	user    string
	headers []string // alternating names and values
}

const operatorName = "(operator)"

func startBroker(t *testing.T, configure ...func(*config.Config)) testClient {
	t.Parallel()
	return testClient{Broker: servertest.Start(t, configure...), t: t, user: operatorName}
}

func (c testClient) asUser(user string, headers ...string) testClient {
	c.user, c.headers = user, headers
	return c
}

// sendRequest takes request as "METHOD path [body]". A relative path is under /api/.
func (c testClient) sendRequest(request string) *http.Response {
	parts := append(strings.SplitN(request, " ", 3), "")
	client, base, path := control.Client(c.Settings.DataDir), control.URL, parts[1]
	if c.user != operatorName {
		client, base = http.DefaultClient, c.URL(config.HTTP)
	}
	if !strings.HasPrefix(path, "/") {
		path = "/api/" + path
	}
	r := must.Get(http.NewRequestWithContext(c.t.Context(), parts[0], base+path, strings.NewReader(parts[2])))
	r.Close = true
	if c.user != "" {
		r.SetBasicAuth(c.user, c.user)
	}
	for h := c.headers; len(h) > 0; h = h[2:] {
		r.Header.Set(h[0], h[1])
		if h[0] == "Host" {
			r.Host = h[1]
		}
	}
	return must.Get(client.Do(r))
}

// expectResponse checks the status, and that the body contains each of substrings. A
// substring with the prefix "!" must be absent.
func (c testClient) expectResponse(expectedStatus int, request string, substrings ...string) string {
	c.t.Helper()
	response := c.sendRequest(request)
	defer response.Body.Close()
	body := string(must.Get(io.ReadAll(response.Body)))
	if response.StatusCode != expectedStatus {
		c.t.Fatalf("%s: %.200s: actual %s %.500s, expected %d", c.user, request, response.Status, body, expectedStatus)
	}
	for _, substring := range substrings {
		if text, isNegated := strings.CutPrefix(substring, "!"); strings.Contains(body, text) == isNegated {
			c.t.Fatalf("%s: %.200s: actual %.2000s, expected %s", c.user, request, body, substring)
		}
	}
	return body
}

func decodeJSON[T any](body string) (value T) {
	err := json.Unmarshal([]byte(body), &value)
	return must.Get(value, err)
}

func (c testClient) addUser(name, fields string) testClient {
	c.t.Helper()
	c.expectResponse(201, fmt.Sprintf(`PUT users/%s {"password":%q,%s}`, name, name, fields))
	return c.asUser(name)
}

func (c testClient) waitForResponse(request, substring string) {
	c.t.Helper()
	must.WaitUntil(c.t, request+" contains "+substring, func() bool {
		return strings.Contains(c.expectResponse(200, request), substring)
	})
}

func (c testClient) newRabbitHoleClient() *rabbithole.Client {
	return must.Get(rabbithole.NewClient(c.URL(config.HTTP), c.user, c.user))
}

func (c testClient) connectAMQP() (*amqp.Connection, *amqp.Channel) {
	conn := must.Get(amqp.Dial(fmt.Sprintf("amqp://%s:%[1]s@%s", c.user, c.Address(config.AMQP))))
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn, must.Get(conn.Channel())
}

// connectMQTT connects with a persistent session and subscribes to filters.
func (c testClient) connectMQTT(id string, filters ...string) paho.Client {
	c.t.Helper()
	client := paho.NewClient(paho.NewClientOptions().AddBroker(c.URL(config.MQTT)).SetClientID(id).
		SetUsername(c.user).SetPassword(c.user).SetCleanSession(false).SetAutoReconnect(false))
	c.waitForToken(client.Connect())
	c.t.Cleanup(func() { client.Disconnect(0) })
	for _, filter := range filters {
		c.waitForToken(client.Subscribe(filter, 1, func(paho.Client, paho.Message) {}))
	}
	return client
}

func (c testClient) waitForToken(token paho.Token) {
	c.t.Helper()
	token.Wait()
	must.NoError(c.t, token.Error())
}
