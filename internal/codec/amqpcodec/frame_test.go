package amqpcodec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// encodeLongString prefixes s with its 32-bit length, as for a long string, table or
// array.
func encodeLongString(s string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(s)))) + s
}

// encodeFrame wraps payload in a frame on testChannel.
func encodeFrame(kind Type, payload string) []byte {
	return []byte(string(rune(kind)) + "\x01\x02" + encodeLongString(payload) + "\xCE")
}

const testChannel = 258

func expectError(t *testing.T, err error, code ReplyCode, cause string) {
	t.Helper()
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Code != code || !strings.Contains(e.Text, cause) {
		t.Errorf("actual error %v, expected %v that mentions %q", err, code, cause)
	}
}

func TestParseReportsIncompleteFrameAtEveryOffset(t *testing.T) {
	encoded := encodeFrame(TypeBody, "payload")
	for length := range encoded {
		_, size, err := Parse(encoded[:length], MinFrameMax)
		if err != nil || size <= length || size > len(encoded) || length >= HeaderSize && size != len(encoded) {
			t.Errorf("%d of %d bytes: size %d, error %v", length, len(encoded), size, err)
		}
	}
	f, size, err := Parse(AppendHeartbeat(encoded), len(encoded))
	if err != nil || size != len(encoded) || f.Type != TypeBody || f.Channel != testChannel || string(f.Payload) != "payload" {
		t.Errorf("whole frame: %+v, size %d, error %v", f, size, err)
	}
}

func TestParseRejectsMalformedFrames(t *testing.T) {
	for cause, encoded := range map[string]string{
		"type 0":           "\x00\x00\x00\x00\x00\x00\x00",
		"type 4":           "\x04\x00\x00\x00\x00\x00\x00",
		"type 65":          ProtocolHeader,
		"4097 bytes":       "\x03\x00\x01\x00\x00\x0F\xF9",
		"4294967303 bytes": "\x03\x00\x01\xFF\xFF\xFF\xFF",
		"ends in 0xCD":     "\x08\x00\x00\x00\x00\x00\x00\xCD",
	} {
		_, _, err := Parse([]byte(encoded), MinFrameMax)
		expectError(t, err, FrameError, cause)
	}
}

func TestHeartbeat(t *testing.T) {
	encoded := AppendHeartbeat(nil)
	f, _, err := Parse(encoded, MinFrameMax)
	if string(encoded) != "\x08\x00\x00\x00\x00\x00\x00\xCE" || err != nil || f.Type != TypeHeartbeat {
		t.Errorf("% X parses as %+v, %v", encoded, f, err)
	}
}

func TestReplyCodes(t *testing.T) {
	if actual := Errorf(NotFound, "no queue '%s'", "q").Error(); actual != "NOT_FOUND - no queue 'q'" {
		t.Errorf("reply text %q", actual)
	}
	if actual := ReplyCode(999).String(); actual != "999" {
		t.Errorf("unknown code is named %q", actual)
	}
	channelErrorCodes := map[ReplyCode]bool{200: true, 311: true, 312: true, 313: true, 403: true, 404: true, 405: true, 406: true}
	for code := range replyNames {
		if code.ClosesConnection() == channelErrorCodes[code] {
			t.Errorf("%v: ClosesConnection is %v", code, code.ClosesConnection())
		}
	}
}

// FuzzDecode checks that decoding never panics, and that every decoded value round-trips.
func FuzzDecode(f *testing.F) {
	for _, c := range methodCases {
		f.Add(encodeFrame(TypeMethod, c.payload()))
	}
	f.Add(AppendContent(nil, 1, []byte(allPropertiesBlock), []byte("body"), MinFrameMax))
	f.Add(AppendMethod(nil, 1, &QueueDeclare{Arguments: fieldtable.Table("\x01ab\x01\x01bA" + encodeLongString("VS"+encodeLongString("x")) + "\x01cF" + encodeLongString("\x01kt\x01"))}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		fr, size, err := Parse(encoded, MinFrameMax)
		if err != nil || size > len(encoded) {
			return
		}
		if m, err := DecodeMethod(fr.Payload); err == nil {
			expectRoundTrip(t, m)
		}
		if _, block, err := DecodeContentHeader(fr.Payload); err == nil && validateProperties(block) == nil {
			var p Properties
			if err := p.Decode(block); err != nil || !bytes.Equal(p.Append(nil), block) {
				t.Errorf("block % X round-tripped as % X, %v", block, p.Append(nil), err)
			}
		}
		table := fieldtable.Table(fr.Payload)
		copied, fields := fieldtable.Table(nil).AppendWithout(table), table.Map()
		if table.Validate() == nil {
			if _, err := fieldtable.TableFromMap(fields); err != nil || !fieldtable.TableValue(copied).Equal(fieldtable.TableValue(table)) {
				t.Errorf("table % X: copy % X, error %v", table, copied, err)
			}
		}
	})
}
