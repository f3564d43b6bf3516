package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/control"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// apiRequest is a request to the management API.
type apiRequest struct {
	method, path string
	query        url.Values
	// body is encoded as JSON, unless it is a []byte, which is sent unchanged.
	body       any
	createOnly bool
}

// buildPath appends names to resource as escaped path segments.
func buildPath(resource string, names ...string) string {
	for _, name := range names {
		resource += "/" + strings.ReplaceAll(url.PathEscape(name), ".", "%2E") // a client id can be ".."
	}
	return resource
}

// buildVHostPath is buildPath with the --vhost value as the first name, for resources
// that belong to a virtual host.
func (r invocation) buildVHostPath(resource string, names ...string) string {
	if name := r.getStringFlag("vhost"); name != "" && resource != "vhosts" && resource != "users" && resource != "roles" {
		resource = buildPath(resource, name)
	}
	return buildPath(resource, names...)
}

// newGetRequest takes query as alternating names and values, and omits empty values.
func newGetRequest(path string, query ...string) apiRequest {
	request := apiRequest{method: http.MethodGet, path: path, query: url.Values{}}
	for ; len(query) > 0; query = query[2:] {
		if query[1] != "" {
			request.query.Add(query[0], query[1])
		}
	}
	return request
}

func newDeleteRequest(path string, query ...string) apiRequest {
	request := newGetRequest(path, query...)
	request.method = http.MethodDelete
	return request
}

func newRequest(method, path string, body any) apiRequest {
	return apiRequest{method: method, path: path, body: body}
}

// openResponse sends a request and returns the response body, which the caller must
// close. An error response becomes an *api.Error.
func (r invocation) openResponse(request apiRequest) (io.ReadCloser, error) {
	dataDir, err := config.FindDataDir(r.Flags())
	if err != nil {
		return nil, err
	}
	body, isEncoded := request.body.([]byte)
	if !isEncoded && request.body != nil {
		if body, err = json.Marshal(request.body); err != nil {
			return nil, err
		}
	}
	if strings.HasSuffix(request.path, "/") || strings.Contains(request.path, "//") {
		return nil, errors.New("a name cannot be empty")
	}
	httpRequest, err := http.NewRequestWithContext(r.Context(), request.method, control.URL+"/api/"+request.path+"?"+request.query.Encode(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	httpRequest.Close = true
	if request.createOnly {
		httpRequest.Header.Set("If-None-Match", "*")
	}
	response, err := control.Client(dataDir).Do(httpRequest)
	if err != nil {
		return nil, errors.Unwrap(err) // omit the control socket's placeholder URL
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	apiErr := &api.Error{Reason: "the broker responded with " + response.Status}
	_ = json.NewDecoder(response.Body).Decode(apiErr) // without a JSON body, the status text remains
	return nil, apiErr
}

// fetchJSON sends a request and decodes the response body, if there is one.
func (r invocation) fetchJSON(request apiRequest, response any) error {
	body, err := r.openResponse(request)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(response); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("cannot decode the broker's response: %w", err)
	}
	return nil
}

// applyChange sends a request, discards the response and prints a confirmation.
func (r invocation) applyChange(request apiRequest, format string, values ...any) error {
	if err := r.fetchJSON(request, new(any)); err != nil {
		return err
	}
	r.printResult(format, values...)
	return nil
}

// addHint appends hint to err if it is an *api.Error of the given kind.
func addHint(err error, kind, hint string) error {
	if e, ok := errors.AsType[*api.Error](err); ok && e.Kind == kind {
		return fmt.Errorf("%w: %s", err, hint)
	}
	return err
}
