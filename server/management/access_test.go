package management_test

import (
	"strings"
	"testing"
)

func TestSetupModeAcceptsOnlyLocalRequests(t *testing.T) {
	operator := startBroker(t)
	operator.asUser("").expectResponse(200, "GET whoami", `"name":"guest"`)
	operator.asUser("guest", "Host", "localhost:1").expectResponse(200, "GET summary", `"setup_mode":true`)
	operator.asUser("alice").expectResponse(401, "GET whoami")
	for _, header := range [][]string{{"Host", "rebound.test"}, {"X-Forwarded-For", "192.0.2.1"}, {"Forwarded", "for=192.0.2.1"}} {
		operator.asUser("guest", header...).expectResponse(401, "GET whoami")
	}
	operator.expectResponse(200, "GET mqtt/refusals", "wrenmq user add")

	operator.asUser("guest").addUser("alice", `"tags":"administrator"`).expectResponse(200, "GET summary", `"setup_mode":false`)
	operator.asUser("guest").expectResponse(401, "GET whoami")
	if operator.asUser("").sendRequest("GET whoami").Header.Get("WWW-Authenticate") == "" {
		t.Error("the 401 response has no WWW-Authenticate header")
	}
}

func TestCrossSiteRequestIsRejectedDespiteValidPassword(t *testing.T) {
	operator := startBroker(t)
	operator.addUser("alice", `"tags":"administrator"`)
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://other.test"}, {"Origin", "null"}} {
		operator.asUser("alice", header...).expectResponse(403, "GET users")
		operator.asUser("alice", header...).expectResponse(403, `POST definitions {"queues":[{"name":"q"}]}`)
	}
	operator.asUser("alice", "Sec-Fetch-Site", "same-origin").expectResponse(200, "GET queues", "[]")
}

func TestTagsAuthorizeRequests(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(201, "PUT vhosts/other")
	operator.expectResponse(201, "PUT queues/other/hidden")
	operator.addUser("none", `"roles":"backend"`).expectResponse(401, "GET whoami")
	manager, policymaker := operator.addUser("manager", `"tags":"management","roles":"backend"`), operator.addUser("maker", `"tags":"policymaker","roles":"backend"`)
	monitor, admin := operator.addUser("watcher", `"tags":"monitoring"`), operator.addUser("admin", `"tags":["administrator"]`)
	const policy = ` {"pattern":"","definition":{"max-length":1}}`
	for request, statuses := range map[string][4]int{
		"GET overview":                   {200, 200, 200, 200},
		"GET queues/other/hidden":        {401, 401, 200, 200},
		"GET summary":                    {401, 401, 200, 200},
		"GET mqtt/route/%2F?topic=a":     {401, 401, 200, 200},
		"GET users":                      {401, 401, 401, 200},
		"GET definitions":                {401, 401, 401, 200},
		"GET /debug/pprof/heap":          {401, 401, 401, 200},
		"GET mqtt/retained/other":        {401, 401, 401, 200},
		"PUT queues/%2F/q":               {201, 204, 401, 204},
		"PUT policies/%2F/p" + policy:    {401, 201, 401, 204},
		"PUT policies/other/p" + policy:  {401, 401, 401, 201},
		"DELETE connections/username/no": {401, 401, 401, 204},
	} {
		for i, c := range []testClient{manager, policymaker, monitor, admin} {
			c.expectResponse(statuses[i], request)
		}
	}
	manager.expectResponse(200, "GET queues", "!hidden")
	manager.expectResponse(200, "GET vhosts", "!other")
	monitor.expectResponse(401, `POST queues/other/hidden/get {"ackmode":"ack_requeue_true"}`)

	policymaker.connectAMQP()
	policymaker.connectMQTT("theirs")
	manager.expectResponse(200, "GET connections", "!maker")
	manager.expectResponse(200, "GET mqtt/clients", "!theirs")
	manager.expectResponse(404, "DELETE mqtt/clients/%2F/theirs")
	monitor.expectResponse(200, "GET mqtt/clients/%2F/theirs")
	policymaker.expectResponse(204, "DELETE mqtt/clients/%2F/theirs")
}

func TestBadRequestErrorNamesCause(t *testing.T) {
	operator := startBroker(t)
	operator.expectResponse(400, "PUT queues/%2F/q {\n,", "line 2")
	operator.expectResponse(400, `PUT queues/%2F/q {"durable":"maybe"}`, "neither true nor false")
	operator.expectResponse(400, `PUT exchanges/%2F/x {"type":7}`, "type cannot be")
	operator.expectResponse(400, "PUT users/u {\"password\":\"\xe9\"}", "not UTF-8")
	operator.expectResponse(400, `PUT policies/%2F/p {"definition":{"max-length":1}}`, "needs a pattern")
	operator.expectResponse(400, `PUT vhosts/v {"default_queue_type":"quorum"}`, "x-queue-type")
	operator.expectResponse(413, "PUT queues/%2F/q "+strings.Repeat(" ", 1<<20+1))
	operator.expectResponse(405, "POST queues/%2F/q", "DELETE, GET, PUT")
	operator.expectResponse(404, "GET queues/nowhere", "nowhere")
	operator.expectResponse(404, "GET shovels")
}
