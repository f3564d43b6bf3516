// Package management implements RabbitMQ's management API, with MQTT resources in the
// same style. One implementation serves the HTTP listeners, where users log in, and
// the control socket, where the caller is auth.Operator().
//
// routes.go lists every resource. Package api has the JSON types that the command line shares.
package management

import (
	"context"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/mqtt"
	"github.com/wrenmq/wrenmq/server/config"
)

// Options are the broker components that the API reads and modifies.
type Options struct {
	Store   *store.Store
	Monitor *monitor.Monitor
	Users   *auth.Authority
	Broker  *broker.Broker
	MQTT    *mqtt.Server
	Uplinks *uplink.Set
	Version string
	// MemoryLimit is the process's memory limit in bytes, or zero for none.
	MemoryLimit int64
	Listeners   func() []Listener
	// CertificateExpiry returns the zero time if no listener has TLS.
	CertificateExpiry func() time.Time
}

// Listener is an address that the broker serves.
type Listener struct {
	Protocol config.Protocol
	Address  netip.AddrPort
	TLS      bool
}

// API serves the management API. It is safe for concurrent use.
type API struct {
	Options
	routes        []route
	nodeName      string
	startTime     time.Time
	vhostMetadata vhostMetadataTable

	sessionBacklogCache backlogCache
	// The operator's feeds have a separate count, so that users cannot exhaust its limit.
	userFeedCount, operatorFeedCount atomic.Int32

	shutdownCtx    context.Context
	cancelRequests context.CancelFunc
	requestsMu     sync.RWMutex // read-locked by each request
}

// New returns the API of a broker. Close it before the components in options.
func New(options Options) (*API, error) {
	host, _ := os.Hostname() // the name is only displayed
	a := &API{Options: options, routes: buildRoutes(), nodeName: "wrenmq@" + host, startTime: time.Now()}
	a.shutdownCtx, a.cancelRequests = context.WithCancel(context.Background())
	return a, a.vhostMetadata.load(options.Store)
}

// Close rejects new requests, cancels those in progress and waits for them to return.
func (a *API) Close() {
	a.cancelRequests()
	a.requestsMu.Lock()
	defer a.requestsMu.Unlock()
}

// ForOperator returns a handler without authentication, whose caller is auth.Operator().
func (a *API) ForOperator() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.serveRequest(w, r, func(c *requestContext) error {
			c.user = auth.Operator()
			return nil
		})
	})
}

// ForUsers returns a handler that authenticates each API request. Other paths go to
// console without authentication, since its files contain no broker data.
func (a *API) ForUsers(console http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := r.URL.EscapedPath(); strings.HasPrefix(path, "/api/") || strings.HasPrefix(path, "/debug/") {
			a.serveRequest(w, r, (*requestContext).authenticate)
		} else {
			console.ServeHTTP(w, r)
		}
	})
}

func (a *API) serveRequest(w http.ResponseWriter, r *http.Request, authenticate func(*requestContext) error) {
	a.requestsMu.RLock()
	defer a.requestsMu.RUnlock()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(a.shutdownCtx, cancel)()

	c := &requestContext{API: a, w: w, r: r.WithContext(ctx), query: r.URL.Query()}
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")

	var err error = errStopping
	if a.shutdownCtx.Err() == nil {
		err = authenticate(c)
	}
	if err == nil && r.Method == http.MethodPut && a.Store.IsJournalFull() {
		err = newUnavailableError("the journal cannot be written, and its write buffer is full")
	}
	if err == nil {
		err = c.dispatch()
	}
	if err != nil {
		c.sendError(err)
	}
}
