package uplink_test

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
)

// fakeUpstream is a scripted MQTT 5 server on Paho's codec. Like AWS IoT Core, it closes
// the connection on a SUBSCRIBE with more than eight filters.
type fakeUpstream struct {
	connackProperties packets.Properties
	// onPublish returns the response, or nil to close the connection. By default it accepts.
	onPublish func(*packets.Publish) packets.Packet
	// deliveries are sent after each SUBACK.
	deliveries []*packets.Publish

	accepted        chan *packets.Publish
	pubacks         chan *packets.Puback
	connectionCount atomic.Int32
	mu              sync.Mutex
	filters         map[string]bool
}

func (f *fakeUpstream) startSite(t *testing.T, changes ...func(*config.Uplink)) *site {
	f.accepted, f.pubacks = make(chan *packets.Publish, 1000), make(chan *packets.Puback, 1000)
	f.filters = map[string]bool{}
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			f.connectionCount.Add(1)
			go f.serveConnection(conn)
		}
	}()
	return startSiteForAddress(t, listener.Addr().String(), config.MQTT, changes...)
}

func (f *fakeUpstream) serveConnection(conn net.Conn) {
	defer conn.Close()
	for {
		request, err := packets.ReadPacket(conn)
		if err != nil {
			return
		}
		for _, response := range f.buildResponses(request.Content) {
			if response == nil {
				return
			}
			_, _ = response.WriteTo(conn) // the next read fails too
			if _, isDisconnect := response.(*packets.Disconnect); isDisconnect {
				return
			}
		}
	}
}

func (f *fakeUpstream) buildResponses(request packets.Packet) []packets.Packet {
	f.mu.Lock()
	defer f.mu.Unlock()
	var response packets.Packet
	switch request := request.(type) {
	case *packets.Connect:
		response = &packets.Connack{Properties: &f.connackProperties}
	case *packets.Pingreq:
		response = &packets.Pingresp{}
	case *packets.Puback:
		f.pubacks <- request
		return nil
	case *packets.Publish:
		response = buildPuback(request, 0)
		if f.onPublish != nil {
			response = f.onPublish(request)
		}
		if puback, ok := response.(*packets.Puback); ok && puback.ReasonCode == 0 {
			f.accepted <- request
		}
	case *packets.Unsubscribe:
		if len(request.Topics) <= 8 {
			maps.DeleteFunc(f.filters, func(filter string, _ bool) bool { return slices.Contains(request.Topics, filter) })
			response = &packets.Unsuback{PacketID: request.PacketID, Reasons: make([]byte, len(request.Topics)), Properties: &packets.Properties{}}
		}
	case *packets.Subscribe:
		if len(request.Subscriptions) > 8 {
			break
		}
		suback := &packets.Suback{PacketID: request.PacketID, Properties: &packets.Properties{}}
		for _, subscription := range request.Subscriptions {
			f.filters[subscription.Topic] = true
			suback.Reasons = append(suback.Reasons, 1)
		}
		responses := []packets.Packet{suback}
		for _, delivery := range f.deliveries {
			responses = append(responses, delivery)
		}
		return responses
	}
	return []packets.Packet{response}
}

func buildPuback(publish *packets.Publish, code byte) packets.Packet {
	return &packets.Puback{PacketID: publish.PacketID, ReasonCode: code, Properties: &packets.Properties{}}
}

func buildDisconnect(code byte) packets.Packet {
	return &packets.Disconnect{ReasonCode: code, Properties: &packets.Properties{}}
}

func (f *fakeUpstream) listFilters() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(maps.Keys(f.filters))
}

// expectAccepted expects payloads in order, and skips duplicates.
func (f *fakeUpstream) expectAccepted(t *testing.T, payloads ...string) {
	t.Helper()
	var actual []string
	for len(actual) < len(payloads) {
		if payload := string(must.Receive(t, f.accepted).Payload); !slices.Contains(actual, payload) {
			actual = append(actual, payload)
		}
	}
	must.Equal(t, actual, payloads)
}

func (n *node) waitUntilDrainedWithParked(parkedCount int64) {
	n.t.Helper()
	n.waitForStatus(fmt.Sprint("drained, with ", parkedCount, " parked"), func(s uplink.Status) bool { return s.Backlog == 0 && s.Parked == parkedCount })
}

func TestMessageThatEndsConnectionsIsParked(t *testing.T) {
	t.Parallel()
	for name, respond := range map[string]func(*packets.Publish) packets.Packet{
		"close":                   func(*packets.Publish) packets.Packet { return nil },
		"not authorized":          func(*packets.Publish) packets.Packet { return buildDisconnect(0x87) },
		"protocol error":          func(*packets.Publish) packets.Packet { return buildDisconnect(0x82) },
		"nonstandard PUBACK code": func(p *packets.Publish) packets.Packet { return buildPuback(p, 0x95) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := &fakeUpstream{onPublish: func(p *packets.Publish) packets.Packet {
				if strings.HasPrefix(string(p.Payload), "bad") {
					return respond(p)
				}
				return buildPuback(p, 0)
			}}
			site := central.startSite(t)
			site.cutLink()
			site.connectDevice("d").publish("up/a", "1", "2", "3", "4", "bad", "bad", "5", "6")
			site.proxy.Restore()
			central.expectAccepted(t, "1", "2", "3", "4", "5", "6")
			site.waitUntilDrainedWithParked(2)
		})
	}
}

func TestRepeatedCauseIsParkedWithoutFurtherReconnects(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct{ clientID, topic, expectedReason string }{
		"control character": {"line\nfeed", "up/a", `"x-mqtt-client-id" contains the disallowed character U+000A`},
		"forbidden topic":   {"d", "up/forbidden", "ended 3 connections"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := &fakeUpstream{onPublish: func(p *packets.Publish) packets.Packet {
				if p.Topic == "up/forbidden" || slices.ContainsFunc(p.Properties.User, func(u packets.User) bool { return strings.Contains(u.Value, "\n") }) {
					return nil
				}
				return buildPuback(p, 0)
			}}
			site := central.startSite(t)
			site.connectDevice(testCase.clientID).publishSequence(testCase.topic, 0, 100)
			site.connectDevice("other").publish("up/a", "last")
			central.expectAccepted(t, "last")
			site.waitUntilDrainedWithParked(100)
			if count := central.connectionCount.Load(); count > 20 {
				t.Errorf("the uplink made %d connections, expected at most 20", count)
			}
			for _, parked := range must.Get(site.uplink().ListParked(uplink.AllIDs, 100)) {
				if !strings.Contains(parked.Reason, testCase.expectedReason) {
					t.Fatalf("actual reason: %q, expected one containing %q", parked.Reason, testCase.expectedReason)
				}
			}
		})
	}
}

func TestDisconnectForAnotherCauseParksNothing(t *testing.T) {
	t.Parallel()
	for name, responses := range map[string][]packets.Packet{
		"password change": {buildDisconnect(0x87)},
		"broken link":     {nil, nil},
		"server busy":     {buildDisconnect(0x89), buildDisconnect(0x89), buildDisconnect(0x89)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := &fakeUpstream{onPublish: func(p *packets.Publish) packets.Packet {
				if len(responses) == 0 {
					return buildPuback(p, 0)
				}
				response := responses[0]
				responses = responses[1:]
				return response
			}}
			site := central.startSite(t)
			site.connectDevice("d").publish("up/a", "1")
			central.expectAccepted(t, "1")
			site.waitUntilDrainedWithParked(0)
		})
	}
}

func TestConnackLimitsAreHonoured(t *testing.T) {
	t.Parallel()
	central := &fakeUpstream{connackProperties: packets.Properties{
		RetainAvailable: new(byte(0)), WildcardSubAvailable: new(byte(0)), SessionExpiryInterval: new(uint32(3600)),
	}}
	site := central.startSite(t, func(u *config.Uplink) { u.Down = []string{"cmd/+", "cmd/all"} })
	site.connectDevice("d").publishPacket(&paho.Publish{Topic: "up/a", QoS: 1, Retain: true})
	must.Equal(t, must.Receive(t, central.accepted).Retain, false)
	must.Equal(t, central.listFilters(), []string{"cmd/all"})
	status := site.waitForState(uplink.Stalled)
	must.Equal(t, status.SessionExpirySeconds, 3600)
	must.Equal(t, status.SessionsLost, 0)
	must.WaitUntil(t, "the log has the session expiry", func() bool { return strings.Contains(site.Log(), "limits the session expiry to 1h0m0s") })
}

func TestFiltersAreSubscribedInBatches(t *testing.T) {
	t.Parallel()
	buildFilters := func(prefix string) (filters []string) {
		for i := range 20 {
			filters = append(filters, fmt.Sprintf("%s/%02d", prefix, i))
		}
		return filters
	}
	central := &fakeUpstream{}
	site := central.startSite(t, func(u *config.Uplink) { u.Down = buildFilters("old") })
	site.waitForState(uplink.Connected)
	must.Equal(t, central.listFilters(), buildFilters("old"))
	site.Stop()
	site.Settings.Uplinks[0].Down = buildFilters("new")
	site.Restart()
	site.waitForState(uplink.Connected)
	must.Equal(t, central.listFilters(), buildFilters("new"))
}

func TestInvalidDeliveriesDoNotBlockLaterOnes(t *testing.T) {
	t.Parallel()
	central := &fakeUpstream{deliveries: []*packets.Publish{
		{Topic: "cmd/unmatched", QoS: 1, PacketID: 1, Properties: &packets.Properties{}},
		{Topic: "cmd/\xff", QoS: 1, PacketID: 2, Properties: &packets.Properties{}},
		{Topic: "cmd/d", QoS: 1, PacketID: 3, Payload: []byte("go"), Properties: &packets.Properties{
			ContentType: "text/plain", ResponseTopic: "reply/#", User: []packets.User{{Key: "invalid", Value: "\xff"}},
		}},
	}}
	site := central.startSite(t, withGracePeriod(300*time.Millisecond))
	site.connectDevice("d", "cmd/d")
	site.Stop()
	withDownFilter(&site.Settings.Uplinks[0])
	site.Restart()
	properties := site.connectDevice("d").expectMessage("cmd/d", "go").Properties
	must.Equal(t, [3]string{properties.ContentType, properties.ResponseTopic, properties.User.Get("invalid")}, [3]string{"text/plain", "", ""})
	// The first is deferred and stored, and PUBACKs keep the order of arrival [MQTT-4.6.0-2].
	for i, expectedCode := range []byte{0, 0x83, 0} {
		puback := must.Receive(t, central.pubacks)
		must.Equal(t, [2]int{int(puback.PacketID), int(puback.ReasonCode)}, [2]int{i + 1, int(expectedCode)})
	}
	must.Equal(t, site.countDrops(monitor.DropRejected), 1)
}
