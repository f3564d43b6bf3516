//go:build unix

package transport

import (
	"math"

	"golang.org/x/sys/unix"
)

const (
	errAddressInUse        = unix.EADDRINUSE
	errAddressNotAvailable = unix.EADDRNOTAVAIL
	errNetworkUnreachable  = unix.ENETUNREACH
)

// getDescriptorLimit returns the soft limit, which Go raises to the hard one.
func getDescriptorLimit() int {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only on a bad argument
	return int(min(limit.Cur, math.MaxInt32))
}
