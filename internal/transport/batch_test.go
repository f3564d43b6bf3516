package transport_test

import (
	"testing"
	"testing/synctest"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/transport"
)

func TestBatchDefersFlushUntilEndOrSizeLimit(t *testing.T) {
	runInMemory(t, func(t *testing.T, r *fixture) {
		r.start()
		conn, p := r.connect()
		reads := make(chan int, 1)
		read := func() {
			n, _ := conn.Read(make([]byte, 100))
			reads <- n
		}
		var batch transport.Batch
		go read()
		for range 3 {
			batch.EndWrite(p.Conn, append(p.BeginWrite(), "ping"...))
			synctest.Wait()
		}
		batch.End()
		if n := must.Receive(t, reads); n != 12 {
			t.Errorf("the first read has %d bytes of 12", n)
		}

		go read()
		batch.EndWrite(p.Conn, append(p.BeginWrite(), make([]byte, 4<<20)...))
		if must.Receive(t, reads) == 0 {
			t.Error("a large write waits for the end of its batch")
		}
	})
}
