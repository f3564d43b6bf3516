package server

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// measureSilence reports whether socket has received no data, and if so, how long
// ago its TCP handshake completed.
func measureSilence(socket *net.TCPConn) (silence time.Duration, isSilent bool) {
	rawConn, err := socket.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = rawConn.Control(func(fd uintptr) { // fails only for a closed socket
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil && info.Bytes_received == 0 {
			silence, isSilent = time.Duration(info.Last_data_recv)*time.Millisecond, true
		}
	})
	return silence, isSilent
}
