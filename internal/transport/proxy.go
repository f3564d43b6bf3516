package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// The PROXY protocol is HAProxy's proxy-protocol.txt: version 1 is section 2.1,
// version 2 is section 2.2.
const (
	proxyV1Signature = "PROXY "
	proxyV1MaxSize   = 107
	proxyV2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	proxyV2FixedSize = 16

	proxyV2Local = 0x20 // version and command
	proxyV2Proxy = 0x21
	proxyV2TCP4  = 0x11 // family and transport
	proxyV2TCP6  = 0x21
)

// proxyHeader has no addresses for the proxy's own connections, such as health checks,
// or for a client that does not use TCP.
type proxyHeader struct {
	size                int // zero while the header is incomplete
	source, destination netip.AddrPort
}

// readProxyHeader reports whether a complete and valid header was consumed.
func (l *loop) readProxyHeader(c *Conn) bool {
	in := &c.buffers.input[0]
	header, err := parseProxyHeader(in.Bytes())
	if err != nil {
		c.buffers.inputErr = err
	}
	if err != nil || header.size == 0 {
		return false
	}
	in.discard(header.size)
	if header.source.IsValid() {
		c.remote, c.local = PackAddress(header.source), PackAddress(header.destination)
	}
	c.stack.awaitsProxyHeader, c.isLocal = false, false
	return true
}

func parseProxyHeader(in []byte) (proxyHeader, error) {
	mayStart := func(signature string) bool {
		return strings.HasPrefix(signature, string(in[:min(len(in), len(signature))]))
	}
	switch {
	case mayStart(proxyV1Signature):
		return parseProxyV1(in)
	case mayStart(proxyV2Signature):
		return parseProxyV2(in)
	}
	return proxyHeader{}, errors.New("a listed proxy sent no PROXY header")
}

func parseProxyV1(in []byte) (proxyHeader, error) {
	line, _, complete := bytes.Cut(in[:min(len(in), proxyV1MaxSize)], []byte("\r\n"))
	if !complete {
		if len(in) >= proxyV1MaxSize {
			return proxyHeader{}, fmt.Errorf("PROXY header is longer than %d bytes", proxyV1MaxSize)
		}
		return proxyHeader{}, nil
	}
	header := proxyHeader{size: len(line) + 2}
	fields := strings.Split(string(line), " ")
	family := fields[1]
	if family == "UNKNOWN" {
		return header, nil
	}
	if len(fields) == 6 && (family == "TCP4" || family == "TCP6") {
		header.source = parseProxyV1Address(family, fields[2], fields[4])
		header.destination = parseProxyV1Address(family, fields[3], fields[5])
	}
	if !header.source.IsValid() || !header.destination.IsValid() {
		return proxyHeader{}, fmt.Errorf("malformed PROXY header %q", line)
	}
	return header, nil
}

func parseProxyV1Address(family, host, port string) netip.AddrPort {
	ip, ipErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if ipErr != nil || portErr != nil || ip.Zone() != "" || ip.Is4() != (family == "TCP4") {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip, uint16(number))
}

func parseProxyV2(in []byte) (proxyHeader, error) {
	if len(in) < proxyV2FixedSize {
		return proxyHeader{}, nil
	}
	command, family := in[12], in[13]
	if command != proxyV2Local && command != proxyV2Proxy {
		return proxyHeader{}, fmt.Errorf("PROXY header has the unknown version or command %#x", command)
	}
	header := proxyHeader{size: proxyV2FixedSize + int(binary.BigEndian.Uint16(in[14:]))}
	if len(in) < header.size {
		return proxyHeader{}, nil
	}
	var width int
	switch {
	case command == proxyV2Local:
		return header, nil
	case family == proxyV2TCP4:
		width = 4
	case family == proxyV2TCP6:
		width = 16
	case family>>4 > 3 || family&0xf > 2:
		return proxyHeader{}, fmt.Errorf("PROXY header has the unknown address family %#x", family)
	default:
		return header, nil
	}
	body := in[proxyV2FixedSize:header.size]
	if len(body) < 2*width+4 {
		return proxyHeader{}, fmt.Errorf("PROXY header has %d bytes of addresses, but its family needs %d", len(body), 2*width+4)
	}
	address := func(i int) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(body[i*width:][:width])
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(body[2*width+2*i:]))
	}
	header.source, header.destination = address(0), address(1)
	return header, nil
}
