package websocket

import (
	"strings"
	"testing"
)

// formatRequest returns the example of RFC 6455 section 1.2 with the given extra lines.
func formatRequest(lines ...string) string {
	return "GET /chat HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n" +
		"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n" + strings.Join(lines, "\r\n") + "\r\n\r\n"
}

const (
	hostLine = "Host: localhost:15675"
	chatLine = "Sec-WebSocket-Protocol: chat"
)

func TestUpgrade(t *testing.T) {
	options := testOptions
	options.AllowedOrigins = []string{"https://Example.com/"}
	good := formatRequest(hostLine, chatLine)
	for _, test := range []struct{ request, status, detail string }{
		{good, "101", "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo="},
		{strings.ReplaceAll(good, "\r", ""), "101", chatLine},
		{formatRequest(hostLine, "Sec-WebSocket-Protocol: x", chatLine), "101", chatLine},
		{formatRequest(hostLine, chatLine, "Origin: https://example.com"), "101", chatLine},
		{formatRequest(hostLine, chatLine, "Origin: https://example.com.test"), "403", "is not allowed"},
		{formatRequest(hostLine), "400", "needs one of"},
		{formatRequest(hostLine, chatLine, "no colon"), "400", "malformed"},
		{formatRequest(hostLine, chatLine, "Cookie: "+strings.Repeat("x", maxRequestSize)), "431", "longer than"},
		{strings.Replace(good, "Version: 13", "Version: 8", 1), "400", "Sec-Websocket-Version: 13"},
		{"GET / HTTP/1.1\r\nHost: x\r\n\r\n", "400", "asks for no upgrade"},
		{"\x16\x03\x01", "400", "this port has no TLS"},
	} {
		for _, step := range []int{1, len(test.request)} {
			actual := decodeInput(options, []byte(test.request), step)
			if !strings.HasPrefix(actual.sent, "HTTP/1.1 "+test.status) || !strings.Contains(actual.sent, test.detail) || (actual.err == nil) != (test.status == "101") {
				t.Errorf("%.300q gave %q, %v", test.request, actual.sent, actual.err)
			}
		}
	}
}

func TestIsLocal(t *testing.T) {
	for lines, expected := range map[string]bool{
		hostLine:         true,
		"Host: [::1]:80": true,
		"Host: 127.0.0.1\r\nOrigin: http://localhost:8": true,
		"Host: rebound.example":                         false,
		"Host: localhost.example":                       false,
		"Accept: */*":                                   false,
		hostLine + "\r\nOrigin: https://example.com":    false,
		hostLine + "\r\nOrigin: null":                   false,
		hostLine + "\r\nForwarded: for=192.0.2.1":       false,
		hostLine + "\r\nx-forwarded-for: 192.0.2.1":     false,
		hostLine + "\r\nX-Real-IP: 192.0.2.1":           false,
	} {
		if actual := decodeInput(Options{}, []byte(formatRequest(lines)), 7); actual.err != nil || actual.local != expected {
			t.Errorf("%q: local %v, %v", lines, actual.local, actual.err)
		}
	}
}

func FuzzUpgrade(f *testing.F) {
	f.Add([]byte(formatRequest(hostLine, chatLine, "Origin: http://localhost")))
	f.Fuzz(func(t *testing.T, in []byte) {
		whole, split := decodeInput(testOptions, in, len(in)), decodeInput(testOptions, in, 1)
		if (whole.err == nil) != (split.err == nil) || whole.local != split.local || whole.payload != split.payload {
			t.Errorf("whole: %+v, split: %+v", whole, split)
		}
	})
}
