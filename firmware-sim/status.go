package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

// statusLine prints progress. On a terminal it rewrites one line; otherwise it prints at most one
// line per second.
type statusLine struct {
	out           io.Writer
	lastPrintTime time.Time
}

// getTerminalWidth returns the width in columns, or 0 if the output is not a terminal.
func (s *statusLine) getTerminalWidth() int {
	if file, ok := s.out.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			return width
		}
	}
	return 0
}

func (s *statusLine) show(text string) {
	if width := s.getTerminalWidth(); width > 0 {
		fmt.Fprintf(s.out, "\r%-*.*s", width-1, width-1, text) // Truncate, since a wrapped line cannot be rewritten.
	} else if time.Since(s.lastPrintTime) >= time.Second {
		fmt.Fprintln(s.out, text)
		s.lastPrintTime = time.Now()
	}
}

// clear erases the line on a terminal, so that other output can follow.
func (s *statusLine) clear() {
	if width := s.getTerminalWidth(); width > 0 {
		fmt.Fprintf(s.out, "\r%*s\r", width-1, "")
	}
}
