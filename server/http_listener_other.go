//go:build !linux

package server

import (
	"net"
	"time"
)

// measureSilence needs Linux's TCP_INFO. Elsewhere idle time starts at the accept.
func measureSilence(*net.TCPConn) (silence time.Duration, isSilent bool) { return 0, false }
