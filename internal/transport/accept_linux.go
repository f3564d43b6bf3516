package transport

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// enableFreeBind lets a socket bind an address that no interface has.
var enableFreeBind = func(_, _ string, socket syscall.RawConn) error {
	var optionErr error
	err := socket.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(err, optionErr)
}

// serveNative accepts raw descriptors, which are not registered with Go's poller.
func (s *Server) serveNative(ln *net.TCPListener, from *listener) error {
	defer ln.Close()
	file, err := ln.File() // a file, unlike a listener, supports RawConn.Read
	if err != nil {
		return err
	}
	raw, err := file.SyscallConn()
	if err == nil {
		var optionErr error
		err = raw.Control(func(fd uintptr) {
			// Accepted sockets inherit these.
			optionErr = errors.Join(
				unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1))
		})
		err = errors.Join(err, optionErr)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	var (
		fd    uintptr
		peer  unix.RawSockaddrAny
		errno unix.Errno
	)
	// accept4 cannot block here. Entering it through Go's scheduler would wake the sysmon
	// thread, which adds a tenth to the cost of a short connection.
	accept := func(listening uintptr) bool {
		size := uint32(unix.SizeofSockaddrAny)
		fd, _, errno = unix.RawSyscall6(unix.SYS_ACCEPT4, listening,
			uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
		return errno != unix.EAGAIN
	}
	return s.startAccepting(file, func() error {
		switch err := raw.Read(accept); {
		case err != nil:
			return err
		case errno == 0:
			s.admitSocket(fd, packSocketAddress(&peer), from)
		case errno != unix.ECONNABORTED:
			return os.NewSyscallError("accept", errno)
		}
		return nil
	})
}

func (s *Server) admitSocket(fd uintptr, peer Address, from *listener) {
	var local unix.RawSockaddrAny // if the call fails, the address stays unspecified
	size := uint32(unix.SizeofSockaddrAny)
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, fd, uintptr(unsafe.Pointer(&local)), uintptr(unsafe.Pointer(&size)))
	c := &Conn{fd: int32(fd), remote: peer, local: packSocketAddress(&local)}
	if s.admitConn(c, from, &s.native, func() {}) != nil {
		_ = unix.Close(int(fd))
	}
}

func packSocketAddress(raw *unix.RawSockaddrAny) Address {
	port := func(wire uint16) uint16 { return binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, wire)) }
	switch raw.Addr.Family {
	case unix.AF_INET:
		addr := (*unix.RawSockaddrInet4)(unsafe.Pointer(raw))
		return Address{netip.AddrFrom4(addr.Addr).As16(), port(addr.Port)}
	case unix.AF_INET6:
		addr := (*unix.RawSockaddrInet6)(unsafe.Pointer(raw))
		return Address{addr.Addr, port(addr.Port)}
	}
	return Address{}
}
