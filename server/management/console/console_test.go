package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func sendRequest(t *testing.T, method, target, etag string) *httptest.ResponseRecorder {
	t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method, target, http.NoBody)
	r.Header.Set("If-None-Match", etag)
	Handler().ServeHTTP(w, r)
	return w
}

func TestEveryFileHasContentSecurityPolicy(t *testing.T) {
	parsesHTML := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write`)
	err := fs.WalkDir(files, "web", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		target := strings.TrimPrefix(name, "web")
		w := sendRequest(t, http.MethodGet, target, "")
		if h := w.Header(); w.Code != http.StatusOK || h.Get("Content-Type") == "" || h.Get("Content-Security-Policy") != contentSecurityPolicy {
			t.Errorf("%s: status %d with %v", target, w.Code, h)
		}
		if use := parsesHTML.FindString(w.Body.String()); use != "" {
			t.Errorf("%s uses %s", target, use)
		}
		if cachedResponse := sendRequest(t, http.MethodGet, target, w.Header().Get("ETag")); cachedResponse.Code != http.StatusNotModified {
			t.Errorf("%s: status %d for a cached copy", target, cachedResponse.Code)
		}
		return nil
	})
	must.NoError(t, err)
}

func TestOnlyEmbeddedFilesAreServed(t *testing.T) {
	for _, c := range []struct {
		method, target string
		expectedStatus int
	}{
		{http.MethodGet, "/", http.StatusOK},
		{http.MethodHead, "/", http.StatusOK},
		{http.MethodPost, "/", http.StatusMethodNotAllowed},
		{http.MethodGet, "/pages", http.StatusNotFound},
		{http.MethodGet, "/pages/", http.StatusNotFound},
		{http.MethodGet, "/../console.go", http.StatusNotFound},
	} {
		if actual := sendRequest(t, c.method, c.target, "").Code; actual != c.expectedStatus {
			t.Errorf("%s %s: status %d, expected %d", c.method, c.target, actual, c.expectedStatus)
		}
	}
}
