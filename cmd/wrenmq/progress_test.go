package main

import (
	"io"
	"strings"
	"testing"
)

func TestProgressBarEndsAtFullWidth(t *testing.T) {
	var screen strings.Builder
	p := &progress{source: strings.NewReader(strings.Repeat("x", 2048)), terminal: &screen, totalBytes: 2048}
	_, _ = io.CopyN(io.Discard, p, 1024)
	_, _ = io.Copy(io.Discard, p)
	p.end()
	for _, expected := range []string{"[===============               ]  50%  1.0 KiB of 2.0 KiB", "=] 100%"} {
		if !strings.Contains(screen.String(), expected) {
			t.Errorf("the screen shows %q, expected %q", &screen, expected)
		}
	}
}
