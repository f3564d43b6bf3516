package transport

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/rs/zerolog"
)

// ListenTCP binds address, given as host:port. On Linux that succeeds, with a
// warning in log, even if no interface has the address: DHCP may assign it later,
// and the other listeners must not depend on that.
func ListenTCP(address string, log zerolog.Logger) (*net.TCPListener, error) {
	// TCP keep-alive uses the system's long intervals here, because frequent probes
	// would disconnect a device whose modem sleeps between its MQTT pings.
	config := net.ListenConfig{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: -1, Interval: -1, Count: -1}}
	config.SetMultipathTCP(false)
	ln, err := config.Listen(context.Background(), "tcp", address)
	if errors.Is(err, errAddressNotAvailable) && enableFreeBind != nil {
		config.Control = enableFreeBind
		ln, err = config.Listen(context.Background(), "tcp", address)
		if err == nil {
			log.Warn().Str("address", address).Msg("no interface has this listener's address; it accepts clients once one does")
		}
	}
	if errors.Is(err, errAddressInUse) {
		return nil, fmt.Errorf("cannot listen on %s, as another program or listener has the port: %w", address, errAddressInUse)
	}
	if err != nil {
		return nil, err
	}
	return ln.(*net.TCPListener), nil
}

// IsAddressUnavailable reports whether err is that of a socket whose source address
// is not assigned to any interface. With net.ipv4.ip_nonlocal_bind the bind
// succeeds, and the connect fails instead.
func IsAddressUnavailable(err error) bool {
	return errors.Is(err, errAddressNotAvailable) || errors.Is(err, errNetworkUnreachable)
}
