package management

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/store"
)

// requestContext is the state of one HTTP request. Only the request's goroutine uses it.
type requestContext struct {
	*API
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	// user is the authenticated caller, or auth.Operator() on the control socket.
	user  *auth.User
	grant auth.Grant

	params          map[string]string
	vhost           *broker.VHost // if the path has one
	responseStarted bool          // the status line has been sent
}

func (c *requestContext) sendError(err error) {
	if c.responseStarted {
		panic(http.ErrAbortHandler) // the client must not take a truncated response for a complete one
	}
	e := toAPIError(err)
	_ = c.sendJSONWithStatus(e.Status, e) // a write error means that the client has disconnected
}

// writeTimeout bounds each write of a response.
const writeTimeout = 30 * time.Second

// Write sends a chunk of the response and renews the write deadline, so a response has
// no total timeout while the client keeps reading.
func (c *requestContext) Write(p []byte) (int, error) {
	c.responseStarted = true
	if err := http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.w.Write(p)
}

func (c *requestContext) flush() error { return http.NewResponseController(c.w).Flush() }

func (c *requestContext) sendJSON(body any) error { return c.sendJSONWithStatus(http.StatusOK, body) }

func (c *requestContext) sendJSONWithStatus(status int, body any) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	return json.NewEncoder(c).Encode(body)
}

// jsonArrayWriter streams a JSON array, so that memory use does not depend on its length.
type jsonArrayWriter struct {
	*requestContext
	itemCount int
}

func (a *jsonArrayWriter) writeItem(item any) error {
	text, err := json.Marshal(item)
	if err != nil {
		return err
	}
	separator := byte(',')
	a.itemCount++
	if a.itemCount == 1 {
		a.w.Header().Set("Content-Type", "application/json")
		separator = '['
	}
	_, err = a.Write(append([]byte{separator}, text...))
	return err
}

func (a *jsonArrayWriter) close() error {
	if a.itemCount == 0 {
		return a.sendJSON([]any{})
	}
	_, err := io.WriteString(a.requestContext, "]\n")
	return err
}

func (a *API) waitForSync(position store.Position) error {
	if err := a.Store.Sync(position); err != nil {
		return newUnavailableError("the change is in effect but not on disk, so a restart may undo it: " + err.Error())
	}
	return nil
}

// respondAfterSync returns err if it is not nil. Otherwise it waits until position is
// durable, and responds with 201 if created and 204 if not.
func (c *requestContext) respondAfterSync(created bool, position store.Position, err error) error {
	if err == nil {
		err = c.waitForSync(position)
	}
	switch {
	case err != nil:
		return err
	case created:
		c.w.WriteHeader(http.StatusCreated)
	default:
		c.w.WriteHeader(http.StatusNoContent)
	}
	return nil
}

// respondNoContent is respondAfterSync for a change that creates nothing.
func (c *requestContext) respondNoContent(position store.Position, err error) error {
	return c.respondAfterSync(false, position, err)
}

// The size limits of request bodies. The limit of a publish follows from the maximum message size.
const (
	maxBodyBytes   = 1 << 20
	maxImportBytes = 64 << 20
)

func (c *requestContext) readBody(limit int) ([]byte, error) {
	if c.r.ContentLength > int64(limit) {
		if c.isOperator() { // drain the body, or the command line reports a broken pipe instead of this error
			_, _ = io.Copy(io.Discard, c.r.Body)
		}
		return nil, newTooLargeError("the request", limit)
	}
	text, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, int64(limit)))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return nil, newTooLargeError("the request", limit)
	}
	return text, err
}

func (c *requestContext) readJSON(target any) error { return c.readJSONWithLimit(maxBodyBytes, target) }

// readJSONWithLimit decodes a body of at most limit bytes. An empty body leaves target unchanged.
func (c *requestContext) readJSONWithLimit(limit int, target any) error {
	text, err := c.readBody(limit)
	if err != nil || len(text) == 0 {
		return err
	}
	return decodeJSON(text, target)
}

func (c *requestContext) getBoolParam(name string) bool { return c.query.Get(name) == "true" }

// parseIntParam returns the named query parameter, or defaultValue if it is absent.
func (c *requestContext) parseIntParam(name string, defaultValue, minValue, maxValue int) (int, error) {
	if !c.query.Has(name) {
		return defaultValue, nil
	}
	n, err := strconv.Atoi(c.query.Get(name))
	if err != nil || n < minValue || n > maxValue {
		return 0, fmt.Errorf("%s must be an integer from %d to %d, not %.40q", name, minValue, maxValue, c.query.Get(name))
	}
	return n, nil
}

// isOperator reports whether the request came through the control socket.
func (c *requestContext) isOperator() bool { return c.user == auth.Operator() }
