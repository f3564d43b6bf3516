// Package control connects the command line to the running broker, by HTTP over a Unix
// socket in the data directory. Any process that can open the socket has the operator's
// rights.
package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// SocketDirectory is the subdirectory of the data directory that holds the socket. Its mode
// restricts access before the socket exists, which a chmod of the socket could not.
const SocketDirectory = "control"

// URL is the base URL of every request to the broker.
const URL = "http://wrenmq"

// withSocketAddress calls use with the socket's address. A Unix socket address is
// limited to about 100 bytes, so on Linux a long path is replaced by one under
// /proc/self/fd.
func withSocketAddress(dataDir string, use func(address string) error) error {
	path := filepath.Join(dataDir, SocketDirectory)
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	defer directory.Close()
	if len(path) > 90 && runtime.GOOS == "linux" {
		path = fmt.Sprintf("/proc/self/fd/%d", directory.Fd())
	}
	return use(filepath.Join(path, "socket"))
}

// Listen creates the socket. The caller holds the data directory's lock, so an existing
// socket is stale.
func Listen(dataDir string) (net.Listener, error) {
	directory := filepath.Join(dataDir, SocketDirectory)
	if err := errors.Join(os.RemoveAll(directory), os.Mkdir(directory, 0o700)); err != nil {
		return nil, err
	}
	var ln *net.UnixListener
	err := withSocketAddress(dataDir, func(address string) (err error) {
		ln, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
		return err
	})
	if err != nil {
		return nil, err
	}
	ln.SetUnlinkOnClose(false) // a /proc/self/fd path may refer to another file by then
	return ln, nil
}

// NotRunningError reports that no broker is running on DataDir.
type NotRunningError struct{ DataDir string }

func (e *NotRunningError) Error() string {
	return fmt.Sprintf("no broker is running on the data directory %s: start one with `wrenmq serve`, or name its directory with --data-dir", e.DataDir)
}

// Get returns the broker's response if its status is 200, and the caller closes the
// body. Any other response becomes an error of errorPrefix and the body.
func Get(ctx context.Context, dataDir, path, errorPrefix string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, URL+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := Client(dataDir).Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the url.Error adds no information
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		cause, _ := io.ReadAll(response.Body) // a partial body is still useful
		return nil, fmt.Errorf("%s: %s", errorPrefix, bytes.TrimSpace(cause))
	}
	return response, nil
}

// Client returns an HTTP client that connects to the broker running on dataDir.
func Client(dataDir string) *http.Client {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocketAddress(dataDir, func(address string) (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
			return err
		})
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
			err = &NotRunningError{dataDir}
		}
		return conn, err
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial}}
}
