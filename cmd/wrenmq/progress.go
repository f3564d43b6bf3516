package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// progress is an io.Reader that draws a progress bar if its output is a terminal.
type progress struct {
	source                io.Reader
	terminal              io.Writer
	readBytes, totalBytes int64 // totalBytes is zero if it is unknown
	lastDrawTime          time.Time
}

const (
	barWidth    = 30
	redrawDelay = 100 * time.Millisecond
)

func newProgress(terminal io.Writer, source io.Reader, total int64) *progress {
	if f, ok := terminal.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		terminal = io.Discard
	}
	return &progress{source: source, terminal: terminal, totalBytes: total}
}

func (p *progress) Read(buf []byte) (int, error) {
	n, err := p.source.Read(buf)
	p.readBytes += int64(n)
	if time.Since(p.lastDrawTime) >= redrawDelay {
		p.draw()
	}
	return n, err
}

func (p *progress) String() string {
	done := humanize.IBytes(uint64(p.readBytes))
	if p.totalBytes <= 0 {
		return done
	}
	percent := min(100*p.readBytes/p.totalBytes, 100)
	bar := strings.Repeat("=", int(percent)*barWidth/100)
	return fmt.Sprintf("[%-*s] %3d%%  %s of %s", barWidth, bar, percent, done, humanize.IBytes(uint64(p.totalBytes)))
}

func (p *progress) draw() {
	p.lastDrawTime = time.Now()
	fmt.Fprintf(p.terminal, "\r%v   ", p) // the spaces cover a longer line
}

// end draws the final state of the bar and ends its line.
func (p *progress) end() {
	if !p.lastDrawTime.IsZero() {
		p.draw()
		fmt.Fprintln(p.terminal)
	}
}
