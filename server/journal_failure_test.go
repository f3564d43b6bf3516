package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"weak"

	"github.com/wrenmq/wrenmq/internal/clock"
	"github.com/wrenmq/wrenmq/internal/codec/mqttcodec"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/internal/store/powercut"
	"github.com/wrenmq/wrenmq/internal/transport"
	"github.com/wrenmq/wrenmq/server"
	"github.com/wrenmq/wrenmq/server/config"
)

// failingFS is a journal directory whose writes return EIO while isFailing is true.
type failingFS struct {
	store.FS
	isFailing atomic.Bool
}

type failingFile struct {
	store.File
	fs *failingFS
}

func (fs *failingFS) Open(name string, flag int) (store.File, error) {
	file, err := fs.FS.Open(name, flag)
	return failingFile{file, fs}, err
}

func (f failingFile) WriteAt(data []byte, offset int64) (int, error) {
	if f.fs.isFailing.Load() {
		return 0, syscall.EIO
	}
	return f.File.WriteAt(data, offset)
}

// startWithFailingJournal returns a server whose journal alarm is raised. The
// caller closes it.
func startWithFailingJournal(t *testing.T) (*server.Server, *failingFS) {
	const anyPort = "127.0.0.1:0"
	settings := config.Default()
	settings.DataDir = t.TempDir()
	settings.MQTT, settings.AMQP, settings.HTTP = anyPort, anyPort, anyPort
	settings.WS, settings.Metrics = "off", "off"
	options := must.Get(powercut.New(settings.DataDir, 1).Boot(store.Options{}))
	disk := &failingFS{FS: options.Journal}
	options.Journal = disk
	s := must.Get(server.Start(settings, server.Options{Store: options}))
	disk.isFailing.Store(true)
	must.Equal(t, store.IsUnavailable(s.Store.Sync(s.Store.Set(store.Key{Kind: store.KindSetting}, []byte{1}))), true)
	return s, disk
}

func putResource(s *server.Server, path, body string) (status int) {
	request := must.Get(http.NewRequest(http.MethodPut, fmt.Sprintf("http://%v/api/%s", s.Address(config.HTTP), path), strings.NewReader(body)))
	request.SetBasicAuth("guest", "guest")
	response := must.Get((&http.Client{Timeout: must.Timeout}).Do(request))
	defer response.Body.Close()
	return response.StatusCode
}

func TestJournalFailureFailsAPIWritesAndDoesNotBlockClose(t *testing.T) {
	t.Parallel()
	s, _ := startWithFailingJournal(t)
	must.Equal(t, putResource(s, "queues/%2F/q", `{"durable":true}`), http.StatusServiceUnavailable)
	must.Equal(t, putResource(s, "queues/%2F/q", `{"durable":`), http.StatusBadRequest)
	must.Equal(t, putResource(s, "users/alice", `{"password":"long enough","tags":""}`), http.StatusServiceUnavailable)
	closed := make(chan error, 1)
	go func() { closed <- s.Close() }()
	must.ErrorContains(t, must.Receive(t, closed), syscall.EIO.Error())
}

func TestFullJournalBufferRefusesConnectionsUntilDiskRecovers(t *testing.T) {
	t.Parallel()
	s, disk := startWithFailingJournal(t)
	defer s.Close()
	isAccepted := func() bool {
		conn := must.Get(net.Dial("tcp", s.Address(config.MQTT).String()))
		defer conn.Close()
		connect := mqttcodec.Connect{Version: mqttcodec.V311, CleanStart: true, HasWill: true}
		connect.Will.Topic, connect.Will.Payload = []byte("status"), make([]byte, 32<<10)
		must.Get(conn.Write(connect.Append(nil)))
		var connack [4]byte
		must.Get(io.ReadFull(conn, connack[:]))
		return connack[3] == 0
	}
	for connectCount := 0; isAccepted(); connectCount++ {
		if connectCount > 256 {
			t.Fatal("8 MiB of wills were buffered and connections are still accepted")
		}
	}
	must.Equal(t, putResource(s, "queues/%2F/q", `{"durable":true}`), http.StatusServiceUnavailable)
	must.Equal(t, len(s.Core.FindVHost("/").Queues()), 0)
	disk.isFailing.Store(false)
	must.WaitUntil(t, "a connection is accepted", isAccepted)
}

// syncAwaitingProtocol makes each connection wait for the journal's fsync.
type syncAwaitingProtocol struct {
	*server.Server
	accepted chan weak.Pointer[transport.Conn]
}

func (p syncAwaitingProtocol) Accept(c *transport.Conn, now clock.Time) transport.Handler {
	p.Store.Await(p.Store.LastDurablePosition(), c)
	p.accepted <- weak.Make(c)
	return p.AMQP.Accept(c, now)
}

func TestJournalFailureDoesNotRetainClosedConnections(t *testing.T) {
	t.Parallel()
	s, _ := startWithFailingJournal(t)
	defer s.Close()
	protocol := syncAwaitingProtocol{s, make(chan weak.Pointer[transport.Conn], 1)}
	address := must.Get(s.Transport.Listen("127.0.0.1:0", protocol, transport.Options{}))
	client := must.Get(net.Dial("tcp", address.String()))
	conn := must.Receive(t, protocol.accepted)
	must.NoError(t, client.Close())
	must.WaitUntil(t, "the connection is garbage collected", func() bool {
		runtime.GC()
		return conn.Value() == nil
	})
}
