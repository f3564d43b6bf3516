package transport

import "net/netip"

// Address is a netip.AddrPort in 18 bytes instead of 32.
type Address struct {
	ip   [16]byte
	port uint16
}

// PackAddress converts a to an Address, discarding any IPv6 zone.
func PackAddress(a netip.AddrPort) Address { return Address{a.Addr().As16(), a.Port()} }

// Unpack is the inverse of PackAddress, except that the zero Address yields [::]:0.
func (a Address) Unpack() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(a.ip).Unmap(), a.port)
}
