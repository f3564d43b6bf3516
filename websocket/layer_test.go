package websocket

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/transport"
)

type decodeResult struct {
	payload, sent string
	local         bool
	err           error
}

// decodeInput gives a new layer its input, step bytes at a time.
func decodeInput(options Options, in []byte, step int) decodeResult {
	var (
		sent    bytes.Buffer
		payload transport.Buffer
		err     error
	)
	layer := NewUpgrader(options).NewLayer(&sent)
	for start, end := 0, 0; end < len(in) && err == nil; {
		end = min(end+step, len(in))
		var n int
		n, err = layer.Decode(in[start:end:end], &payload)
		start += n
	}
	return decodeResult{string(payload.Bytes()), sent.String(), layer.Local(), err}
}

// decodeFrames performs the upgrade, and omits its response from the result.
func decodeFrames(frames string, step int) decodeResult {
	actual := decodeInput(Options{}, []byte(formatRequest(hostLine)+frames), step)
	_, actual.sent, _ = strings.Cut(actual.sent, "\r\n\r\n")
	return actual
}

// encodeFrame masks a payload of up to 65,535 bytes.
func encodeFrame(first byte, payload string) string {
	out := []byte{first, maskBit | byte(len(payload))}
	if len(payload) > maxControlPayload {
		out = []byte{first, maskBit | length16, byte(len(payload) >> 8), byte(len(payload))}
	}
	const mask = "\x37\xfa\x21\x3d"
	out = append(out, mask...)
	for i := range len(payload) {
		out = append(out, payload[i]^mask[i%len(mask)])
	}
	return string(out)
}

var (
	long          = strings.Repeat("abcdefg", 100)
	fullControl   = long[:maxControlPayload]
	protocolError = "\x03\xea" // close code 1002

	frameTests = map[string]struct{ frames, payload, reply, err string }{
		"messages":                   {encodeFrame(0x82, "a") + encodeFrame(0x82, "") + encodeFrame(0x82, long), "a" + long, "", ""},
		"fragments":                  {encodeFrame(0x02, "a") + encodeFrame(0x00, "") + encodeFrame(0x00, long) + encodeFrame(0x80, "") + encodeFrame(0x82, "z"), "a" + long + "z", "", ""},
		"64-bit length":              {"\x82\xff\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00start", "start", "", ""},
		"lone ping":                  {encodeFrame(0x89, fullControl), "", "\x8a\x7d" + fullControl, ""},
		"controls between fragments": {encodeFrame(0x02, "a") + encodeFrame(0x89, "?") + encodeFrame(0x8a, "") + encodeFrame(0x80, "b"), "ab", "\x8a\x01?", ""},
		"close":                      {encodeFrame(0x82, "a") + encodeFrame(0x88, "") + encodeFrame(0x82, "b"), "a", "\x88\x00", "EOF"},
		"stray continuation":         {encodeFrame(0x80, "a"), "", protocolError, "continuation"},
		"interleaved message":        {encodeFrame(0x02, "a") + encodeFrame(0x82, "b"), "a", protocolError, "continuation"},
		"unmasked":                   {"\x82\x01a", "", protocolError, "MASK"},
		"reserved bit":               {encodeFrame(0xc2, "a"), "", protocolError, "RSV1"},
		"reserved opcode":            {encodeFrame(0x83, "a"), "", protocolError, "opcode"},
		"long ping":                  {encodeFrame(0x89, long), "", protocolError, "125"},
		"fragmented ping":            {encodeFrame(0x09, ""), "", protocolError, "FIN"},
		"negative length":            {"\x82\xff\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00", "", "", "limit"},
	}
)

func TestFramesDecodeAtEverySplit(t *testing.T) {
	for name, test := range frameTests {
		for _, step := range []int{1, 2, 3, 7, 130, 1 << 20} {
			actual := decodeFrames(test.frames, step)
			if actual.payload != test.payload || !strings.Contains(actual.sent, test.reply) ||
				(actual.err == nil) != (test.err == "") || actual.err != nil && !strings.Contains(actual.err.Error(), test.err) {
				t.Errorf("%s in steps of %d: payload %.40q, sent %q, %v", name, step, actual.payload, actual.sent, actual.err)
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, test := range frameTests {
		f.Add(test.frames, uint8(0))
	}
	f.Fuzz(func(t *testing.T, frames string, step uint8) {
		whole, split := decodeFrames(frames, 1<<30), decodeFrames(frames, int(step)+1)
		if errors.Is(whole.err, io.ErrNoProgress) || errors.Is(split.err, io.ErrNoProgress) {
			t.Fatal("gorilla read past its input")
		}
		if whole.payload != split.payload || whole.sent != split.sent || (whole.err == nil) != (split.err == nil) {
			t.Errorf("whole: %+v, split: %+v", whole, split)
		}
	})
}
