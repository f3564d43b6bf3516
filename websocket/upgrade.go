package websocket

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	gorilla "github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/transport"
)

// maxRequestSize allows for a browser's cookies.
const maxRequestSize = 32 << 10

// handleUpgrade responds to the HTTP request once it is complete, and returns its size.
func (l *layer) handleUpgrade(in []byte) (int, error) {
	if transport.BeginsTLS(in) {
		return 0, l.rejectUpgrade(http.StatusBadRequest, transport.ErrUnexpectedTLS)
	}
	const method = http.MethodGet + " "
	if start := in[:min(len(in), len(method))]; !strings.HasPrefix(method, string(start)) {
		return 0, l.rejectUpgrade(http.StatusBadRequest, fmt.Errorf("this port needs a WebSocket request, but the client began with %q", start))
	}
	size := l.scanRequestSize(in[:min(len(in), maxRequestSize)])
	if size == 0 && len(in) >= maxRequestSize {
		return 0, l.rejectUpgrade(http.StatusRequestHeaderFieldsTooLarge, fmt.Errorf("the WebSocket request is longer than %d bytes", maxRequestSize))
	}
	if size == 0 {
		return 0, nil
	}
	request, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(in[:size]), size))
	if err != nil {
		return 0, l.rejectUpgrade(http.StatusBadRequest, fmt.Errorf("malformed WebSocket request: %.200s", err.Error()))
	}
	if status, err := l.upgrader.options.validateRequest(request); err != nil {
		return 0, l.rejectUpgrade(status, err)
	}
	reply := responseWriter{socket: &l.socket, status: http.StatusBadRequest}
	if l.conn, err = l.upgrader.gorilla.Upgrade(&reply, request, nil); err != nil {
		return 0, l.rejectUpgrade(reply.status, err)
	}
	l.isLocal = IsLocal(request)
	return size, nil
}

// scanRequestSize returns the offset after the first empty line, or zero if there is
// none yet. It resumes where its previous call stopped.
func (l *layer) scanRequestSize(in []byte) int {
	for {
		line, _, whole := bytes.Cut(in[l.scannedBytes:], []byte("\n"))
		if !whole {
			return 0
		}
		l.scannedBytes += int32(len(line)) + 1
		if len(line) == 0 || string(line) == "\r" {
			return int(l.scannedBytes)
		}
	}
}

// rejectUpgrade sends an HTTP error response with cause as its body, and returns cause.
func (l *layer) rejectUpgrade(status int, cause error) error {
	text := cause.Error() + "\n"
	reply := http.Response{
		StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{
			"Content-Type":           {"text/plain; charset=utf-8"},
			"X-Content-Type-Options": {"nosniff"},
			"Sec-Websocket-Version":  {"13"},
		},
		Body: io.NopCloser(strings.NewReader(text)), ContentLength: int64(len(text)),
	}
	var whole bytes.Buffer
	_ = reply.Write(&whole) // writing to a bytes.Buffer cannot fail
	_, err := l.socket.Write(whole.Bytes())
	return errors.Join(cause, err)
}

// validateRequest makes the checks that gorilla omits or reports less clearly.
func (o *Options) validateRequest(r *http.Request) (status int, err error) {
	if !gorilla.IsWebSocketUpgrade(r) {
		return http.StatusBadRequest, errors.New("this port serves only WebSocket, and the request asks for no upgrade")
	}
	for _, origin := range r.Header.Values("Origin") {
		matches := func(allowed string) bool { return strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin) }
		if len(o.AllowedOrigins) > 0 && !slices.ContainsFunc(o.AllowedOrigins, matches) {
			return http.StatusForbidden, fmt.Errorf("the origin %.200q is not allowed", origin)
		}
	}
	// The header may be repeated (RFC 6455 section 11.3.4), but gorilla reads one.
	const header = "Sec-Websocket-Protocol"
	offered := strings.Join(r.Header.Values(header), ", ")
	r.Header.Set(header, offered)
	served := func(name string) bool { return slices.Contains(o.Subprotocols, name) }
	if len(o.Subprotocols) > 0 && !slices.ContainsFunc(gorilla.Subprotocols(r), served) {
		return http.StatusBadRequest, fmt.Errorf("the client offered the subprotocols %.200q, and needs one of %q", offered, o.Subprotocols)
	}
	return 0, nil
}

// IsLocal returns false if r was relayed by a web proxy, or has an Origin or Host that
// is not loopback. The Host check defeats DNS rebinding.
func IsLocal(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	for _, origin := range r.Header.Values("Origin") {
		if page, err := url.Parse(origin); err != nil || !isLoopbackHost(page) {
			return false
		}
	}
	return isLoopbackHost(&url.URL{Host: r.Host})
}

func isLoopbackHost(u *url.URL) bool {
	ip, err := netip.ParseAddr(u.Hostname())
	return err == nil && ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

// responseWriter replaces an HTTP server's. gorilla either hijacks it or sets an error
// status.
type responseWriter struct {
	socket *socket
	status int
}

func (r *responseWriter) Header() http.Header         { return http.Header{} }
func (r *responseWriter) WriteHeader(status int)      { r.status = status }
func (r *responseWriter) Write(p []byte) (int, error) { return r.socket.Write(p) }

func (r *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	const replySize = 256 // gorilla builds its reply in the writer's buffer, and drops both
	return r.socket, bufio.NewReadWriter(bufio.NewReaderSize(r.socket, 0), bufio.NewWriterSize(r.socket, replySize)), nil
}
