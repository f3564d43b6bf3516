package management_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/management/api"
)

const publishMQTT = "POST mqtt/publish/%2F "

func (c testClient) addRestrictedUser() testClient {
	return c.addUser("bob", `"tags":"management","rules":[{"access":"read","filter":"a/#"},{"access":"write","filter":"a/own"},
		{"deny":true,"access":"read","filter":"a/secret/#"}]`)
}

func TestRetainedMessagesEnforceTopicRules(t *testing.T) {
	operator := startBroker(t)
	bob := operator.addRestrictedUser()
	for _, topic := range []string{"a/1", "a/own", "a/secret", "b"} {
		operator.expectResponse(200, publishMQTT+fmt.Sprintf(`{"topic":%q,"payload":"x","retain":true,"qos":1,"user_properties":[["k","v"]]}`, topic))
	}
	bob.expectResponse(200, publishMQTT+`{"topic":"a/own","payload":"y","retain":true}`)
	bob.expectResponse(401, publishMQTT+`{"topic":"a/1"}`)
	operator.expectResponse(401, publishMQTT+`{"topic":"$SYS/broker/version"}`)
	operator.expectResponse(400, publishMQTT+`{"topic":"a/+"}`)

	first := decodeJSON[api.RetainedPage](bob.expectResponse(200, "GET mqtt/retained/%2F?page_size=1", "!secret"))
	bob.expectResponse(200, "GET mqtt/retained/%2F?after="+first.Next, `"topic"`, "!"+first.Items[0].Topic, "!secret", `!"b"`, "!next")
	bob.expectResponse(200, "GET mqtt/retained/%2F?filter=a/1", `[["k","v"]]`)
	bob.expectResponse(401, "DELETE mqtt/retained/%2F?filter=a/1")
	bob.expectResponse(404, "DELETE mqtt/retained/%2F?filter=a/secret")
	bob.expectResponse(200, "DELETE mqtt/retained/%2F?filter=%23", `"deleted":1`)
	operator.expectResponse(200, "GET mqtt/route/%2F?topic=a/1&user=bob", `"may_publish":false`)
	operator.expectResponse(200, "GET summary", `"retained":3`)
}

// openFeed returns a function that reads the next line that is not a heartbeat, and
// returns false at the end of the feed.
func (c testClient) openFeed(query string) func() (api.FeedLine, bool) {
	response := c.sendRequest("GET mqtt/feed/%2F?" + query)
	c.t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(nil, 2<<20)
	if !lines.Scan() || lines.Text() != "{}" {
		c.t.Fatalf("first feed line: actual %q, expected the heartbeat {}", lines.Text())
	}
	return func() (api.FeedLine, bool) {
		for lines.Scan() {
			if lines.Text() != "{}" {
				return decodeJSON[api.FeedLine](lines.Text()), true
			}
		}
		return api.FeedLine{}, false
	}
}

func TestFeedStreamsBothProtocolsWithoutAffectingRouting(t *testing.T) {
	operator := startBroker(t)
	bob := operator.addRestrictedUser()
	bob.expectResponse(401, "GET mqtt/feed/%2F?filter=b")
	operator.expectResponse(200, publishMQTT+`{"topic":"a/old","payload":"0","retain":true}`)
	readLine := bob.openFeed("filter=%23&filter=a/%2B&retained=true&truncate=3")
	expectMessage := func(topic, payload string, stored bool) {
		t.Helper()
		if line, _ := readLine(); line.Message == nil || line.Topic != topic || line.Text != payload || line.Stored != stored {
			t.Fatalf("actual %+v, expected %s", line.Message, topic)
		}
	}
	expectMessage("a/old", "0", true)
	operator.expectResponse(200, publishMQTT+`{"topic":"a/secret"}`)
	operator.expectResponse(200, `POST exchanges/%2F/amq.topic/publish {"routing_key":"a.secret.x"}`)
	operator.expectResponse(200, publishMQTT+`{"topic":"a/1","payload":"12345"}`, `"routed":false`)
	operator.expectResponse(200, `POST exchanges/%2F/amq.topic/publish {"routing_key":"a.2","payload":"2"}`, `"routed":false`)
	expectMessage("a/1", "123", false)
	expectMessage("a/2", "2", false)

	operator.expectResponse(204, `PATCH users/bob {"password":"other"}`)
	operator.expectResponse(200, publishMQTT+`{"topic":"a/3"}`)
	if line, isOpen := readLine(); isOpen {
		t.Errorf("received %+v after the password change, expected the feed to close", line.Message)
	}
}

func TestUnreadFeedDropsAndCountsMessages(t *testing.T) {
	operator := startBroker(t)
	readLine, client := operator.openFeed("filter=a"), operator.asUser("").connectMQTT("publisher")
	const sentCount = 40
	for range sentCount {
		operator.waitForToken(client.Publish("a", 1, false, strings.Repeat("x", 512<<10)))
	}
	var receivedCount, droppedCount uint64
	for receivedCount+droppedCount < sentCount {
		line, isOpen := readLine()
		if !isOpen {
			t.Fatal("the feed closed before it accounted for every message")
		}
		droppedCount += line.Shed
		if line.Message != nil {
			receivedCount++
		}
	}
	if droppedCount == 0 || receivedCount+droppedCount != sentCount {
		t.Errorf("received %d and dropped %d, expected a total of %d with some dropped", receivedCount, droppedCount, sentCount)
	}
}

func TestFeedsAreLimitedAndCloseOnShutdown(t *testing.T) {
	operator := startBroker(t)
	for range 16 {
		operator.asUser("").openFeed("filter=a")
	}
	operator.asUser("").expectResponse(503, "GET mqtt/feed/%2F?filter=a")
	readLine := operator.openFeed("filter=$SYS/broker/version")
	line, _ := readLine()
	must.Equal(t, line.Text, "WrenMQ version test")
	operator.Stop()
	if _, isOpen := readLine(); isOpen {
		t.Error("the feed is still open after shutdown")
	}
}
