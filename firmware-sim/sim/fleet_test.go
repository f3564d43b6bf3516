package sim

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

// flakyBroker implements the QoS 2 protocol exactly and records each message in tracker. At random
// it closes the connection instead of acknowledging.
type flakyBroker struct {
	tracker       *DeliveryTracker
	dropsSessions bool // it also discards the session when it closes the connection
	dropsMessages bool // it acknowledges every tenth reading without recording it
	stopFleet     func()

	mu             sync.Mutex
	rng            *rand.Rand
	sessions       map[string]map[uint16]bool // by client ID, the packet IDs that await a PUBREL
	connByClientID map[string]net.Conn
}

// flakyConn is one connection's state.
type flakyConn struct {
	net.Conn
	version  mqttcodec.Version
	clientID string
}

func (b *flakyBroker) serve(conn net.Conn) {
	defer conn.Close()
	c := &flakyConn{Conn: conn}
	for input, buf := []byte(nil), make([]byte, 1024); ; {
		if h, ok, _ := mqttcodec.ReadHeader(input); ok && h.Size() <= len(input) {
			reply, ok := b.handlePacket(c, h, h.Body(input))
			if _, err := conn.Write(reply); err != nil || !ok {
				return
			}
			input = input[h.Size():]
			continue
		}
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		input = append(input, buf[:n]...)
	}
}

func (b *flakyBroker) handlePacket(c *flakyConn, h mqttcodec.Header, body []byte) (reply []byte, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.Type != mqttcodec.CONNECT && b.connByClientID[c.clientID] != c.Conn {
		return nil, false // Another connection has taken over the session.
	}
	var (
		connect   mqttcodec.Connect
		subscribe mqttcodec.Subscribe
		publish   mqttcodec.Publish
		ack       mqttcodec.Ack
	)
	switch {
	case h.Type == mqttcodec.CONNECT && connect.Decode(h, body, nil) == nil:
		c.version, c.clientID = connect.Version, string(connect.ClientID)
		b.connByClientID[c.clientID] = c.Conn
		connack := mqttcodec.Connack{SessionPresent: b.sessions[c.clientID] != nil && !connect.CleanStart}
		if connect.CleanStart {
			delete(b.sessions, c.clientID)
		} else if !connack.SessionPresent {
			b.sessions[c.clientID] = map[uint16]bool{}
		}
		return connack.Append(nil, c.version), true
	case h.Type == mqttcodec.SUBSCRIBE && subscribe.Decode(c.version, h, body) == nil:
		suback := mqttcodec.Suback{PacketID: subscribe.PacketID, Codes: []mqttcodec.ReasonCode{mqttcodec.GrantedQoS1}}
		return suback.Append(nil, c.version), true
	case h.Type == mqttcodec.PUBLISH && publish.Decode(c.version, h, body, nil) == nil:
		ack = b.handlePublish(b.sessions[c.clientID], &publish)
	case h.Type == mqttcodec.PUBREL && ack.Decode(c.version, h, body) == nil:
		delete(b.sessions[c.clientID], ack.PacketID)
		ack.Type = mqttcodec.PUBCOMP
	default:
		return nil, false
	}
	if b.rng.IntN(8) > 0 {
		return ack.Append(nil, c.version), true
	}
	if b.dropsSessions {
		delete(b.sessions, c.clientID)
	}
	return nil, false
}

func (b *flakyBroker) handlePublish(unreleased map[uint16]bool, p *mqttcodec.Publish) mqttcodec.Ack {
	var r reading
	if json.Unmarshal(p.Payload, &r) == nil && !unreleased[p.PacketID] && (!b.dropsMessages || r.Seq%10 != 1) {
		b.tracker.recordDelivery(r, false)
	}
	if b.tracker.Counts().Acknowledged >= 300 {
		b.stopFleet()
	}
	if p.QoS == 1 {
		return mqttcodec.Ack{Type: mqttcodec.PUBACK, PacketID: p.PacketID}
	}
	unreleased[p.PacketID] = true
	return mqttcodec.Ack{Type: mqttcodec.PUBREC, PacketID: p.PacketID}
}

func runFleet(t *testing.T, b *flakyBroker, mqtt311 float64) Counts {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	b.tracker = new(DeliveryTracker)
	b.stopFleet = cancel
	b.rng = rand.New(rand.NewPCG(1, 1))
	b.sessions, b.connByClientID = map[string]map[uint16]bool{}, map[string]net.Conn{}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go b.serve(conn)
		}
	}()
	fleet := DefaultFleet()
	fleet.DeviceCount = 40
	fleet.Interval = time.Millisecond
	fleet.Sleep = time.Millisecond
	fleet.QoS2Fraction = 0.8
	fleet.MQTT311 = mqtt311
	fleet.LinkLoss = 0.1
	fleet.Broker = must.Get(endpoint.Parse("mqtt://"+listener.Addr().String(), endpoint.ConnectOptions{}))
	must.NoError(t, fleet.Run(ctx, b.tracker))
	return b.tracker.Counts()
}

func TestDevicesNeverPublishQoS2Twice(t *testing.T) {
	for version, mqtt311 := range map[string]float64{"5": 0, "3.1.1": 1} {
		t.Run(version+" resumes", func(t *testing.T) {
			t.Parallel()
			c := runFleet(t, &flakyBroker{}, mqtt311)
			if c.Validate() != nil || c.Acknowledged < 300 || c.Received != c.Acknowledged || c.LinksDropped == 0 || c.SessionsLost+c.Online != 0 {
				t.Errorf("counts are %+v, expected at least 300 readings, each received, with dropped links and no lost or online session", c)
			}
		})
		t.Run(version+" loses sessions", func(t *testing.T) {
			t.Parallel()
			c := runFleet(t, &flakyBroker{dropsSessions: true}, mqtt311)
			if c.Validate() != nil || c.Acknowledged < 300 || c.SessionsLost == 0 {
				t.Errorf("counts are %+v, expected at least 300 readings, none missing or duplicated, and lost sessions", c)
			}
		})
		t.Run(version+" detects message loss", func(t *testing.T) {
			t.Parallel()
			c := runFleet(t, &flakyBroker{dropsMessages: true}, mqtt311)
			if c.Missing == 0 || c.QoS2Duplicates != 0 {
				t.Errorf("counts are %+v, expected missing readings and no duplicates", c)
			}
		})
	}
}

func TestFleetRejectsInvalidSettings(t *testing.T) {
	for expectedError, modify := range map[string]func(*Fleet){
		"at least one device": func(f *Fleet) { f.DeviceCount = 0 },
		"numbers from 0":      func(f *Fleet) { f.FirstDevice = maxDevices },
		"interval":            func(f *Fleet) { f.Interval = 0 },
		"from 0 to 1":         func(f *Fleet) { f.QoS2Fraction = 50 },
	} {
		fleet := DefaultFleet()
		modify(&fleet)
		must.ErrorContains(t, fleet.validate(), expectedError)
	}
}
