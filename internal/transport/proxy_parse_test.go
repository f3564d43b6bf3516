package transport

import (
	"strings"
	"testing"
)

const (
	ipv4Body = "\xc0\x00\x02\x01\xc0\x00\x02\x02\x04\x00\x07\x5b"
	ipv6Body = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01" +
		"\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x04\x00\x07\x5b"
)

// goodProxyHeaders map to their source and destination, if they have them.
var goodProxyHeaders = map[string]string{
	"PROXY TCP4 192.0.2.1 192.0.2.2 1024 1883\r\n":     "192.0.2.1:1024 192.0.2.2:1883",
	"PROXY TCP6 2001:db8::1 2001:db8::2 1024 1883\r\n": "[2001:db8::1]:1024 [2001:db8::2]:1883",
	"PROXY UNKNOWN\r\n":          "",
	"PROXY UNKNOWN anything\r\n": "",

	proxyV2Signature + "\x21\x11\x00\x0c" + ipv4Body:                      "192.0.2.1:1024 192.0.2.2:1883",
	proxyV2Signature + "\x21\x11\x00\x10" + ipv4Body + "\x04\x00\x01\x00": "192.0.2.1:1024 192.0.2.2:1883",
	proxyV2Signature + "\x21\x21\x00\x24" + ipv6Body:                      "[2001:db8::1]:1024 [2001:db8::2]:1883",
	proxyV2Signature + "\x20\x11\x00\x0c" + ipv4Body:                      "",
	proxyV2Signature + "\x21\x00\x00\x00":                                 "",
}

var badProxyHeaders = []string{
	"\x10\x0c\x00\x04MQTT",
	"PROXY \r\n",
	"PROXY TCP4 192.0.2.1 192.0.2.2 1024\r\n",
	"PROXY TCP4 192.0.2.1 192.0.2.2 1024 65536\r\n",
	"PROXY TCP4 ::1 ::1 1 2\r\n",
	"PROXY TCP6 fe80::1%eth0 ::1 1 2\r\n",
	"PROXY UNKNOWN " + strings.Repeat("x", 100),
	proxyV2Signature + "\x11\x11\x00\x00",
	proxyV2Signature + "\x21\x41\x00\x00",
	proxyV2Signature + "\x21\x21\x00\x0c" + ipv4Body,
}

func TestParseProxyHeader(t *testing.T) {
	for text, expected := range goodProxyHeaders {
		for cut := range len(text) {
			if header, err := parseProxyHeader([]byte(text[:cut])); header.size != 0 || err != nil {
				t.Errorf("%q gives %v, %v", text[:cut], header, err)
			}
		}
		header, err := parseProxyHeader([]byte(text + "payload\r\n"))
		actual := ""
		if header.source.IsValid() {
			actual = header.source.String() + " " + header.destination.String()
		}
		if err != nil || header.size != len(text) || actual != expected {
			t.Errorf("%q gives %v, %v", text, header, err)
		}
	}
	for _, text := range badProxyHeaders {
		if _, err := parseProxyHeader([]byte(text)); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

func FuzzParseProxyHeader(f *testing.F) {
	for text := range goodProxyHeaders {
		f.Add([]byte(text))
	}
	for _, text := range badProxyHeaders {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		header, err := parseProxyHeader(in)
		if err != nil || header.size == 0 {
			return
		}
		if alone, err := parseProxyHeader(in[:header.size]); alone != header || err != nil {
			t.Errorf("alone, %v gives %v, %v", header, alone, err)
		}
		if short, err := parseProxyHeader(in[:header.size-1]); short.size != 0 || err != nil {
			t.Errorf("cut short, %v gives %v, %v", header, short, err)
		}
	})
}
