package bench

import (
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestParseUsage(t *testing.T) {
	stat := []byte("42 (a b) c) S 1 42 42 0 -1 4194560 100 0 0 0 150 25 7 7 20 0 1 0")
	status := []byte("Name:\ta\nVmHWM:\t    2048 kB\nVmRSS:\t    1024 kB\n")
	io := []byte("wchar: 9\nwrite_bytes: 4096\ncancelled_write_bytes: 1\n")
	must.Equal(t, parseUsage(stat, status, io), processUsage{1750 * time.Millisecond, 1 << 20, 2 << 20, 4096})
	must.Equal(t, parseUsage(stat, status, nil).writtenBytes, -1)
}
