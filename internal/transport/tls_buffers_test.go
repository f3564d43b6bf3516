package transport

import (
	"crypto/tls"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestTLSBuffersAreAccessedOnlyInTestedGoVersion(t *testing.T) {
	for goVersion, expected := range map[string]bool{testedGoVersion + ".3": true, "go1.99.0": false, "devel go1.99-abc": false} {
		session := new(tls.Conn)
		getBuffer := newBufferAccessor(goVersion, "rawInput")
		getBuffer(session).WriteString("x")
		must.Equal(t, getBuffer(session).Len() == 1, expected)
	}
}
