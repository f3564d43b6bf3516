package main

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport/transporttest"
)

func TestUnwritableStandardErrorDoesNotStopBroker(t *testing.T) {
	for name, breakPipe := range map[string]func(reader, writer *os.File){
		"closed": func(reader, _ *os.File) { reader.Close() },
		"full": func(_, writer *os.File) {
			capacity := must.Get(unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0))
			must.Get(writer.Write(make([]byte, capacity)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reader, writer, err := os.Pipe()
			must.NoError(t, err)
			defer reader.Close()
			defer writer.Close()
			breakPipe(reader, writer)
			address := transporttest.FreeAddress(t)
			cmd := program(t, serveArgs(t.TempDir(), "--mqtt", address)...)
			cmd.Stderr = writer
			must.NoError(t, cmd.Start())
			exited := make(chan error, 1)
			go func() { exited <- cmd.Wait() }()

			var conn net.Conn
			must.WaitUntil(t, "the broker listens", func() bool {
				conn, err = net.Dial("tcp", address)
				return err == nil
			})
			defer conn.Close()
			must.NoError(t, conn.SetDeadline(time.Now().Add(must.Timeout)))
			// The event loop logs a refusal of this PINGREQ, and then closes the connection.
			must.Get(conn.Write([]byte{0xc0, 0}))
			_, err = io.ReadAll(conn)
			must.NoError(t, err)
			conn.Close()

			must.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			must.NoError(t, must.Receive(t, exited))
		})
	}
}
