package management_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
	"github.com/wrenmq/wrenmq/session"
)

func TestListDisconnectAndDeleteSession(t *testing.T) {
	operator := startBroker(t)
	operator.asUser("").connectMQTT("a/b", "site/#", "$share/g/site/+")
	operator.asUser("").connectMQTT("idle")
	const client = "mqtt/clients/%2F/a%2Fb"
	operator.expectResponse(200, "GET "+client, `"connected":true`, `"protocol":"3.1.1"`, `"filter":"site/#"`)
	operator.expectResponse(204, "DELETE "+client+"/connection")
	operator.waitForResponse("GET "+client, `"disconnect_reason"`)
	operator.expectResponse(404, "DELETE "+client+"/connection", "not connected")

	operator.expectResponse(204, `POST definitions {"queues":[{"name":"q"}],"bindings":[{"source":"amq.topic","destination":"q","routing_key":"site.*"}]}`)
	operator.expectResponse(200, "GET mqtt/route/%2F?topic=site/7", `"routing_key":"site.7"`, `"client_id":"a/b"`, `"groups":["$share/g/site/+"]`, `"queues":["q"]`)
	operator.expectResponse(200, `POST mqtt/publish/%2F {"topic":"site/7","payload":"21","qos":1}`, "true")
	operator.expectResponse(200, "GET mqtt/clients?sort=queued&sort_reverse=true&page=1&page_size=1", `"name":"a/b"`, `"queued":1`, `"total_count":2`)
	operator.expectResponse(200, "GET mqtt/clients?connected=true", "idle", "!a/b")
	operator.expectResponse(200, "GET mqtt/clients?page=1&page_size=1", `"name":"a/b"`, `"queued":1`, `"total_count":2`)
	operator.expectResponse(200, "GET mqtt/groups", `"queued":1`)
	operator.expectResponse(200, "GET summary", `"session_backlog":{"messages":2,"bytes":4`, `"queue_backlog":{"messages":1`, `"sessions":2`)

	operator.expectResponse(204, "DELETE "+client)
	operator.Kill()
	operator.Restart()
	operator.expectResponse(404, "GET "+client)
}

// closedLink is a session.Link for a client that disconnects immediately.
type closedLink struct{ session.Link }

func (closedLink) Peer() session.Peer { return session.Peer{} }

func addSessions(b *servertest.Broker, sessionCount int) {
	for i := range sessionCount {
		must.Get(b.Bridges.Get("/").Sessions.Connect(&session.Request{
			Link: closedLink{}, ClientID: fmt.Sprintf("sensor-%06d", i), User: b.Users.UserByID(auth.SetupID), Expiry: session.NeverExpires, Window: 1,
		})).Session.Disconnect("gone", session.DiscardWill)
	}
}

func TestSessionPaginationListsEachSessionOnce(t *testing.T) {
	operator := startBroker(t)
	addSessions(operator.Broker, 1000)
	operator.expectResponse(200, "GET mqtt/clients?page=500&page_size=2&columns=name", `[{"name":"sensor-000998"},{"name":"sensor-000999"}]`, `"total_count":1000`)
}

func BenchmarkWith100000Sessions(b *testing.B) {
	broker := servertest.Start(b)
	addSessions(broker, 100_000)
	must.Do(broker.Store.RunMaintenance()) // or the checkpoint would be measured too
	for _, path := range []string{"summary", "overview", "vhosts", "mqtt/clients?page=1", "mqtt/clients?page=1000", "mqtt/clients?page=1&name=r-0777"} {
		b.Run(path, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				response := must.Get(http.Get(broker.URL(config.HTTP) + "/api/" + path))
				must.Get(io.Copy(io.Discard, response.Body))
				response.Body.Close()
			}
		})
	}
}
