package monitor

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestAsyncWriterDropsAndCountsLinesWhileDestinationIsStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lineSize, lineCount = 1 << 10, 5000
		reader, destination := io.Pipe()
		droppedLines := 0
		w := &AsyncWriter{Destination: destination, OnDropped: func(n int) { droppedLines += n }}
		for range lineCount {
			must.Get(io.WriteString(w, strings.Repeat("x", lineSize-1)+"\n"))
			synctest.Wait()
		}
		w.Flush(time.Second) // returns although nothing reads

		go func() {
			w.Flush(time.Second)
			destination.Close()
		}()
		writtenLines := strings.Count(string(must.Get(io.ReadAll(reader))), "\n")
		must.Equal(t, writtenLines, 1+maxPendingLogBytes/lineSize)
		must.Equal(t, droppedLines, lineCount-writtenLines)
	})
}

func TestAsyncWriterReportsFailedLinesAfterNextSuccessfulWrite(t *testing.T) {
	_, closedPipe := io.Pipe()
	closedPipe.Close()
	droppedLines := 0
	w := &AsyncWriter{OnDropped: func(n int) { droppedLines += n }}
	for _, w.Destination = range []io.Writer{closedPipe, closedPipe, io.Discard} {
		must.Get(io.WriteString(w, "line\n"))
		w.Flush(must.Timeout)
	}
	must.Equal(t, droppedLines, 2)
}
