//go:build interop

package parity

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wrenmq/wrenmq/internal/must"
)

var policyScenarios = []scenario{
	observePolicyUpdates,
	observePolicyPrecedence,
	observeInvalidPolicies,
	observeVirtualHosts,
}

// callManagementAPI calls the management API and returns the status.
func (c *client) callManagementAPI(method, path string, body table) int {
	c.t.Helper()
	encoded, err := json.Marshal(mergeTables(body, nil))
	must.NoError(c.t, err)
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+string(c.broker.HTTP)+"/api/"+path, bytes.NewReader(encoded))
	must.NoError(c.t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	must.NoError(c.t, err)
	response.Body.Close()
	return response.StatusCode
}

func (c *client) formatPolicyPath(localName string) string {
	return "policies/%2F/" + c.qualifyName(localName)
}

// putPolicy sets a policy on the scenario's resources whose local name starts with pattern, and
// returns the HTTP status.
func (c *client) putPolicy(localName, pattern, applyTo string, priority int, definition table) int {
	c.t.Helper()
	return c.callManagementAPI(http.MethodPut, c.formatPolicyPath(localName),
		table{"pattern": "^" + c.qualifyName(pattern), "apply-to": applyTo, "priority": priority, "definition": definition})
}

func observePolicyUpdates(c *client) {
	deadLetterQueue := c.declareQueue("dead", nil)
	deadLetters := table{"dead-letter-exchange": "", "dead-letter-routing-key": deadLetterQueue}
	localName, ttlQueue := c.declareQueue("short", nil), c.declareQueue("brief", nil)
	c.publishBodies(localName, "a b c")
	c.record("created", c.putPolicy("length", "short", "queues", 0, mergeTables(deadLetters, table{"max-length": 2})))
	c.record("a limit cuts the backlog", c.drainQueue(deadLetterQueue, 1))
	c.record("updated", c.putPolicy("length", "short", "queues", 0, mergeTables(deadLetters, table{"max-length": 1})))
	c.record("a lower one cuts more", c.drainQueue(deadLetterQueue, 1))
	c.record("deleted", c.callManagementAPI(http.MethodDelete, c.formatPolicyPath("length"), nil))
	c.publishBodies(localName, "d e")
	c.record("without it", c.drainQueue(localName, 3))

	c.putPolicy("ttl", "brief", "all", 0, mergeTables(deadLetters, table{"message-ttl": 10}))
	c.publishBodies(ttlQueue, "a")
	c.recordMessage("expired", c.drainQueue(deadLetterQueue, 1)[0])
	c.recordOutcome("a policy is no argument", declareQueueAction(ttlQueue, nil))

	x := c.declareExchange("x", "direct", nil)
	fallbackQueue := c.declareBoundQueue("rest", c.declareExchange("alternate-target", "fanout", nil), "", nil)
	c.putPolicy("alternate", "x", "exchanges", 0, table{"alternate-exchange": c.qualifyName("alternate-target")})
	c.publish(x, "unmatched", amqp.Publishing{})
	c.record("alternate exchange", c.drainQueue(fallbackQueue, 1))
}

func observePolicyPrecedence(c *client) {
	c.putPolicy("low", "", "queues", 1, table{"max-length": 3, "overflow": "reject-publish"})
	c.putPolicy("high", "high", "queues", 2, table{"max-length": 2})
	c.putPolicy("quorum", "", "quorum_queues", 3, table{"max-length": 1})
	c.putPolicy("exchanges", "", "exchanges", 4, table{"alternate-exchange": "absent"})
	for localName, args := range map[string]table{
		"plain": nil, "high": nil, "quorum": quorumType, "lower argument": {"x-max-length": 1},
		"higher argument": {"x-max-length": 4}, "own overflow": {"x-overflow": "drop-head"},
	} {
		q := c.declareQueue(localName, args)
		c.record(localName, c.publishBodies(q, "a b c d e"), c.drainQueue(q, 1))
	}
}

func observeInvalidPolicies(c *client) {
	c.record("pattern", c.putPolicy("p", "(", "all", 0, table{"max-length": 1}))
	c.record("apply-to", c.putPolicy("p", "q", "invalid", 0, table{"max-length": 1}))
	for _, definition := range []table{{}, {"invalid": 1}, {"max-length": -1}, {"message-ttl": "1"}, {"overflow": "invalid"}, {"max-priority": 1}} {
		c.record(formatTypedValue(definition), c.putPolicy("p", "q", "all", 0, definition))
	}
}

func observeVirtualHosts(c *client) {
	vhost, defaultQueue := c.qualifyName("v"), c.declareCaptureQueue(nil)
	c.record("created", c.callManagementAPI(http.MethodPut, "vhosts/"+vhost, nil))
	conn, err := c.openConnection(amqp.Config{Vhost: vhost})
	must.NoError(c.t, err)
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	vhostClient := *c
	vhostClient.conn, vhostClient.ch = conn, c.openChannelOn(conn)
	c.record("has no queue of the other", vhostClient.queueExists(defaultQueue))

	vhostQueue := vhostClient.declareCaptureQueue(nil)
	c.connectMQTTAs(vhost + ":guest").publish(paho.Publish{Topic: "a", QoS: 1, Payload: []byte("inside")})
	c.connectMQTT().publish(paho.Publish{Topic: "a", QoS: 1, Payload: []byte("outside")})
	c.record("devices", vhostClient.drainQueue(vhostQueue, 1), c.drainQueue(defaultQueue, 1))

	c.record("deleted", c.callManagementAPI(http.MethodDelete, "vhosts/"+vhost, nil))
	c.record("its connections", formatReplyCode(must.Receive(c.t, closed)))
}
