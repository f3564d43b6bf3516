package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// maxHTTPConnections per listener come out of the transport's descriptor reserve.
	maxHTTPConnections = 64
	// A connection is evicted only after it has been idle for minIdleTime, so a
	// burst of clients does not evict one whose request is still in transit.
	minIdleTime = 500 * time.Millisecond
	// If no connection is idle, a request older than minRequestTime is evicted: its
	// client may be withholding the body or not reading the response.
	minRequestTime = 5 * time.Second
	// admissionPollInterval applies only while the listener is full.
	admissionPollInterval = 10 * time.Millisecond
)

// evictingListener limits a listener to maxHTTPConnections. At the limit, a new
// connection replaces the one that has been idle for longest, so that idle
// sockets cannot block the health checks or the API. The idle time of a silent
// connection includes its time in the accept backlog, so a backlog of any length
// drains within one minIdleTime.
type evictingListener struct {
	*net.TCPListener

	mu       sync.Mutex
	conns    map[*httpConn]struct{}
	isClosed bool
	// lastConnectTime is the initial since of the latest silent connection.
	lastConnectTime time.Time
}

type httpConn struct {
	*net.TCPConn
	listener *evictingListener

	// Guarded by listener.mu.
	isActive       bool // a handler is running
	isSilent       bool // the client had sent nothing when last checked
	hasSentRequest bool
	// since is the connect time while isSilent. Otherwise it is the last change of
	// isSilent or isActive, or the accept.
	since time.Time
}

func newEvictingListener(ln *net.TCPListener) *evictingListener {
	return &evictingListener{TCPListener: ln, conns: map[*httpConn]struct{}{}, lastConnectTime: time.Now()}
}

func (l *evictingListener) Accept() (net.Conn, error) {
	socket, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	conn := &httpConn{TCPConn: socket, listener: l}
	for !l.tryAdmit(conn) {
		time.Sleep(admissionPollInterval)
	}
	return conn, nil
}

// tryAdmit registers conn, unless the listener is full and has nothing to evict
// yet. If the listener is closed, it closes conn and returns true.
func (l *evictingListener) tryAdmit(conn *httpConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed {
		_ = conn.TCPConn.Close()
		return true
	}
	if len(l.conns) >= maxHTTPConnections {
		victim := l.findEvictable()
		if victim == nil {
			return false
		}
		delete(l.conns, victim)
		_ = victim.TCPConn.Close()
	}
	conn.since = time.Now()
	if silence, isSilent := measureSilence(conn.TCPConn); isSilent {
		// The kernel's clock is coarse, so the accept order corrects the result.
		step := max(conn.since.Add(-silence).Sub(l.lastConnectTime), time.Nanosecond)
		l.lastConnectTime = l.lastConnectTime.Add(step)
		conn.isSilent, conn.since = true, l.lastConnectTime
	}
	l.conns[conn] = struct{}{}
	return true
}

// findEvictable requires l.mu and at least one connection.
func (l *evictingListener) findEvictable() *httpConn {
	oldest := l.findLongestIdle()
	for oldest.isSilent {
		if _, isSilent := measureSilence(oldest.TCPConn); isSilent {
			break
		}
		oldest.isSilent, oldest.since = false, time.Now()
		oldest = l.findLongestIdle()
	}
	if age := time.Since(oldest.since); age < minIdleTime || oldest.isActive && age < minRequestTime {
		return nil
	}
	return oldest
}

// findLongestIdle returns the connection that has been idle for longest, or else
// the oldest request. While any connection is silent, it skips those that are in
// their TLS handshake or first request header.
func (l *evictingListener) findLongestIdle() *httpConn {
	hasSilent := false
	for c := range l.conns {
		hasSilent = hasSilent || c.isSilent
	}
	var oldest *httpConn
	for c := range l.conns {
		if hasSilent && !c.isSilent && !c.hasSentRequest {
			continue
		}
		if oldest == nil || oldest.isActive && !c.isActive || oldest.isActive == c.isActive && c.since.Before(oldest.since) {
			oldest = c
		}
	}
	return oldest
}

func (l *evictingListener) Close() error {
	l.mu.Lock()
	l.isClosed = true
	l.mu.Unlock()
	return l.TCPListener.Close()
}

func (c *httpConn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.TCPConn.Close()
}

func (c *httpConn) setActive(isActive bool) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.isActive, c.since = isActive, time.Now()
	c.isSilent, c.hasSentRequest = false, true
}

type httpConnKey struct{}

// trackRequests makes server mark a connection of an evictingListener as active
// while its handler runs. http.StateActive would also cover the wait for the
// unread body of a request that was refused.
func trackRequests(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if tlsConn, ok := conn.(*tls.Conn); ok {
			conn = tlsConn.NetConn()
		}
		return context.WithValue(ctx, httpConnKey{}, conn)
	}
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := r.Context().Value(httpConnKey{}).(*httpConn)
		conn.setActive(true)
		defer conn.setActive(false)
		handler.ServeHTTP(w, r)
	})
}
