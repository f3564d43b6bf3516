package transport

import (
	"bytes"
	"crypto/tls"
	"go/version"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/wrenmq/wrenmq/internal/pool"
)

const testedGoVersion = "go1.26"

// A tls.Conn retains its input buffers at the size of the largest record that it has
// read: 20 KiB or more after one large message. crypto/tls has no API to release them,
// so this file replaces them with pooled memory while they are empty. That depends on
// how crypto/tls uses these private fields. With any Go release other than
// testedGoVersion the buffers are not touched, and TestIdleMemory fails until the
// constant is updated.
var (
	recordBuffer    = newBufferAccessor(runtime.Version(), "rawInput")
	handshakeBuffer = newBufferAccessor(runtime.Version(), "hand")
)

// newBufferAccessor returns an accessor for a private bytes.Buffer of tls.Conn. If
// goVersion is untested or has no such field, the accessor returns an unused buffer.
func newBufferAccessor(goVersion, name string) func(*tls.Conn) *bytes.Buffer {
	field, ok := reflect.TypeFor[tls.Conn]().FieldByName(name)
	if !ok || version.Lang(goVersion) != testedGoVersion || len(field.Index) != 1 || field.Type != reflect.TypeFor[bytes.Buffer]() {
		return func(*tls.Conn) *bytes.Buffer { return new(bytes.Buffer) }
	}
	return func(session *tls.Conn) *bytes.Buffer {
		return (*bytes.Buffer)(unsafe.Add(unsafe.Pointer(session), field.Offset))
	}
}

// lendRecordBuffer gives session a pooled input buffer and returns it. It returns nil if
// the session's own buffer has unread input.
func lendRecordBuffer(session *tls.Conn) []byte {
	buffer := recordBuffer(session)
	if buffer.Len() > 0 {
		return nil
	}
	pooled := pool.Borrow(recordHeaderSize + maxRecordBody + bytes.MinRead)
	*buffer = *bytes.NewBuffer(pooled)
	return pooled
}

// reclaimRecordBuffer releases the session's empty buffers. Call it only after a Read
// that failed, since no plaintext then refers to them.
func reclaimRecordBuffer(session *tls.Conn, pooled []byte) {
	if buffer := recordBuffer(session); buffer.Len() == 0 {
		*buffer = bytes.Buffer{}
		pool.Recycle(pooled)
	}
	if buffer := handshakeBuffer(session); buffer.Len() == 0 {
		*buffer = bytes.Buffer{}
	}
}
