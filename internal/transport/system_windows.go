package transport

import "golang.org/x/sys/windows"

const (
	errAddressInUse        = windows.WSAEADDRINUSE
	errAddressNotAvailable = windows.WSAEADDRNOTAVAIL
	errNetworkUnreachable  = windows.WSAENETUNREACH
)

// getDescriptorLimit returns the number of handles that Windows allows a process.
func getDescriptorLimit() int { return 1 << 24 }
