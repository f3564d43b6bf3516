package mqttcodec

import (
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

// The expected values are the responses of Mosquitto 2.0.20.
func TestCheckTextMatchesMosquitto(t *testing.T) {
	for _, r := range "\t\x1f\x7f\u0080\u009f\ufdd0\ufdef\ufffe\U0001ffff" {
		must.ErrorContains(t, CheckText([]byte("a"+string(r)), "field"), "field contains the disallowed character U+")
	}
	must.NoError(t, CheckText([]byte(" ~\u00a0\ufdf0\ufeff\ufffd"), "field"))
}

func TestAppendAllowedOmitsOnlyDisallowedProperties(t *testing.T) {
	var all, expected Properties
	all.AddBytes(ContentType, []byte("text\n"))
	all.AddBytes(CorrelationData, []byte("\n"))
	all.AddUser([]byte("name\t"), []byte("value"))
	all.AddUint(PayloadFormatIndicator, 1)
	all.AddUser([]byte("name"), []byte("value"))
	expected.AddBytes(CorrelationData, []byte("\n"))
	expected.AddUint(PayloadFormatIndicator, 1)
	expected.AddUser([]byte("name"), []byte("value"))
	must.NoError(t, expected.CheckText())
	must.Equal(t, Properties(all.AppendAllowed(all[:0])), expected)
}
