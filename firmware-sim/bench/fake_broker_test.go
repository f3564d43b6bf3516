package bench

import (
	"net"
	"sync"
	"testing"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
)

// fakeBroker is a minimal MQTT broker. It forwards each PUBLISH unmodified to every subscriber, and
// queues it for offline persistent sessions.
type fakeBroker struct {
	// getCopyCount returns how many times to forward the nth message. If it is nil, each message is
	// forwarded once.
	getCopyCount func(n int) int

	mu             sync.Mutex
	sessions       map[string]*fakeSession
	publishedCount int
}

type fakeSession struct {
	conn                   net.Conn // nil while offline
	persistent, subscribed bool
	queued                 []byte
}

// listen serves on address until stop is called. Sessions persist across calls of listen.
func (r *fakeBroker) listen(tb testing.TB, address string) (e endpoint.Endpoint, stop func()) {
	listener, err := net.Listen("tcp", address)
	must.NoError(tb, err)
	if r.sessions == nil {
		r.sessions = map[string]*fakeSession{}
	}
	var conns sync.WaitGroup
	conns.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns.Go(func() { r.serve(conn) })
		}
	})
	e, err = endpoint.Parse("mqtt://"+listener.Addr().String(), endpoint.ConnectOptions{})
	must.NoError(tb, err)
	stop = func() {
		_ = listener.Close()
		conns.Wait()
	}
	tb.Cleanup(stop)
	return e, stop
}

func (r *fakeBroker) serve(conn net.Conn) {
	defer conn.Close()
	c := &mqttClient{bufferedConn: bufferedConn{conn: conn}}
	var connect mqttcodec.Connect
	if h, body, err := c.readPacket(); err != nil || connect.Decode(h, body, nil) != nil {
		return
	}
	c.version = connect.Version
	id := string(connect.ClientID)
	s := r.attachSession(c, id, !connect.CleanStart)
	defer r.detachSession(id, s, conn)
	var batch []byte
	for count := 0; ; {
		h, body, err := c.readPacket()
		if err != nil || h.Type == mqttcodec.DISCONNECT {
			return
		}
		if h.Type == mqttcodec.PUBLISH {
			batch = append(batch, c.buf[c.start-h.Size():c.start]...)
			count++
		}
		r.handlePacket(c, s, h, body)
		if count > 0 && (r.getCopyCount != nil || len(c.unread()) == 0) {
			r.forwardBatch(batch, count)
			batch, count = batch[:0], 0
		}
	}
}

func (r *fakeBroker) attachSession(c *mqttClient, id string, persistent bool) *fakeSession {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.sessions[id]
	connack := mqttcodec.Connack{SessionPresent: s != nil && s.persistent && persistent}
	if !connack.SessionPresent {
		s = &fakeSession{persistent: persistent}
		r.sessions[id] = s
	}
	_ = c.write(append(connack.Append(nil, c.version), s.queued...))
	s.conn, s.queued = c.conn, nil
	return s
}

func (r *fakeBroker) detachSession(id string, s *fakeSession, conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.conn == conn {
		s.conn = nil
	}
	if r.sessions[id] == s && !s.persistent {
		delete(r.sessions, id)
	}
}

func (r *fakeBroker) handlePacket(c *mqttClient, s *fakeSession, h mqttcodec.Header, body []byte) {
	switch qos := h.Flags >> 1 & 3; {
	case h.Type == mqttcodec.PUBLISH && qos > 0:
		id := body[2+int(body[1]):]
		c.appendAck(mqttcodec.PUBACK+mqttcodec.Type(qos-1), uint16(id[0])<<8|uint16(id[1]))
	case h.Type == mqttcodec.PUBREC || h.Type == mqttcodec.PUBREL:
		c.appendAck(h.Type+1, uint16(body[0])<<8|uint16(body[1]))
	case h.Type == mqttcodec.PINGREQ:
		c.out = (&mqttcodec.Ping{Type: mqttcodec.PINGRESP}).Append(c.out, c.version)
	case h.Type == mqttcodec.SUBSCRIBE:
		r.mu.Lock()
		defer r.mu.Unlock()
		s.subscribed = true
		suback := mqttcodec.Suback{PacketID: 1, Codes: []mqttcodec.ReasonCode{mqttcodec.ReasonCode(body[len(body)-1])}}
		c.out = suback.Append(c.out, c.version)
	}
}

func (r *fakeBroker) forwardBatch(batch []byte, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	copies := 1
	r.publishedCount += count
	if r.getCopyCount != nil {
		copies = r.getCopyCount(r.publishedCount)
	}
	for range copies {
		for _, s := range r.sessions {
			if !s.subscribed {
				continue
			}
			if s.conn != nil {
				if _, err := s.conn.Write(batch); err == nil {
					continue
				}
			}
			s.queued = append(s.queued, batch...)
		}
	}
}
